"""`nvcc -V`, and the line of it that training logs quote."""

import re
from collections.abc import Iterator

from envaudit.text.interface import Notes, Platform
from envaudit.text.paste import Paste

_PATTERNS = (
    r"Cuda compilation tools, release \d+\.\d+, V(\d+\.\d+(?:\.\d+)?)",
    r"Cuda compilation tools, release (\d+\.\d+)",
    r"Build cuda_(\d+\.\d+)[._]",
)


def read(paste: Paste, platform: Platform) -> Iterator[Notes]:
    notes = Notes("nvcc -V")
    for pattern in _PATTERNS:
        for version in re.findall(pattern, paste.text)[-1:]:
            notes.state("toolkit.version", version)
    if re.search(r"nvcc(?:: (?:command )?|' )not found|not found: nvcc|'nvcc' is not recognized", paste.text):
        notes.unknown["toolkit.version"] = "nvcc is not on PATH; it may still be under CUDA_HOME"
    yield notes
