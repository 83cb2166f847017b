"""What stops an image on a host: the container runtime's tests, the image's own libcuda, and its machine type."""

from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit

VARIABLES = "https://github.com/NVIDIA/nvidia-container-toolkit/blob/main/internal/config/image/cuda_image.go"
MODES = "https://github.com/NVIDIA/nvidia-container-toolkit/blob/main/internal/info/auto.go"
DOCKER = "https://github.com/moby/moby/blob/master/daemon/devices_nvidia_linux.go"
NO_DRIVER = Prediction.literal("RuntimeError: Found no NVIDIA driver on your system.", "Found no NVIDIA driver")
NO_DEVICE = Prediction.literal("no CUDA-capable device is detected")
IMAGE_NEEDS_NEWER_DRIVER = "image-driver"
_UNDER_THE_HOOK = "the host starts containers through NVIDIA's runtime hook, which tests this"
_NOT_UNDER_CDI = "NVIDIA's runtime hook tests this; CDI, the default from Container Toolkit 1.18, does not"


def from_the_hook(case: Case, hit: Hit, perhaps: str) -> Hit:
    """`hit` is what the runtime hook does. `perhaps` is its summary for a host that may not use the hook."""
    if case.env.driver.container_mode == "legacy":
        return hit._replace(evidence=[*hit.evidence, _UNDER_THE_HOOK])
    return hit._replace(severity="warning", summary=perhaps, evidence=[*hit.evidence, _NOT_UNDER_CDI], certain=False)
