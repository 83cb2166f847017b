"""How torchvision, torchaudio, torchtext and torchcodec fail when their compiled parts do not load."""

from envaudit.knowledge.packages import known_package
from envaudit.model.findings import Prediction
from envaudit.model.versions import Numbers, numbers
from envaudit.rules.case import Case
from envaudit.rules.common.pairing import undefined_symbol
from envaudit.rules.rule import Hit

NMS_MISSING = Prediction(
    "RuntimeError: operator torchvision::nms does not exist",
    r"operator torchvision::\w+ does not exist|(No such|not find the) operator torchvision::"
    r"|partially initialized module 'torchvision'.{0,200} has no attribute 'extension'"
    r"|'torch(vision|audio)' object has no attribute|object has no attribute '?nms\b",
)
NO_CUSTOM_OPS = Prediction("RuntimeError: Couldn't load custom C++ ops.", r"Couldn't load custom C\+\+ ops")
NO_IMAGE_EXTENSION = Prediction.literal(
    "UserWarning: Failed to load image Python extension", "Failed to load image Python"
)
NEWER_PYTHON_API = Prediction(
    "AttributeError: module 'torch.library' has no attribute 'register_fake'",
    r"module 'torch\.library' has no attribute 'register_fake'|No module named 'torch\._custom_ops'",
)
NO_CODEC = Prediction.literal("RuntimeError: Could not load libtorchcodec.", "Could not load libtorchcodec")
VISION_EXTENSION = "https://github.com/pytorch/vision/blob/main/torchvision/extension.py"
_VISION_FAILS_AT_IMPORT_FROM = (0, 17)
"""Earlier releases swallow their extension's failure, and only their operators are lost."""


def load_failure(case: Case, package: str) -> tuple[bool, list[Prediction]]:
    """Whether torchvision's very import fails when its extension does not load, and what the user sees."""
    version = numbers(case.env.packages[package])
    if package == "torchcodec":
        return False, [NO_CODEC, undefined_symbol("libtorchcodec_core.so")]
    if package != "torchvision":
        return False, [undefined_symbol(f"OSError: lib{package}.so")]
    if case.torch and _needs_newer_python_api(version, case.torch):
        return True, [NEWER_PYTHON_API, NMS_MISSING]
    if version >= _VISION_FAILS_AT_IMPORT_FROM:
        return True, [NMS_MISSING, NO_IMAGE_EXTENSION, undefined_symbol("torchvision/_C.so")]
    return False, [NO_CUSTOM_OPS, NO_IMAGE_EXTENSION, NMS_MISSING, undefined_symbol("torchvision/_C.so")]


def _needs_newer_python_api(vision: Numbers, torch: Numbers) -> bool:
    return (vision >= (0, 19) and torch < (2, 4)) or (vision >= (0, 16) and torch < (2, 1))


def mismatch_hit(
    package: str, summary: str, evidence: list[str], predicts: list[Prediction], *, certain: bool, fatal: bool = False
) -> Hit:
    """One that is not `fatal` fails only a job that uses the package."""
    hit = Hit("error", summary, evidence, predicts, certain=certain, cause=f"load:{package}", package=package)
    if fatal and certain:
        return hit
    stops = [package] if package != "torchvision" and known_package(package).loads_at_import else []
    return hit._replace(severity="warning", features=[package], stops=stops)
