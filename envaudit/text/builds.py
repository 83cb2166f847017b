"""What version tags, conda build strings and index addresses say of a build."""

import re

from envaudit.knowledge.torch import release_numbers
from envaudit.model.versions import NOT_CUDA as NOT_CUDA
from envaudit.model.versions import dotted, local_tag, numbers, tagged_cuda


def major_minor(version: str | None) -> str | None:
    found = numbers(version)
    return dotted(found[:2]) if len(found) > 1 else None


def flavour(label: str) -> str | None:
    """`12.1`, `cpu`, `rocm` or `xpu`, from a label such as `cu121`, `py3.8_cuda10.0.130_cudnn7.6.3_0` or `cpu_mkl`."""
    label = label.lower()
    if match := re.search(r"cuda_?(\d{1,2}\.\d)", label):
        return match[1]
    if cuda := tagged_cuda("+" + label):
        return dotted(cuda)
    return next((kind for kind in NOT_CUDA if re.search(rf"(?<![a-z]){kind}(?![a-z])", label)), None)


def same_release(one: str, other: str) -> bool:
    """Can both name one install? Package lists drop the local tag that `torch.__version__` has."""
    details = [
        (flavour(local_tag(version)), next(iter(re.findall(r"dev(\d+)", version)), None)) for version in (one, other)
    ]
    agree = all(ours == theirs or not (ours and theirs) for ours, theirs in zip(*details, strict=True))
    return agree and release_numbers(one) == release_numbers(other)
