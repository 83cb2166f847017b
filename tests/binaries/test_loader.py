"""The model of the dynamic loader against the real one."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from envaudit.elf.headers import Foreign, UnreadableElf
from envaudit.elf.ldcache import LdCache
from envaudit.elf.loader import Process
from envaudit.elf.search import System
from envaudit.files import FileSystem, LiveFileSystem
from tests.binaries.compiling import calling, compiled, defining, library, needs_gcc, output, search_flags
from tests.support import ROUNDS, clean_variables

pytestmark = needs_gcc

NAMES, FOLDERS = "abdef", ("d0", "d1", "d2", "d3")
VERSIONED = "be"
OPENER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
static int show(struct dl_phdr_info *file, size_t size, void *data) { return puts(file->dlpi_name), 0; }
int main(int count, char **words) {
    for (int at = 1; at < count; at += 2) {
        int mode = (strchr(words[at], 'l') ? RTLD_LAZY : RTLD_NOW) | (strchr(words[at], 'g') ? RTLD_GLOBAL : 0);
        if (!dlopen(words[at + 1], mode)) return printf("error %s\n", dlerror()), 0;
    }
    return dl_iterate_phdr(show, 0);
}
"""


def opener(path, **search):
    flags = [f"-Wl,{flag}" for flag in search_flags(**search)]
    path.parent.mkdir(parents=True, exist_ok=True)
    output("gcc", "-o", path, compiled(OPENER), "-ldl", *flags)
    return path


def exports(name, age):
    """A release of a library: the later, the more it has. Also its version script, if it has one."""
    source = defining(f"{name}_old", *[f"{name}_new"] * (age > 0)) + f"int {name}_data;" * (age > 1)
    script = f"V1 {{ {name}_old; {name}_data; }};" + f"V2 {{ {name}_new; }};" * (age > 0)
    return source, script if name in VERSIONED else None


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    """A whole release of each library, to link against."""
    folder = tmp_path_factory.mktemp("newest")
    return {
        name: library(folder / f"lib{name}.so", exports(name, 2)[0], versions=exports(name, 2)[1]) for name in NAMES
    }


def random_path(rng, top, origin="$ORIGIN/../"):
    forms = [f"{top}/", origin, origin.replace("ORIGIN", "{ORIGIN}"), "", f"{top}/nowhere/../"]
    items = [
        rng.choice(forms) + folder + rng.choice(["", "", "/"]) for folder in rng.sample(FOLDERS, rng.randint(1, 4))
    ]
    return ":".join(items + [""] * (rng.random() < 0.1))


def random_search(rng, top):
    return {kind: random_path(rng, top) for kind in rng.choice([["rpath"], ["rpath"], ["runpath"], ["runpath"], []])}


def random_library(rng, path, name, newest, top):
    source, script = exports(name, rng.choice([0, 1, 2, 2, 2, 2]))
    later = NAMES[NAMES.index(name) + 1 :]
    needs = rng.sample(later, rng.randint(0, min(3, len(later))))
    needs += [rng.choice(NAMES.replace(name, ""))] * (rng.random() < 0.1)  # which may close a cycle
    used = [*dict.fromkeys(needs)] + [rng.choice(NAMES.replace(name, ""))] * (rng.random() < 0.15)
    if used and (other := rng.choice(used)):
        source += rng.choice(
            [
                calling(f"{other}_old", f"{other}_new"),
                calling(f"{other}_old", f"{other}_new") + f"extern int {other}_data; int *{name}_uses = &{other}_data;",
                f"extern int {other}_data __attribute__((weak)); int *{name}_uses = &{other}_data;",
            ]
        )
    flags = [*rng.choice([[], ["-z", "now"]]), "--hash-style=" + rng.choice(["gnu", "gnu", "sysv", "both"])]
    linked = [newest[each] for each in dict.fromkeys(needs)]
    library(path, source, linked, soname=rng.random() < 0.9, versions=script, flags=flags, **random_search(rng, top))


def random_layout(seed, top, newest):
    """Libraries in several releases and folders; a program, its variables, and what it opens."""
    rng, paths = random.Random(seed), []
    for name in NAMES:
        for folder in rng.sample(FOLDERS, rng.randint(2, 3)):
            paths.append(top / folder / f"lib{name}.so")
            if paths[-1].name in [path.name for path in paths[:-1]] and rng.random() < 0.15:
                paths[-1].parent.mkdir(exist_ok=True)
                paths[-1].symlink_to(paths[-2])
            else:
                random_library(rng, paths[-1], name, newest, top)
    variables = {"LD_LIBRARY_PATH": random_path(rng, top)} if rng.random() < 0.7 else {}
    if rng.random() < 0.2:
        variables["LD_PRELOAD"] = str(
            library(top / "pre/libe.so", exports("e", age := rng.randint(0, 2))[0], versions=exports("e", age)[1])
        )
    chosen = [rng.choice(paths[:7]) for _ in range(rng.randint(1, 3))]
    opens = [(rng.choice(["n", "n", "g", "l", "lg"]), rng.choice([str(path)] * 3 + [path.name])) for path in chosen]
    return opener(top / "bin/opener", **random_search(rng, top)), variables, opens


def ours(paths):
    return [path for path in paths if Path(path).name in [f"lib{name}.so" for name in NAMES]]


def really(program, variables, opens, cwd):
    lines = output(program, *[word for pair in opens for word in pair], env=clean_variables(**variables), cwd=cwd)
    return lines.removeprefix("error ").strip() if lines.startswith("error ") else ours(lines.splitlines())


def modelled(program, variables, opens, cwd, fs=None):
    process = Process(System(fs or LiveFileSystem(), str(program), str(cwd)), variables)
    for mode, name in opens:
        if faults := process.open(name, shared="g" in mode, binding="lazy" if "l" in mode else "now").faults:
            return faults[0].text
    return ours(file.path for file in process.files.values())


@pytest.mark.rounds
def test_the_model_agrees_with_glibc_on_random_layouts(tmp_path, newest):
    outcomes = set()
    for seed in range(12 * ROUNDS):
        top = tmp_path / str(seed)
        layout = random_layout(seed, top, newest)
        truth = really(*layout, top)
        assert modelled(*layout, top) == truth, f"seed {seed}"
        kinds = ("cannot open", "not found (required", "undefined symbol")
        outcomes.add("loads" if isinstance(truth, list) else next(kind for kind in kinds if kind in truth))
        shutil.rmtree(top)
    assert len(outcomes) == 4


def test_a_library_for_another_machine_is_passed_over(tmp_path):
    program = opener(tmp_path / "opener")
    foreign, own = library(tmp_path / "foreign/liba.so"), library(tmp_path / "own/liba.so")
    content = bytearray(foreign.read_bytes())
    content[18] ^= 1
    foreign.write_bytes(content)
    layout = program, {"LD_LIBRARY_PATH": f"{foreign.parent}:{own.parent}"}, [("n", "liba.so")], tmp_path
    assert modelled(*layout) == really(*layout) == [str(own)]
    with pytest.raises(Foreign):
        modelled(program, {"LD_LIBRARY_PATH": str(foreign.parent)}, [("n", "liba.so")], tmp_path)


def ldconfig():
    return shutil.which("ldconfig", path=f"{os.environ['PATH']}:/sbin:/usr/sbin") or pytest.skip("needs ldconfig")


@pytest.fixture
def root(tmp_path):
    """A file system with a program, glibc, and a library that only ld.so.cache and a link lead to."""
    program = opener(tmp_path / "bin/opener")
    for word in output("ldd", program).split():
        if word.startswith("/"):
            (tmp_path / word[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(word, tmp_path / word[1:])
    library(tmp_path / "opt/cuda-12/libb.so")
    (tmp_path / "opt/cuda").symlink_to("/opt/cuda-12")
    library(tmp_path / "app/liba.so", needs=[tmp_path / "opt/cuda-12/libb.so"])
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/ld.so.conf").write_text("/opt/cuda\n")
    return tmp_path


@pytest.mark.parametrize("layout", ["new", "compat"])
def test_under_a_root_the_cache_and_links_are_its_own(root, layout):
    opens = "/bin/opener", {}, [("n", "/app/liba.so")], "/", FileSystem(str(root))
    assert modelled(*opens) == "libb.so: cannot open shared object file: No such file or directory"
    output(ldconfig(), "-r", root, "-c", layout)
    assert modelled(*opens[:-1], FileSystem(str(root))) == ["/app/liba.so", "/opt/cuda/libb.so"]


def test_a_link_out_of_the_root_leads_nowhere(root, tmp_path_factory):
    outside = library(tmp_path_factory.mktemp("outside") / "libb.so")
    (root / "app/libb.so").symlink_to(outside)
    found = modelled("/bin/opener", {"LD_LIBRARY_PATH": "/app"}, [("n", "liba.so")], "/", FileSystem(str(root)))
    assert found == "libb.so: cannot open shared object file: No such file or directory"


def test_ld_so_preload_comes_first(root):
    (root / "etc/ld.so.preload").write_text("# a comment\n/opt/cuda/libb.so /not/there.so\n")
    found = modelled("/bin/opener", {}, [("n", "/app/liba.so")], "/", FileSystem(str(root)))
    assert found == ["/opt/cuda/libb.so", "/app/liba.so"]


def test_the_cache_is_read_as_ldconfig_lists_it():
    listed = {}
    for line in subprocess.run([ldconfig(), "-p"], capture_output=True, text=True).stdout.splitlines():
        if " => " in line:
            listed.setdefault(line.split()[0], set()).add(line.split(" => ")[1])
    cache = LdCache(LiveFileSystem(), "/etc/ld.so.cache")
    assert "libc.so.6" in listed
    assert {name: set(cache.paths(name)) for name in listed} == listed


@pytest.mark.parametrize("content", [b"nonsense", b"glibc-ld.so.cache1.1\xff\xff\xff\xff" + bytes(48), b"ld.so-1.7.0"])
def test_a_malformed_cache_is_unknown(tmp_path, content):
    (tmp_path / "cache").write_bytes(content)
    with pytest.raises(UnreadableElf, match="/cache"):
        LdCache(FileSystem(str(tmp_path)), "/cache")
