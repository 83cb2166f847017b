"""The ELF and fat-binary readers, against readelf and cuobjdump, and on damaged files."""

import random
import re
import shutil
import struct
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from envaudit.elf.constants import constants_in, returned_words
from envaudit.elf.fatbin import fat_binaries
from envaudit.elf.headers import AARCH64, Elf, UnreadableElf
from envaudit.elf.symbols import Symbols, gnu_hash, local_function
from envaudit.files import LiveFileSystem
from tests import installs
from tests.binaries.compiling import calling, defining, fat_binary, library, needs_gcc, output, with_kernels

pytestmark = needs_gcc


def read(path):
    return Elf.open(LiveFileSystem(), str(path))


def assert_agrees_with_readelf(path):
    elf = read(path)
    symbols, dynamic = Symbols(elf), output("readelf", "-dW", path)

    def listed(tag):
        return re.findall(rf"\({tag}\).*?\[(.*)\]", dynamic)

    assert elf.needed == listed("NEEDED")
    assert [elf.soname, elf.runpath] == [(*listed(tag), None)[0] for tag in ("SONAME", "RUNPATH")]
    assert elf.rpath == (None if elf.runpath else (*listed("RPATH"), None)[0])
    row = r"(?m)^ *\d+: \w+ +\w+ \w+ +(GLOBAL|WEAK|UNIQUE) +\w+ +(?:\[.*\] +)?(\w+) ([^@\s]+)(?:@@?(\S+))?"
    rows = re.findall(row, output("readelf", "--dyn-syms", "-W", path))
    imports = {(name, version) for binding, at, name, version in rows if (binding, at) == ("GLOBAL", "UND")}
    versions = [None, *symbols.needed_versions.values()]
    assert {
        (name.decode(), each.name if each else "") for each in versions for name in symbols.imports(each)
    } == imports
    defined = {}
    for _, at, name, version in rows:
        if at not in ("UND", "ABS"):
            defined.setdefault(version or None, set()).add(name.encode())
    absent = {name.encode() for name, _ in imports}.difference(*defined.values())
    for version, names in defined.items():
        assert symbols.defining([(name, gnu_hash(name)) for name in names | absent], version) == names


@pytest.mark.parametrize("style", ["gnu", "sysv", "both"])
@pytest.mark.parametrize("search", ["rpath", "runpath"])
def test_built_libraries_read_as_readelf_has_them(tmp_path, style, search):
    base = library(tmp_path / "libbase.so.1", defining("one", "two", "plain"), versions="A { one; }; B { two; } A;")
    source = defining("own", "x" * 2000) + calling("one", "two", "plain", "elsewhere")
    top = library(tmp_path / "top.so", source, [base], flags=[f"--hash-style={style}"], **{search: "$ORIGIN:/opt"})
    for path in (base, top, library(tmp_path / "empty.so", calling("nothing"), flags=[f"--hash-style={style}"])):
        assert_agrees_with_readelf(path)


def test_system_libraries_read_as_readelf_has_them():
    paths = [word for word in output("ldd", sys.executable).split() if word.startswith("/")]
    assert paths
    for path in paths:
        assert_agrees_with_readelf(path)


@pytest.mark.real
@pytest.mark.parametrize("base", ["2.2", "2.14"])
def test_torchs_libraries_read_as_readelf_has_them(base):
    site = next(installs.install(base).glob("lib/*/site-packages"))
    paths = [*site.glob("torch/lib/*.so*"), *site.glob("nvidia/*/lib/lib*.so.*")]
    assert len(paths) > 30
    for path in paths:
        assert_agrees_with_readelf(path)


def test_gnu_hash_is_the_loaders():
    assert [gnu_hash(name) for name in (b"", b"printf", b"exit")] == [0x1505, 0x156B2BB8, 0x7C967E3F]


def test_fat_binaries_are_found_across_padding(tmp_path):
    first, second = ["sm_80", "sm_90a", "compute_90"], ["sm_100f"]
    path = library(tmp_path / "k.so", with_kernels(fat_binary(*first), bytes(24), fat_binary(*second), bytes(40)))
    assert list(fat_binaries(read(path))) == [first, second]
    assert list(fat_binaries(read(library(tmp_path / "none.so")))) == []


def cuobjdump_targets(program, path):
    dump = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", output(program, path))
    return Counter(f"{'sm' if kind == 'elf' else 'compute'}_{number}" for kind, number in dump)


@pytest.mark.system
@pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cuobjdump")), reason="needs nvcc and cuobjdump")
def test_nvccs_output_reads_as_cuobjdump_has_it(tmp_path):
    known = re.findall(r"sm_(\d+)", output("nvcc", "--list-gpu-code"))
    targets = [known[0], known[-1], *["90a"] * ("90" in known), *["100f"] * ("103" in known)]
    codes = [f"-gencode=arch=compute_{each},code=[sm_{each},compute_{each}]" for each in targets]
    (tmp_path / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    output("nvcc", "-shared", "-Xcompiler", "-fPIC", "-cudart", "none", *codes, "k.cu", "-o", "k.so", cwd=tmp_path)
    found = Counter(target for each in fat_binaries(read(tmp_path / "k.so")) for target in each)
    assert found == cuobjdump_targets("cuobjdump", tmp_path / "k.so")
    assert len(found) == 2 * len(targets)


@pytest.mark.real
@pytest.mark.parametrize("base", ["2.2", "2.14"])
def test_torchs_kernels_read_as_cuobjdump_has_them(base):
    site = next(installs.install(base).glob("lib/*/site-packages"))
    program = next(site.glob("triton/**/cuobjdump"), "cuobjdump")  # A much later one refuses old files.
    for pattern in ("torch/lib/libtorch_cuda.so", "torchvision/_C*.so", "nvidia/cudnn/lib/libcudnn_ops*"):
        path = min(site.glob(pattern))
        found = Counter(target for each in fat_binaries(read(path)) for target in each)
        assert found and found == cuobjdump_targets(program, path)


def test_constants_are_read_from_a_function_and_from_what_it_calls(tmp_path):
    source = """__attribute__((noinline)) static int inner(int *out) { *out = 12040; return 0; }
        int direct(void) { return 91002; }
        int indirect(int *out) { return inner(out) + inner(out + 1); }"""
    symbols = Symbols(read(library(tmp_path / "v.so", source)))
    assert 91002 in constants_in(symbols, "direct")
    assert 12040 in constants_in(symbols, "indirect", callees=True) - constants_in(symbols, "indirect")
    assert constants_in(symbols, "absent") == set()


def test_constants_are_read_from_arm_code(tmp_path):
    code = struct.pack("<3I", 0xD28C30A0, 0xF2A00020, 0xD65F03C0)  # mov x0, #24965; movk x0, #1, lsl #16; ret
    source = f'__attribute__((section(".code"))) const unsigned char version[] = {{{",".join(map(str, code))}}};'
    content = bytearray(library(tmp_path / "v.so", source).read_bytes())
    content[18] = AARCH64
    assert constants_in(Symbols(Elf(bytes(content), "v.so")), "version") == {90501}


def read_everything(content):
    elf = Elf(content, "damaged.so")
    symbols = Symbols(elf)
    readings = [
        lambda: (elf.needed, elf.soname, elf.rpath, elf.runpath, elf.interpreter, elf.binds_now),
        lambda: [symbols.imports(each, (b"_Z",)) for each in (None, *symbols.needed_versions.values())],
        lambda: [symbols.defining([(b"own", gnu_hash(b"own"))], each) for each in (None, "A")],
        lambda: symbols.in_binding_order(range(9), lazy=False),
        lambda: constants_in(symbols, "own", callees=True),
        lambda: returned_words(elf, local_function(elf, b"calls") or 0, 3),
        lambda: list(fat_binaries(elf)),
    ]
    failed = 0
    for reading in readings:
        try:
            reading()
        except UnreadableElf:
            failed += 1
    return failed


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_damaged_file_is_unreadable_or_read_and_nothing_else(tmp_path, style):
    base = library(tmp_path / "libbase.so", defining("one"), versions="B { one; };")
    source = defining("own") + calling("one", "two") + with_kernels(fat_binary("sm_80", "sm_90"))
    flags = [f"--hash-style={style}", "-z", "noseparate-code", "-z", "max-page-size=16", "-z", "norelro"]
    whole = Path(
        library(tmp_path / "a.so", source, [base], versions="A { own; };", flags=flags, rpath="/x")
    ).read_bytes()
    assert read_everything(whole) == 0
    rng, noticed = random.Random(style), 0
    for _ in range(3000):
        content = bytearray(whole[: rng.randrange(len(whole))] if rng.random() < 0.05 else whole)
        for _ in range(rng.randint(1, 6)):
            at, junk = (
                rng.randrange(len(content) + 1),
                rng.choice([b"\xff", b"\0", rng.randbytes(1)]) * rng.choice([1, 4, 8]),
            )
            content[at : at + len(junk)] = junk
        noticed += 1
        with suppress(UnreadableElf):
            noticed -= not read_everything(bytes(content))
    assert 300 < noticed < 3000
