"""The environment blocks of detectron2, MMEngine (and MMCV before it) and SGLang.

The three descend from one script and share their labels. detectron2 aligns values where the others write a colon.
Sources: facebookresearch/detectron2:detectron2/utils/collect_env.py,
open-mmlab/mmengine:mmengine/utils/dl_utils/collect_env.py and sgl-project/sglang:python/sglang/check_env.py.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from envaudit.model.snapshot import Gpu
from envaudit.model.versions import normalise
from envaudit.text.interface import VERSION, Notes, Package, Platform
from envaudit.text.machines import gcc_in, machine_in, other_machines, system_in
from envaudit.text.paste import Paste

_MAX_LENGTH = 12000
_START = re.compile(
    r"sys\.platform:?[ \t]+(?:linux|win32|darwin)(?:\s+Python:)?|Python: \d[^\n]{0,200}?\s+(?:CUDA|ROCM) available:"
)
_REMNANT = re.compile(r"PyTorch compiling details:|DETECTRON2_ENV_MODULE +<|CUDA Driver Version: \d|\bsglang: \d")
_GPUS = r"GPU (\d{1,3}(?:,\d{1,3})*)"
_NAME = r"(?!Compute Cap)([A-Za-z][^\n]{1,80}?)(?: \(arch=(\d+\.\d)\))?"
_AFTER_NAME = r"(?=[ \t]*$|\s+(?:GPU \d|CUDA_HOME|ROCM_HOME|Driver version|NVCC|GCC:))"
_LIBRARIES = r"(?i:numpy|detectron2|pillow|torchvision|fvcore|iopath|mmengine|mmcv)"
_DISTRIBUTIONS = {"pil": "pillow", "zmq": "pyzmq", "multipart": "python-multipart"}
"""SGLang once listed modules."""


def read(paste: Paste, platform: Platform) -> Iterator[Notes]:
    """The fullest block; of equals the last, as a log has one for each restart."""
    text = paste.text
    starts = [match.start() for match in _START.finditer(text)]
    if not starts and (remnant := _REMNANT.search(text)):
        starts = [max(remnant.start() - 1500, 0)]
    blocks = [_Block(paste, start, min(stop, start + _MAX_LENGTH)) for start, stop in pairwise([*starts, len(text)])]
    found = [block.read() for block in blocks]
    for block in blocks:
        for index in block.package_rows:
            paste.take(range(index, index + 1))
    fullest = max(reversed(found), key=lambda notes: len(notes.facts) + len(notes.packages), default=Notes(""))
    paste.unread |= other_machines(found, fullest, paste.name)
    yield fullest


class _Block:
    def __init__(self, paste: Paste, start: int, stop: int) -> None:
        self.paste, self.start, self.text = paste, start, paste.text[start:stop]
        self.package_rows: list[int] = []
        kind = "detectron2" if "etectron2" in self.text else "SGLang" if "sglang:" in self.text else "MMEngine"
        self.notes = Notes(f"{kind}'s environment")

    def read(self) -> Notes:
        self._read_torch()
        self._read_system()
        if self.notes.facts.get("torch.accelerator") != "rocm":
            self._read_gpus()
        self._read_packages()
        return self.notes

    def _rows(self, label: str, value: str) -> Iterator[re.Match[str]]:
        return re.finditer(rf"(?<![\w.-]){label}(?::[ \t]*|[ \t]+){value}", self.text, re.MULTILINE)

    def _value(self, label: str, value: str) -> str:
        return next((row[1] for row in self._rows(label, value)), "")

    def _line(self, match: re.Match[str]) -> int:
        return self.paste.number_at(self.start + match.start())

    def _read_torch(self) -> None:
        if row := next(self._rows("PyTorch", rf"({VERSION})(?: @(\S+))?"), None):
            self.notes.state("torch.version", row[1], self._line(row))
            self.notes.state("torch.path", row[2])
        if available := self._value("(?:CUDA|GPU) available", "(True|Yes|False|No)"):
            self.notes.state("torch.cuda_available", available in ("True", "Yes"))
        if abi := self._value(r"torch\._C\._GLIBCXX_USE_CXX11_ABI", "(True|False)"):
            self.notes.state("torch.cxx11_abi", abi == "True")
        if re.search(r"ROCM available: True|ROCM_HOME|HIP Runtime", self.text):
            self.notes.state("torch.accelerator", "rocm")

    def _read_system(self) -> None:
        python = self._value("Python", r"(\d\.\d+\.\d+[^\n]{0,160})")
        self.notes.state("python.version", python.partition(" ")[0].rstrip("+|") or None)
        self.notes.state("host.os", system_in(self._value(r"sys\.platform", r"(\w+)") or python))
        self.notes.state("host.machine", machine_in(python))
        self.notes.state("toolkit.gcc", gcc_in(self._value(r"(?:GCC(?=:)|Compiler \(\$CXX\))", r"([^\n]{1,120})")))
        self.notes.state("toolkit.path", self._value("CUDA_HOME", r"(/\S+)(?!\S| - invalid)") or None)
        if self._value("CUDA_HOME", "(None)"):  # This is torch's own search for a toolkit.
            self.notes.absent.add("toolkit.version")
        for row in self._rows("(?:CUDA Driver Version|Driver version)", r"(\d{3}\.\d+(?:\.\d+)?)"):
            self.notes.state("driver.version", row[1], self._line(row))

    def _read_gpus(self) -> None:
        capabilities = {
            index: row[2]
            for row in self._rows(f"{_GPUS} Compute Capability", r"(\d+\.\d)")
            for index in row[1].split(",")
        }
        rows = [row for row in self._rows(_GPUS, _NAME + _AFTER_NAME) if "UUID" not in row[2]]
        gpus = {
            int(index): Gpu(row[2], row[3] or capabilities.get(index))
            for row in reversed(rows)
            if row.start() < rows[0].end() + 600  # Further on, the log itself may speak of GPUs.
            for index in row[1].split(",")
        }
        if rows:
            self.notes.list_gpus((gpus[index] for index in sorted(gpus)), self._line(rows[0]))

    def _read_packages(self) -> None:
        rows = list(self._rows(f"({_LIBRARIES})", f"({VERSION})"))
        if listing := re.search(r"PyTorch: \S+((?:\s+[\w.-]+: (?:\d\S*|Module Not Found|unknown))+)", self.text):
            rows += re.compile(rf"(?<![\w.-])([\w.-]+): ({VERSION})").finditer(self.text, *listing.span(1))
        built = {"detectron2": self._value("CUDA compiler", r"CUDA (\d+\.\d+)"), "mmcv": ""}
        built["mmcv"] = self._value("MMCV CUDA Compiler", r"(\d+\.\d+)")
        packages: dict[str, Package] = {}
        for row in rows:
            name = _DISTRIBUTIONS.get(normalise(row[1]), normalise(row[1]))
            packages.setdefault(name, Package(name, row[2], self._line(row), cuda=built.get(name) or None))
        self.notes.packages += packages.values()
        tabled = [*rows, *self._rows("(?:PyTorch|cv2|Python)", VERSION)]  # They look like rows of `pip list`.
        self.package_rows = [self.paste.index_at(self.start + row.start()) for row in tabled]
