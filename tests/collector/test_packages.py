"""torch, the packages around it, and the toolkit."""

import os
import re
import shutil
import subprocess

import pytest

from envaudit.files import FileSystem, LiveFileSystem
from envaudit.machine.install_records import Records
from envaudit.machine.software import collect_software
from envaudit.machine.software.metadata import cuda_of_build
from envaudit.model.snapshot import Torch
from tests.collector.tree import SITE, torch_files


def copies(found, name="torch"):
    return [(each.version, each.installer, each.shadowed) for each in found.distributions if each.name == name]


def nvcc(version):
    return f"\0Cuda compilation tools, release {version.rpartition('.')[0]}, V{version}\0"


def test_a_pip_install(venv):
    needs = ["filelock", 'nvidia-nccl-cu12==2.21.5; platform_system == "Linux"', 'numpy; extra == "x"']
    venv.torch(requires=needs, tag="cp311-cp311-manylinux1_x86_64")
    vision = {"torchvision/__init__.py": "", "torchvision/version.py": "__version__ = '0.21.0+cu124'"}
    venv.install("torchvision", "0.21.0", vision)
    venv.install("My.Kernels", "1.0", requires=["torch @ https://me:secret@example.org/torch.whl"])
    venv.install("transformers", "4.50.0", requires=['torch; extra == "torch"', "torchmetrics"])
    found = venv.collect()
    assert found.torch == Torch("2.6.0+cu124", "12.4", "pip", accelerator="cuda", path=f"{SITE}/torch")
    assert found.packages == {"my-kernels": "1.0", "torch": "2.6.0", "torchvision": "0.21.0", "transformers": "4.50.0"}
    assert {each.name: each.requires for each in found.distributions} == {
        "my-kernels": ("torch",),
        "torch": (needs[1],),
        "torchvision": (),
    }
    assert found.distribution("torchvision").cuda == "12.4"
    assert found.distribution("torch").tags == ("cp311-cp311-manylinux1_x86_64",)
    assert found.packages_complete


@pytest.mark.parametrize(
    ("stated", "variables", "expected"),
    [
        ("__version__ = '1.0.1'\ncuda = '9.0.176'", {}, ("9.0.176", "cuda", "pip")),
        ('__version__ = "2.6.0"\ncuda = None', {}, (None, "cpu", "pip")),
        ("__version__ = '2.6.0+rocm6.2'\ncuda = None\nhip = '6.2.4'", {}, (None, "rocm", "pip")),
        ("__version__ = '2.6.0+xpu'\ncuda = None\nxpu = '20250001'", {}, (None, "xpu", "pip")),
        ("__version__ = '2.6.0'\ncuda = find_cuda()", {}, (None, None, "pip")),
        ("__version__ = '2.6.0a0+git1234567'\ncuda = '12.4'", {}, ("12.4", "cuda", "source")),
        ("__version__ = '2.6.0a0+df5bbc0.nv24.12'\ncuda = '12.6'", {}, ("12.6", "cuda", "ngc")),
        (
            "__version__ = '2.1.0a0+32f93b1'\ncuda = '12.2'",
            {"NVIDIA_PYTORCH_VERSION": "23.10"},
            ("12.2", "cuda", "ngc"),
        ),
        ("__version__ = '2.6.0+cu124'\ncuda = '12.4'", {"NVIDIA_PYTORCH_VERSION": "23.10"}, ("12.4", "cuda", "pip")),
    ],
)
def test_what_version_py_tells(venv, stated, variables, expected):
    venv.torch(files={"torch/version.py": stated})
    torch = venv.collect(**variables).torch
    assert (torch.cuda, torch.accelerator, torch.installer) == expected


@pytest.mark.parametrize(
    ("stated", "url"),
    [
        ('{"url": "file:///src/a@b", "dir_info": {}}', "file:///src/a@b"),
        (
            '{"url": "https://me:s@cr/et@example.org/k.whl?token=secret", "archive_info": {}}',
            "https://example.org/k.whl",
        ),
        (
            '{"url": "https://secret@example.org/k", "vcs_info": {"vcs": "git", "commit_id": "1f"}}',
            "git+https://example.org/***@1f",
        ),
        ('{"url": 1}', None),
        ("[", None),
    ],
)
def test_where_a_package_came_from(venv, stated, url):
    venv.write(venv.install("kernels", "1", requires=["torch"]) + "/direct_url.json", stated)
    assert venv.collect().distribution("kernels").url == url


def test_the_pins_that_torch_gets_through_cuda_toolkit_are_kept_installed_or_not(venv):
    pins = [f"nvidia-{name}==1.0.*; (sys_platform == 'linux') and extra == '{name}'" for name in ("cublas", "npp")]
    venv.install("cuda-toolkit", "13.0.3", requires=[*pins, "nvidia-cublas==1.0.*; extra == 'all'"])
    venv.torch(requires=["cuda-toolkit[cublas,cudart]==13.0.3"])
    assert venv.collect().distribution("cuda-toolkit").requires == (pins[0],)


def test_no_torch(venv):
    found = venv.collect()
    assert ("torch" in found.absent, found.packages, found.packages_complete) == (True, {}, True)


def test_the_user_site_comes_before_a_conda_environment(tree):
    site = tree.python("/conda")
    tree.torch("2.1.0", "11.8", site=site, installer="conda")
    tree.conda("/conda", "pytorch", "2.1.0", "py3.11_cuda11.8_cudnn8.7.0_0")
    tree.conda("/conda", "mkl", "2024.1.0", channel="https://repo.anaconda.com/pkgs/main/linux-64")
    tree.conda("/conda", "pytorch-cuda", "11.8", channel="https://me:secret@example.org/t/tk-secret/nvidia/linux-64")
    tree.conda("/conda", "zlib", "1.3")
    tree.torch(site="/home/me/.local/lib/python3.11/site-packages")
    found = tree.collect("/conda", HOME="/home/me")
    assert copies(found) == [("2.6.0", "pip", False), ("2.1.0", "conda", True)]
    assert (found.python.kind, found.torch.version, found.damage.leftovers) == ("conda", "2.6.0+cu124", ())
    found = tree.collect("/conda", HOME="/home/me", PYTHONNOUSERSITE="1")
    assert (found.torch.installer, found.distribution("torch").cuda) == ("conda", "11.8")
    assert found.packages == {"mkl": "2024.1.0", "pytorch-cuda": "11.8", "torch": "2.1.0", "zlib": "1.3"}
    assert [each.channel for each in found.distributions] == ["pytorch", "defaults", "nvidia"]


def test_pip_over_conda(tree):
    tree.torch(site=tree.python("/conda"))
    tree.conda("/conda", "pytorch", "2.1.0", "py3.11_cpu_0")
    found = tree.collect("/conda")
    assert (found.torch.installer, copies(found)) == ("pip", [("2.6.0", "pip", False), ("2.1.0", "conda", True)])
    assert [each.record for each in found.damage.leftovers] == ["/conda/conda-meta/pytorch-2.1.0-py3.11_cpu_0.json"]


def test_conda_over_pip(tree):
    site = tree.python("/conda")
    record = tree.torch(site=site)
    for path, text in torch_files("2.1.0", "11.8").items():
        tree.write(f"{site}/{path}", text)
    tree.write(f"{site}/torch-2.1.0-py3.11.egg-info/PKG-INFO", "Name: torch\nVersion: 2.1.0\n")
    tree.conda("/conda", "pytorch", "2.1.0", "py3.11_cuda11.8_cudnn8.7.0_0")
    found = tree.collect("/conda")
    assert (found.torch.installer, found.packages["torch"]) == ("conda", "2.1.0")
    assert [each.record for each in found.damage.leftovers] == [record]


@pytest.mark.parametrize(
    ("build", "cuda"),
    [
        ("py3.7_cuda9.2.148_cudnn7.6.3_0", "9.2"),
        ("py310_cu118", "11.8"),
        ("py36_cu92", "9.2"),
        ("cuda126_mkl_py312_h1_300", "12.6"),
        ("py39_cpu", "cpu"),
        ("cpu_generic_py312", "cpu"),
        ("py311h1cu4_0", None),
    ],
)
def test_cuda_from_a_conda_build(build, cuda):
    assert cuda_of_build(build) == cuda


@pytest.mark.parametrize("files", [{"m.py": "1"}, {"m.py": "much longer"}])
def test_of_two_records_in_one_folder_the_one_that_fits_the_disk(venv, files):
    venv.install("six", "2.0", {"m.py": "2"})
    venv.install("six", "1.0", files)
    assert venv.collect().packages == {"six": "1.0"}


@pytest.mark.parametrize(
    "hook",
    [
        {"easy-install.pth": "/src\n", "torch.egg-link": "/src\n."},
        {"__editable__.torch.pth": "/src\n"},
        {"e.pth": "import __editable___torch_finder; x", "__editable___torch_finder.py": "M = {'torch': '/src/torch'}"},
        {"e.pth": "import _torch_editable", "_torch_editable.py": "install({'torch': '/src/torch/__init__.py'})"},
    ],
)
def test_editable_installs(venv, hook):
    for path, text in torch_files("2.7.0a0+gitabc", "12.8").items():
        venv.write(f"/src/{path}", text)
    venv.write("/src/torch.egg-info/PKG-INFO", "Name: torch\nVersion: 2.7.0a0+gitabc\n")
    if "torch.egg-link" not in hook:
        record = venv.install("torch", "2.7.0a0+gitabc", {})
        venv.write(f"{record}/direct_url.json", '{"dir_info": {"editable": true}, "url": "file:///src"}')
    for name, text in hook.items():
        venv.write(f"{SITE}/{name}", text)
    found = venv.collect(cwd="/src")
    assert (found.torch.path, found.torch.cuda, found.torch.installer) == ("/src/torch", "12.8", "source")
    assert [(each.editable, each.shadowed) for each in found.distributions] == [(True, False)]
    assert found.damage == found.damage.without("torch")


def test_an_editable_build_that_keeps_its_products_in_site_packages(venv):
    venv.write("/src/torch/__init__.py")
    record = venv.torch("2.15.0a0+gitabc", "13.0")
    venv.at(f"{SITE}/torch/__init__.py").unlink()
    venv.write(f"{record}/direct_url.json", '{"dir_info": {"editable": true}, "url": "file:///src"}')
    venv.write(f"{SITE}/e.pth", "import _torch_editable")
    venv.write(f"{SITE}/_torch_editable.py", "install({'torch': '/src/torch/__init__.py'})")
    found = venv.collect()
    assert (found.torch.cuda, found.torch.path) == ("13.0", f"{SITE}/torch")
    assert found.damage == found.damage.without("torch")


def test_a_folder_that_is_on_the_path_under_two_names_counts_once(venv):
    venv.torch()
    venv.link("/alias", SITE)
    found = venv.collect(PYTHONPATH="/alias")
    assert (copies(found), found.damage.impostors) == ([("2.6.0", "pip", False)], ())


def test_a_build_on_pythonpath_hides_the_installed_one(venv):
    venv.torch()
    for path, text in torch_files("2.7.0a0+gitabc", "12.8").items():
        venv.write(f"/src/{path}", text)
    found = venv.collect(PYTHONPATH="/src")
    assert (found.torch.cuda, found.packages["torch"], copies(found)) == (
        "12.8",
        "2.7.0a0+gitabc",
        [("2.6.0", "pip", True)],
    )


def test_an_egg_and_a_licence_longer_than_the_first_read(venv):
    venv.write(f"{SITE}/easy-install.pth", "./apex-0.1-py3.11-linux-x86_64.egg\n")
    venv.write(f"{SITE}/apex-0.1-py3.11-linux-x86_64.egg/EGG-INFO/PKG-INFO", "Name: apex\nVersion: 0.1\n")
    record = venv.install("wordy", "1")
    venv.write(
        f"{record}/METADATA", "Name: wordy\nVersion: 1\nLicense: " + "words\n  " * 9000 + "\nRequires-Dist: torch\n"
    )
    assert [each.name for each in venv.collect().distributions] == ["wordy", "apex"]


def test_corrupt_metadata_is_unknown_and_the_rest_is_read(venv):
    venv.torch(files={"torch/version.py": b"\xff\0"})
    venv.write(venv.install("a", "1") + "/METADATA", b"\xff\xfe")
    pipe = venv.at(venv.install("b", "1") + "/METADATA")
    pipe.unlink()
    os.mkfifo(pipe)
    venv.link(f"{SITE}/c-1.dist-info", "c-1.dist-info")
    venv.write(f"{SITE}/~orch-1.0.dist-info/METADATA", "Name: torch\nVersion: 1.0\n")
    found = venv.collect()
    assert (found.packages, found.torch.version, found.torch.accelerator) == ({"torch": "2.6.0"}, "2.6.0", None)
    assert {"packages.a", "packages.b", "packages.c", "torch.cuda"} <= set(found.unknown)


def test_a_folder_that_cannot_be_listed_does_not_make_torch_absent(venv):
    class Forbidden(FileSystem):
        def _listdir(self, real):
            if real == SITE:
                raise PermissionError(13, "Permission denied")
            return super()._listdir(real)

    found = collect_software(Forbidden(str(venv.root)), {}, "/venv")
    assert (found.packages_complete, "torch" in found.absent) == (False, False)
    assert found.unknown["torch"] == f"{SITE} cannot be read: Permission denied"


def test_who_owns_a_file(tree):
    site = tree.python("/conda")
    tree.install("nvidia-nccl-cu13", "2.27", {"nvidia/nccl/lib/libnccl.so.2": "13"}, site=site)
    tree.install("nvidia-nccl-cu12", "2.18", {"nvidia/nccl/lib/libnccl.so.2": "12"}, site=site)
    tree.install("pillow", "11", {"PIL/_imaging.so": ""}, site=site)
    tree.conda("/conda", "libstdcxx", "14", files=["lib/libstdc++.so.6"])
    tree.link("/elsewhere", f"{site}/PIL")
    records = Records(FileSystem(str(tree.root)), tree.collect("/conda").python.search_path, "/conda")
    assert records.owner(f"{site}/torch/lib/../../nvidia/nccl/lib/libnccl.so.2").name == "nvidia-nccl-cu12"
    assert records.owner("/elsewhere/_imaging.so").name == "pillow"
    assert records.owner("/conda/lib/libstdc++.so.6").name == "libstdcxx"
    assert records.owner(f"{site}/PIL/_imaging") is None


def test_cuda_home_in_torchs_order(venv):
    for home, version in {"/a": "11.8.89", "/b": "12.1.66", "/c": "12.4.99", "/usr/local/cuda": "12.8.61"}.items():
        venv.write(f"{home}/bin/nvcc", nvcc(version))
    variables = {"CUDA_HOME": "/a", "CUDA_PATH": "/b", "PATH": "/c/bin"}
    versions = [venv.collect(**dict(list(variables.items())[start:])).toolkit.version for start in range(4)]
    assert versions == ["11.8", "12.1", "12.4", "12.8"]
    wrong = venv.collect(CUDA_HOME="/nowhere", PATH="/c/bin")
    assert (wrong.toolkit.path, "toolkit.version" in wrong.absent) == ("/nowhere", True)


def test_nvcc_behind_a_script_and_one_that_tells_nothing(venv):
    venv.write("/usr/bin/nvcc", '#!/bin/sh\nexec /usr/lib/toolkit/bin/nvcc "$@"\n')
    venv.write("/usr/lib/toolkit/bin/nvcc")
    assert "toolkit.version" in venv.collect().unknown
    venv.write("/usr/lib/toolkit/version.json", '{"cuda": {"version": "9"}, "cuda_nvcc": {"version" : "12.6.85"}}')
    assert venv.collect().toolkit.version == "12.6"


def test_compilers(venv):
    assert {"toolkit.version", "toolkit.gcc", "toolkit.c_compiler", "toolkit.cxx_compiler"} <= set(
        venv.collect().absent
    )
    venv.write("/usr/bin/gcc", "\x004.4.0\x0011.4.1 20230605 (Red Hat 11.4.1-2)\0")
    venv.write("/usr/lib/gcc/x86_64-redhat-linux/11/crtbegin.o")
    venv.write("/usr/bin/gcc-9")
    venv.write("/usr/bin/clang")
    venv.write("/usr/bin/ccache")
    venv.link("/usr/local/bin/gcc", "/usr/bin/ccache")
    toolkit = venv.collect().toolkit
    assert (toolkit.gcc, toolkit.c_compiler) == ("11.4.1", "/usr/bin/gcc")
    assert venv.collect(CC="ccache gcc-9 -O2").toolkit.gcc == "9"
    assert "not gcc" in venv.collect(CC="clang").unknown["toolkit.gcc"]
    venv.write("/usr/bin/g++-8")
    toolkit = venv.collect(CXX="g++-8").toolkit
    assert (toolkit.gcc, toolkit.gxx) == ("11.4.1", "8")


@pytest.mark.parametrize(
    ("program", "option", "pattern", "fact"),
    [("gcc", "-dumpfullversion", r"\S+", "gcc"), ("nvcc", "--version", r"(?<=release )[\d.]+", "version")],
)
def test_this_machines_compilers_say_the_same(program, option, pattern, fact):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    said = subprocess.run([program, option], capture_output=True, text=True).stdout
    toolkit = collect_software(LiveFileSystem(), {"PATH": os.environ["PATH"]}, None).toolkit
    assert getattr(toolkit, fact) == re.search(pattern, said)[0]
