"""How the NVIDIA Container Toolkit gives containers the driver on this machine.

Its runtime takes `mode` from config.toml. `auto` is the hook before 1.18 and CDI from then on, while `docker run
--gpus` calls the hook itself unless a newer Docker finds a CDI specification. So a machine often has both ways.
See internal/info/auto.go in NVIDIA/nvidia-container-toolkit, and https://github.com/moby/moby/pull/50228.
"""

import re
from collections.abc import Mapping

from envaudit.encoding import load_toml
from envaudit.files import FileSystem
from envaudit.machine.paths import names_in, text_of
from envaudit.model.versions import series

_CONFIG = "/etc/nvidia-container-runtime/config.toml"
_MODES = {"legacy": "legacy", "cdi": "cdi", "jit-cdi": "cdi", "csv": "csv"}
_SPECIFICATIONS = ("/etc/cdi", "/var/run/cdi")
_LIBRARY_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib")
_CDI_BY_DEFAULT_FROM = (1, 18)


def container_mode(fs: FileSystem, variables: Mapping[str, str]) -> str | None:
    """In a container, the way that it was started. On a host, the only way that it has."""
    if "NVIDIA_CTK_LIBCUDA_DIR" in variables:
        return "cdi"
    if re.search(r"(?m)^tmpfs /proc/driver/nvidia tmpfs ", text_of(fs, "/proc/self/mounts")):
        return "legacy"
    mode = _configured_mode(fs)
    if mode != "auto":
        return _MODES.get(mode or "")
    if fs.exists("/etc/nv_tegra_release"):
        return "csv"
    version, has_cdi = _version(fs), any(names_in(fs, folder) for folder in _SPECIFICATIONS)
    return "legacy" if version and version < _CDI_BY_DEFAULT_FROM and not has_cdi else None


def _configured_mode(fs: FileSystem) -> str | None:
    if not (text := text_of(fs, _CONFIG)):
        return None
    try:
        return str(load_toml(text).get("nvidia-container-runtime", {}).get("mode", "auto"))
    except (ValueError, AttributeError):
        return None


def _version(fs: FileSystem) -> tuple[int, int] | None:
    """libnvidia-container is released with the toolkit, under the same number."""
    links = (fs.readlink(f"{folder}/libnvidia-container.so.1") for folder in _LIBRARY_FOLDERS)
    return next((series(link.rpartition(".so.")[2]) for link in links if link), None)
