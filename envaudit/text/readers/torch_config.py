"""`torch.__config__.show()`, which detectron2 and MMEngine print under "PyTorch built with".

Its CUDA lines are there only where a GPU was usable, so their absence says nothing of the build.
"""

import re
from collections.abc import Iterator

from envaudit.model.versions import dotted, numbers
from envaudit.text.interface import Notes, Platform
from envaudit.text.paste import Paste

_MAX_LENGTH = 8000
_TARGET = r"-gencode[; =]arch=compute_\d+[af]?,code=\[?(?:(?:sm|compute)_\d{2,3}[af]?,?)+\]?[; ]*"


def read(paste: Paste, platform: Platform) -> Iterator[Notes]:
    starts = [match.end() for match in re.finditer("PyTorch built with:", paste.text)]
    found = [_notes(paste.text[start : start + _MAX_LENGTH].partition("PyTorch built with:")[0]) for start in starts]
    yield max(reversed(found), key=lambda notes: len(notes.facts), default=Notes(""))


def _notes(text: str) -> Notes:
    def find(pattern: str) -> str | None:
        match = re.search(pattern, text)
        return match[1] if match else None

    notes = Notes("torch.__config__.show()")
    for pattern in (r"Built with CUDA Runtime (\d+\.\d+)", r"CUDA Runtime (\d+\.\d+)", r"\bCUDA_VERSION=(\d+\.\d+)"):
        notes.state("torch.cuda", find(pattern))
    if find(r"(HIP Runtime|USE_ROCM=(?:ON|1))"):
        notes.state("torch.accelerator", "rocm")
    elif "torch.cuda" not in notes.facts and find(r"(USE_CUDA=(?:0|OFF|False))"):
        notes.state("torch.accelerator", "xpu" if find(r"(USE_XPU=(?:ON|1))") else "cpu")
    if flags := find(rf"NVCC architecture flags: ((?:{_TARGET})+)(?=\n|- [A-Z])"):  # A list that was cut would mislead.
        targets = re.findall(r"(?<!arch=)((?:sm|compute)_\d+[af]?)", flags)
        notes.state("torch.architectures", tuple(dict.fromkeys(targets)))
    loaded = _cudnn(find(r"(?<!with )CuDNN (\d{1,2}\.\d{1,2}(?:\.\d{1,2})?)"))
    notes.state("cudnn.version", loaded)
    notes.state("torch.cudnn", _cudnn(find(r"Built with CuDNN (\d{1,2}\.\d{1,2}(?:\.\d{1,2})?)")) or loaded)
    notes.state("torch.cudnn", find(r"\bCUDNN_VERSION=(\d+\.\d+\.\d+)"))
    if abi := find(r"_GLIBCXX_USE_CXX11_ABI=([01])"):
        notes.state("torch.cxx11_abi", abi == "1")
    return notes


def _cudnn(printed: str | None) -> str | None:
    """torch splits cuDNN 9's number as if it were cuDNN 8's: 91002, which is 9.10.2, comes out as 91.0.2."""
    if not printed:
        return None
    major, minor, patch = (*numbers(printed), 0)[:3]
    return dotted((major // 10, major % 10 * 10 + minor, patch) if major >= 90 else (major, minor, patch))
