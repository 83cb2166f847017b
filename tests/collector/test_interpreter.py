"""Which Python is audited, and its search path on systems that are not this one."""

import os
import sys

import pytest

from envaudit.files import LiveFileSystem
from envaudit.machine.software import collect_software
from envaudit.model.errors import InputError
from tests.collector.tree import SITE


def chosen(tree, cwd=None, **variables):
    python = tree.collect(None, cwd, **variables).python
    return python.prefix, python.chosen_by


def test_the_active_environment_comes_first_even_without_torch(venv):
    venv.torch(site=venv.python("/usr"))
    assert chosen(venv, VIRTUAL_ENV="/venv") == ("/venv", "VIRTUAL_ENV")
    assert chosen(venv, VIRTUAL_ENV="/deleted") == ("/usr", "the first python3 on PATH that has torch")


def test_of_two_active_environments_the_one_that_path_reaches(venv):
    venv.python("/conda")
    both = {"VIRTUAL_ENV": "/venv", "CONDA_PREFIX": "/conda"}
    assert chosen(venv, **both, PATH="/venv/bin:/conda/bin") == ("/venv", "VIRTUAL_ENV")
    assert chosen(venv, **both, PATH="/conda/bin:/venv/bin") == ("/conda", "CONDA_PREFIX")


def test_an_image_whose_environment_is_not_on_path(tree):
    tree.python("/usr")
    assert chosen(tree) == ("/usr", "the first python3 on PATH")
    tree.torch(site=tree.python("/opt/conda/envs/train"))
    assert chosen(tree) == ("/opt/conda/envs/train", "the first environment off PATH that has torch")


def test_a_root_with_no_python(tree):
    found = tree.collect(None)
    assert {"python", "torch"} <= set(found.absent)


def test_with_no_torch_on_path_it_is_envaudits_own(tmp_path):
    python = collect_software(LiveFileSystem(), {"PATH": str(tmp_path)}, None).python
    assert (python.executable, python.chosen_by) == (sys.executable, "envaudit's own")


@pytest.mark.parametrize("asked", ["/venv", "/venv/", "/venv/bin", "/venv/bin/python", "venv", "python", "/wrapper"])
def test_ways_to_name_an_environment(venv, asked):
    venv.write("/wrapper", '#!/bin/sh\nexec /venv/bin/python "$@"\n')
    assert venv.collect(asked, "/", PATH="/venv/bin").python.prefix == "/venv"


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("/nowhere", "no such file"),
        ("", "no such file"),
        ("/etc", "holds no Python"),
        ("/etc/motd", "not a Python"),
        ("/pipe", "not a Python"),
        ("/loop", "not a Python"),
    ],
)
def test_what_is_no_python_is_bad_input(venv, asked, message):
    venv.write("/etc/motd")
    venv.link("/loop", "loop")
    os.mkfifo(venv.at("/pipe"))
    with pytest.raises(InputError, match=message):
        venv.collect(asked)


def test_pyenv_shims(tree):
    for version in ("3.10.2", "3.10.13", "3.12.1"):
        tree.python(f"/pyenv/versions/{version}", version)
    tree.python("/usr", "3.9.2")
    tree.write("/pyenv/shims/python3", "#!/usr/bin/env bash\n")
    tree.write("/pyenv/version", "3.12.1\n")
    tree.write("/project/.python-version", "# pinned\n3.10\n")

    def version(cwd, **variables):
        return tree.collect("python3", cwd, PATH="/pyenv/shims:/usr/bin", **variables).python.version

    assert version("/") == "3.12.1"
    assert version("/project/src") == "3.10.13"
    assert version("/project", PYENV_VERSION="3.8:3.10.2") == "3.10.2"
    assert version("/project", PYENV_VERSION="system") == "3.9.2"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("/project/.tool-versions", "nodejs 20\npython 3.12.1 3.10.2\n"),
        ("/project/mise.toml", '[tools]\npython = "3.12"'),
    ],
)
def test_asdf_and_mise_shims(tree, file, text):
    for version in ("3.10.2", "3.12.1"):
        tree.python(f"/manager/installs/python/{version}", version)
    tree.write("/manager/shims/python3")
    tree.write(file, text)
    assert tree.collect(None, "/project", PATH="/manager/shims").python.version == "3.12.1"


def test_a_venv_whose_base_is_gone_is_still_read(venv):
    venv.torch()
    venv.write("/venv/pyvenv.cfg", "home = /gone/bin\nuv = 0.5.0\nversion_info = 3.11.4\n")
    venv.at("/usr").rename(venv.at("/moved"))
    found = venv.collect()
    assert (found.python.version, found.python.kind, found.torch.cuda) == ("3.11.4", "uv", "12.4")
    assert found.python.headers is None
    assert found.damage.unstartable == "/venv/bin/python leads to /usr/local/bin/python3, which is not there"


def test_a_base_that_was_upgraded_outranks_pyvenv_cfg(tree):
    tree.venv(more="version = 3.11.2")
    assert tree.collect().python.version == "3.11.9"


def test_debian_without_headers(tree):
    tree.python("/usr", "3.11.2", site_module='"local/lib" "dist-packages"')
    tree.at("/usr/include/python3.11/Python.h").unlink()
    tree.link("/bin", "usr/bin")
    tree.link("/lib", "usr/lib")
    tree.write("/usr/lib/python3.11/EXTERNALLY-MANAGED")
    tree.write("/var/lib/dpkg/status", "Package: python3.11-minimal\nStatus: install ok installed\nVersion: 3.11.2-6\n")
    tree.install("numpy", "1.24.2", site="/usr/lib/python3/dist-packages", installer="")
    tree.torch(site="/usr/local/lib/python3.11/dist-packages")
    found = tree.collect("/bin/python3")
    assert (found.python.version, found.python.headers, found.python.externally_managed) == ("3.11.2", False, True)
    assert found.python.search_path[1:] == ("/usr/local/lib/python3.11/dist-packages", "/usr/lib/python3/dist-packages")
    assert [each.installer for each in found.distributions] == ["pip", "system"]


def test_red_hat(tree):
    tree.python("/usr", "3.9.18", lib="lib64", site_module="RPM_BUILD_ROOT")
    sites = [f"{prefix}/{lib}/python3.9/site-packages" for prefix in ("/usr/local", "/usr") for lib in ("lib64", "lib")]
    for site in sites:
        tree.write(f"{site}/README")
    assert list(tree.collect("/usr/bin/python3").python.search_path[1:]) == sites


def test_virtualenv_before_20(tree):
    tree.python("/usr", "3.6.9")
    tree.write("/old/bin/python")
    tree.write("/old/bin/activate_this.py")
    tree.write("/old/lib/python3.6/orig-prefix.txt", "/usr")
    tree.write("/old/lib/python3.6/no-global-site-packages.txt")
    tree.write("/old/lib/python3.6/site-packages/README")
    python = tree.collect("/old").python
    assert (python.version, python.search_path[1:]) == ("3.6.9", ("/old/lib/python3.6/site-packages",))


def test_the_windows_layout(tree):
    for file in ("python.exe", "python312.dll", "Lib/os.py", "DLLs/x.pyd", "Lib/site-packages/README.txt"):
        tree.write(f"/Python312/{file}")
    user = "/Users/me/Roaming/Python/Python312/site-packages"
    tree.torch(site=user)
    python = tree.collect("/Python312", APPDATA="/Users/me/Roaming").python
    assert python.version == "3.12"
    assert python.search_path == (
        "/Python312/DLLs",
        "/Python312/Lib",
        user,
        "/Python312",
        "/Python312/Lib/site-packages",
    )
    tree.write("/env/Scripts/python.exe")
    tree.write("/env/pyvenv.cfg", "home = /Python312\r\ninclude-system-site-packages = false\r\nversion = 3.12.4\r\n")
    tree.torch("2.5.1+cpu", None, site="/env/Lib/site-packages")
    found = tree.collect("/env")
    assert (found.python.version, found.torch.version, found.torch.accelerator) == ("3.12.4", "2.5.1+cpu", "cpu")


def test_a_macos_framework_has_its_own_user_site(tree):
    prefix = "/Library/Frameworks/Python.framework/Versions/3.11"
    site, user = tree.python(prefix), "/Users/me/Library/Python/3.11/lib/python/site-packages"
    tree.write(f"{user}/README")
    assert tree.collect(prefix, HOME="/Users/me").python.search_path[1:] == (user, site)


def test_pth_files_that_add_each_other_end(venv):
    venv.write(f"{SITE}/a.pth", "import site; site.addsitedir('/other')\n\0\n")
    venv.write("/other/b.pth", f"import site; site.addsitedir('{SITE}')\n")
    os.mkfifo(venv.at(f"{SITE}/pipe.pth"))
    assert venv.collect().python.search_path[1:] == (SITE, "/other")
