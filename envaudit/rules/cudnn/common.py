"""What the rules about cuDNN share."""

import re

from envaudit.model.findings import Prediction
from envaudit.rules.rule import pytorch_file

ARCH_MISMATCH = Prediction(
    "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
    r"CUDNN_STATUS_(NOT_SUPPORTED_)?ARCH_MISMATCH|(GET|FIND) was unable to find an engine",
)
TORCH_CUDNN_CHECK = pytorch_file("torch/backends/cudnn/__init__.py")


def dotted_version(version: str | None) -> str | None:
    """`torch.backends.cudnn.version()` gives 91002 for 9.10.2, and 8902 for 8.9.2."""
    match = re.fullmatch(r"([1-9])([0-9]{1,2})([0-9]{2})", version or "")
    return ".".join(str(int(part)) for part in match.groups()) if match else version
