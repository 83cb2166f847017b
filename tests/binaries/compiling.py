"""Small real libraries, built with gcc."""

import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

needs_gcc = pytest.mark.skipif(
    sys.platform != "linux" or platform.libc_ver()[0] != "glibc" or not shutil.which("gcc"),
    reason="needs gcc, on Linux with glibc",
)


def output(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@cache
def scratch():
    """A folder that lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="envaudit-objects-")


@cache
def compiled(source):
    """An object file. Each text is compiled once."""
    path = tempfile.mkstemp(".o", dir=scratch().name)[1]
    output("gcc", "-x", "c", "-c", "-fPIC", "-O1", "-w", "-o", path, "-", input=source)
    return path


def search_flags(rpath=None, runpath=None):
    if runpath:
        return ["--enable-new-dtags", "-rpath", runpath]
    return ["--disable-new-dtags", "-rpath", rpath] if rpath else []


def library(path, source="int unused;", needs=(), *, soname=True, versions=None, flags=(), **search):
    """Link a shared library. `needs` are libraries to link against, and `versions` is a version script."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    options = [*flags, *search_flags(**search)]
    options += ["-soname", path.name if soname is True else soname] if soname else []
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(versions or "")
        script.flush()
        options += ["--version-script", script.name] if versions else []
        output("ld", "-shared", "--no-as-needed", "-o", path, compiled(source), *needs, *options)
    return path


def defining(*names):
    return "".join(f"int {name}(void) {{ return 0; }}\n" for name in names)


def calling(*names):
    calls = "".join(f"{name}();" for name in names)
    return (
        "".join(f"int {name}(void);\n" for name in names)
        + f"__attribute__((used)) static void calls(void) {{ {calls} }}\n"
    )


def fat_binary(*targets, kernel=bytes(8)):
    """One fat binary with the same kernel for each target, as bytes."""
    entries = b""
    for target in targets:
        kind, _, number = target.partition("_")
        flags = {"a": 0x100000, "f": 0x200000}.get(number[-1], 0)
        fields = 1 if kind == "compute" else 2, 64, len(kernel), int(number.rstrip("af")), flags
        entries += struct.pack("<H2xIQ12xI8xQ16x", *fields) + kernel
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def with_kernels(*binaries):
    """C for a .nv_fatbin section that holds these bytes."""
    content = ",".join(map(str, b"".join(binaries)))
    return f'__attribute__((section(".nv_fatbin"), used)) static const unsigned char kernels[] = {{{content}}};\n'
