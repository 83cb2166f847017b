"""The running machine: its name, resources, container and PCI bus."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

from envaudit.files import FileSystem
from envaudit.machine.paths import basename, parent, text_of, why
from envaudit.machine.provenance import Provenance
from envaudit.model.snapshot import Host

_PCI = "/sys/bus/pci/devices"
_CGROUPS = "/sys/fs/cgroup"
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def read_machine(fs: FileSystem, variables: Mapping[str, str], host: Host, notes: Provenance) -> Host:
    """`host`, with what only a running machine can tell."""
    name, kernel = _names(variables)
    memory, cpus, shm = _resources()
    container = container_kind(fs, variables)
    if container is None:
        notes.absent.append("host.container")
    return replace(
        host,
        name=host.name or name,
        kernel=kernel,
        container=container,
        memory_mib=_mib(min(filter(None, (memory, *memory_limits(fs))), default=None)),
        cpus=min(filter(None, (cpus, *cpu_limits(fs))), default=None),
        shm_mib=_mib(shm),
        # WSL's virtual bus does not show the card.
        pci_gpus=pci_gpus(fs, notes) if host.os == "linux" else {} if host.os == "macos" else None,
    )


def _names(variables: Mapping[str, str]) -> tuple[str | None, str | None]:
    if sys.platform == "win32":
        return variables.get("COMPUTERNAME"), ".".join(map(str, sys.getwindowsversion()[:3]))
    return os.uname().nodename, os.uname().release


def _mib(size: int | None) -> int | None:
    return None if size is None else size >> 20


def _resources() -> tuple[int | None, int | None, int | None]:
    """Bytes of memory, CPUs, and bytes of /dev/shm."""
    memory, cpus, shm = None, os.cpu_count(), None
    if sys.platform == "linux":  # psutil gives the same figures here, and its import is a twentieth of a check
        memory, cpus = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), len(os.sched_getaffinity(0))
        with contextlib.suppress(OSError):
            blocks = os.statvfs("/dev/shm")
            shm = blocks.f_blocks * blocks.f_frsize
    else:
        with contextlib.suppress(ImportError, OSError):  # the single-file build has no compiled parts
            import psutil

            memory, cpus = psutil.virtual_memory().total, psutil.cpu_count()
    return memory, cpus, shm or None  # a tmpfs with no limit has size 0


def _cgroups(fs: FileSystem, controller: str) -> Iterator[str]:
    """This process's group and those above it, any of which can set a limit; cgroup v2 and v1."""
    for controllers, path in re.findall(r"(?m)^[0-9]+:([^:]*):(/.*)", text_of(fs, "/proc/self/cgroup")):
        if not controllers or controller in controllers.split(","):
            root, path = f"{_CGROUPS}/{controllers}".rstrip("/"), path.rstrip("/")
            yield from (root + parent(path, levels) for levels in range(path.count("/") + 1))


def _numbers(fs: FileSystem, *paths: str) -> list[int]:
    return [int(word) for path in paths for word in text_of(fs, path, 64).split() if word.isdecimal()]


def memory_limits(fs: FileSystem) -> Iterator[int]:
    for group in _cgroups(fs, "memory"):
        yield from _numbers(fs, f"{group}/memory.max", f"{group}/memory.limit_in_bytes")


def cpu_limits(fs: FileSystem) -> Iterator[int]:
    for group in _cgroups(fs, "cpu"):
        share = _numbers(fs, f"{group}/cpu.max", f"{group}/cpu.cfs_quota_us", f"{group}/cpu.cfs_period_us")
        if len(share) == 2 and share[1]:
            yield math.ceil(share[0] / share[1])


def container_kind(fs: FileSystem, variables: Mapping[str, str]) -> str | None:
    groups = text_of(fs, "/proc/1/cgroup")
    signs = {
        "apptainer": "APPTAINER_CONTAINER" in variables or fs.is_dir("/.singularity.d"),
        "kubernetes": "KUBERNETES_SERVICE_HOST" in variables or "kubepods" in groups,
        "podman": fs.exists("/run/.containerenv"),
        "docker": fs.exists("/.dockerenv") or "/docker" in groups,
        "enroot": "ENROOT_PID" in variables,
    }
    if kind := next((kind for kind, seen in signs.items() if seen), None):
        return kind
    stated = (text_of(fs, "/run/systemd/container", 64) or variables.get("container", "")).strip()
    if stated != "wsl" and re.fullmatch(r"[a-z-]+", stated):
        return stated
    # An image's build step has none of those marks.
    layered = re.search(r"(?m)^\S+ / (overlay|fuse\.fuse-overlayfs) ", text_of(fs, "/proc/self/mounts"))
    return "container" if layered or "NVIDIA_REQUIRE_CUDA" in variables else None


def pci_gpus(fs: FileSystem, notes: Provenance) -> dict[str, str] | None:
    """Each NVIDIA display or 3D controller, and its kernel driver. Its audio function and NVSwitches are not GPUs."""
    try:
        addresses = fs.listdir(_PCI)
    except OSError as error:
        notes.unknown["host.pci_gpus"] = why(error, _PCI)
        return None
    return {
        address: basename(fs.readlink(f"{_PCI}/{address}/driver") or "")
        for address in addresses
        if text_of(fs, f"{_PCI}/{address}/vendor", 16).startswith(_NVIDIA)
        and text_of(fs, f"{_PCI}/{address}/class", 16).startswith(_DISPLAY_CLASS)
    }
