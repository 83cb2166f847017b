"""Versions as they are found in the wild, and names as PyPI spells them.

Snapshots keep versions as text. Drivers ("535.104.05"), nightlies and vendor builds are not all PEP 440, and
compatibility mostly turns on the leading numbers, so rules compare these tuples.
"""

import re
from functools import lru_cache

Numbers = tuple[int, ...]
Series = tuple[int, int]
"""Major and minor: a CUDA version, a compute capability, a line of releases."""

NOT_CUDA = ("cpu", "rocm", "xpu")
"""How the local tags of torch's other builds start."""

_LEADING = re.compile(r"\s*[vV]?([0-9]{1,9}(?:\.[0-9]{1,9})*)")
_CUDA_TAG = re.compile(r"(?:cu|cuda)([0-9]{2,3})(?![0-9])")
_PRERELEASE = re.compile(r"[0-9](?:\.?dev|a|b|rc)[0-9]*(?![a-z])")


@lru_cache(maxsize=4096)
def numbers(version: str | None) -> Numbers:
    """The leading numbers: `2.7.0.dev20250310+cu124` gives (2, 7, 0). Empty where there are none."""
    match = _LEADING.match(version or "")
    return tuple(map(int, match[1].split("."))) if match else ()


def series(version: str | None) -> Series | None:
    """Major and minor, with a missing minor as 0."""
    found = numbers(version)
    return (found[0], found[1] if len(found) > 1 else 0) if found else None


def dotted(parts: Numbers) -> str:
    return ".".join(map(str, parts))


def public(version: str) -> str:
    """Without the local tag: `2.6.0+cu124` gives `2.6.0`."""
    return version.partition("+")[0]


def local_tag(version: str | None) -> str:
    return (version or "").partition("+")[2].lower()


def is_prerelease(version: str | None) -> bool:
    """A nightly, a release candidate, or a build from source (`2.5.0a0+e000cf0`)."""
    return bool(_PRERELEASE.search(public(version or "")))


def tagged_cuda(version: str | None) -> Series | None:
    """The CUDA that a local tag names: `+cu121`, `+pt21cu118`. A bare major (`+cu12torch2.4`) names none."""
    match = _CUDA_TAG.search(local_tag(version))
    if not match or (len(match[1]) == 2 and match[1] < "75"):
        return None
    return int(match[1][:-1]), int(match[1][-1])


def installer_of(version: str | None) -> str | None:
    """Who made a torch, where its version alone tells: `ngc`, `source` or `pip`."""
    tag = local_tag(version)
    if re.search(r"(?:^|\.)nv(?:[0-9]|idia)", tag):
        return "ngc"
    if re.search(r"[0-9]a0", public(version or "")) or tag.startswith("git"):
        # Until 2024 NGC's builds ended in a bare commit, as did anyone's before torch 1.8 put `git` in front of it.
        return "ngc" if numbers(version) >= (1, 9) and re.fullmatch(r"[0-9a-f]{7,10}", tag) else "source"
    return "pip" if tagged_cuda(version) or tag.startswith(NOT_CUDA) else None


def cuda_tag(cuda: Series) -> str:
    return f"cu{cuda[0]}{cuda[1]}"


def normalise(name: str) -> str:
    """A package name as PyPI normalises it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def package_name(typed: str) -> str:
    """As a snapshot has it, from what a user typed. conda's `pytorch` is `torch`."""
    name = normalise(typed.strip())
    return "torch" if name == "pytorch" else name


def requirement_name(requirement: str) -> str:
    """`flash-attn` from `flash_attn>=2; os_name == "posix"`."""
    return normalise(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])
