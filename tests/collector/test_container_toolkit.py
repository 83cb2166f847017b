"""Learning how a machine's containers get the driver."""

import pytest

from envaudit.files import FileSystem
from envaudit.machine.host.container_toolkit import container_mode

CONFIG = "/etc/nvidia-container-runtime/config.toml"


def mode(name):
    return {CONFIG: f'[nvidia-container-runtime]\n#mode = "legacy"\nmode = "{name}"\n'}


@pytest.mark.parametrize(
    ("files", "version", "expected"),
    [
        ({}, None, None),
        (mode("legacy"), "1.19.0", "legacy"),
        (mode("jit-cdi"), "1.19.0", "cdi"),
        (mode("cdi"), "1.16.2", "cdi"),
        (mode("auto"), "1.17.8", "legacy"),
        (mode("auto"), "1.18.0", None),
        (mode("auto"), None, None),
        (mode("auto") | {"/etc/cdi/nvidia.yaml": "kind: nvidia.com/gpu"}, "1.17.8", None),
        (mode("auto") | {"/etc/nv_tegra_release": "# R36"}, "1.16.2", "csv"),
        ({CONFIG: "disable-require = false\n"}, "1.9.0", "legacy"),
        ({CONFIG: "[broken"}, "1.17.8", None),
        ({"/proc/self/mounts": "tmpfs /proc/driver/nvidia tmpfs rw,mode=555 0 0\n"}, None, "legacy"),
        ({"/proc/self/mounts": "tmpfs /proc/driver/nvidia/params tmpfs rw 0 0\n"}, None, None),
    ],
)
def test_the_mode(tree, files, version, expected):
    for path, text in files.items():
        tree.write(path, text)
    if version:
        tree.write(f"/usr/lib64/libnvidia-container.so.{version}", "")
        (tree.root / "usr/lib64/libnvidia-container.so.1").symlink_to(f"libnvidia-container.so.{version}")
    assert container_mode(FileSystem(str(tree.root)), {}) == expected


def test_a_container_that_cdi_started(tree):
    assert container_mode(FileSystem(str(tree.root)), {"NVIDIA_CTK_LIBCUDA_DIR": "/usr/lib64"}) == "cdi"
