"""An image's ENV and USER are the job's."""

import pytest

from envaudit.files import LiveFileSystem
from envaudit.machine.image import collect_image
from envaudit.machine.software import collect_software
from tests.images import link, oci, python, torch

VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    "NVIDIA_VISIBLE_DEVICES": "none",
    "TRITON_PTXAS_PATH": "/ptxas",
    "TRITON_PTXAS-BLACKWELL_PATH": "/ptxas",
    "TORCH_CUDA_ARCH_LIST": "8.0 9.0",
    "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK": "1",
    "BNB_CUDA_VERSION": "124",
    "LD_LIBRARY_PATH": "/a=b:/c",
    "LD_PRELOAD": "/a.so",
    "PYTHONPATH": "/app",
}


def test_variables_reach_the_snapshot_as_live_ones_do(tmp_path):
    assignments = ["CUDA_VISIBLE_DEVICES=0", *(f"{name}={value}" for name, value in VARIABLES.items())]
    image = oci(python() | torch() | {"app/torch.py": ""}, Env=assignments).archive(tmp_path / "a.tar")
    found = collect_image(image)
    assert found.host.variables == collect_software(LiveFileSystem(), VARIABLES, None).host.variables == VARIABLES
    assert [each.path for each in found.damage.impostors] == ["/app/torch.py"]


@pytest.mark.parametrize(
    ("user", "version"), [("app", "2.5.1+cu124"), ("1000:1000", "2.5.1+cu124"), ("", "2.6.0+cu124")]
)
def test_the_users_own_packages_come_first(tmp_path, user, version):
    own = torch("2.5.1", site="home/app/.local/lib/python3.11/site-packages")
    files = python() | torch() | own | {"etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"}
    assert collect_image(oci(files, User=user).archive(tmp_path / "a.tar")).torch.version == version


def test_a_venv_copied_without_its_python(tmp_path):
    venv = {"srv/a/b/bin/python": link("/root/uv/bin/python3.11"), "srv/a/b/pyvenv.cfg": "home = /root/uv/bin"}
    files = python() | venv | torch(site="srv/a/b/lib/python3.11/site-packages")
    found = collect_image(oci(files, Env=["PATH=/srv/a/b/bin:/usr/local/bin"]).archive(tmp_path / "a.tar"))
    assert found.damage.unstartable == "/srv/a/b/bin/python leads to /root/uv/bin/python3.11, which is not there"
