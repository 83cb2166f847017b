"""Layers become the file system that a container would see."""

import bz2
import gzip
import lzma
import mmap
import os
import random
import shutil
import struct
import subprocess
import tarfile
import tempfile

import pytest
import zstandard

from envaudit.machine.image import contents, open_image
from tests.images import COMPRESSORS, FIFO, FOLDER, docker_save, hard_link, link, oci, tar

LIBRARY = b"\x7fELF" + random.Random(0).randbytes(contents.SMALL + 12345)
needs_gnu_tar = pytest.mark.skipif(not shutil.which("tar") or os.uname().sysname != "Linux", reason="needs GNU tar")


def everything(fs, folder=""):
    """Each file's bytes and each link's target."""
    found = {}
    for name in fs.listdir(folder or "/"):
        path = f"{folder}/{name}"
        if (target := fs.readlink(path)) is not None:
            found[path] = f"-> {target}"
        elif fs.is_dir(path):
            found |= everything(fs, path)
        else:
            with fs.open(path) as file:
                found[path] = file.read()
    return found


def read(path):
    with open_image(path) as (fs, _):
        return everything(fs)


@pytest.fixture(params=COMPRESSORS)
def merged(request, tmp_path):
    return lambda *layers: read(oci(*layers, compress=COMPRESSORS[request.param]).archive(tmp_path / "image.tar"))


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        pytest.param({"a": "1", "b": "1"}, {"./a": "2"}, {"/a": b"2", "/b": b"1"}, id="replaced"),
        pytest.param({"a": "1", "ab": "1"}, {".wh.a": ""}, {"/ab": b"1"}, id="whiteout"),
        pytest.param({"d/e/a": "1", "b": ""}, {".wh.d": ""}, {"/b": b""}, id="whiteout of a folder"),
        pytest.param({"d/a": "1"}, {"l": link("d"), ".wh.l": ""}, {"/d/a": b"1", "/l": "-> d"}, id="own layer stays"),
        pytest.param({"d/a": "1"}, {".wh.d": "", "d/b": "2"}, {"/d/b": b"2"}, id="deleted and made again"),
        pytest.param({"d/a": "1"}, {"d/b": "2", ".wh.d": ""}, {"/d/b": b"2"}, id="late whiteout"),
        pytest.param({"d/a": "1", "d/e/a": "1"}, {"d/.wh..wh..opq": "", "d/b": "2"}, {"/d/b": b"2"}, id="opaque"),
        pytest.param({"d/e/a": "1"}, {"d/e/b": "2", "d/.wh..wh..opq": ""}, {"/d/e/b": b"2"}, id="late opaque"),
        pytest.param({"d/a": "1"}, {"d": FOLDER}, {"/d/a": b"1"}, id="folders merge"),
        pytest.param({"d/a": "1"}, {"d": "2"}, {"/d": b"2"}, id="file over folder"),
        pytest.param({"d": "1"}, {"d/": FOLDER, "d/a": "2"}, {"/d/a": b"2"}, id="folder over file"),
        pytest.param(
            {"e/a": "1", "d": link("e")},
            {"d": FOLDER, "d/b": "2"},
            {"/e/a": b"1", "/d/b": b"2"},
            id="folder over link",
        ),
        pytest.param(
            {"lib": link("usr/lib")}, {"lib/a": "2"}, {"/lib": "-> usr/lib", "/usr/lib/a": b"2"}, id="via link"
        ),
        pytest.param({"a": "1", "b": hard_link("./a")}, {"a": "2"}, {"/a": b"2", "/b": b"1"}, id="hard link keeps"),
        pytest.param({"a": "1"}, {"b": hard_link("a"), ".wh.a": ""}, {"/b": b"1"}, id="hard link across layers"),
        pytest.param({"a": link("x")}, {"b": hard_link("a")}, {"/a": "-> x", "/b": "-> x"}, id="hard link to link"),
        pytest.param({}, [("a", "1"), ("a", "2")], {"/a": b"2"}, id="twice in one layer"),
    ],
)
def test_upper_layer(merged, lower, upper, expected):
    assert merged(lower, upper) == expected


def test_paths_and_links_stay_inside(merged, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    layer = {"../../up": "1", "out": link(str(outside)), "out/in": "2", "top": link("../../.."), "top/high": "3"}
    files = {name: data for name, data in merged(layer).items() if isinstance(data, bytes)}
    assert files == {"/up": b"1", f"{outside}/in": b"2", "/high": b"3"}
    assert not list(outside.iterdir())


def test_a_link_does_not_reach_this_machines_files(tmp_path):
    (tmp_path / "note").write_text("outside")
    image = oci({"note": link(str(tmp_path / "note")), "pipe": FIFO, "loop": link("loop")}).archive(tmp_path / "i.tar")
    with open_image(image) as (fs, _):
        for path in ("/note", "/pipe", "/loop"):
            with pytest.raises(OSError, match=r"No such file|Not a regular|Too many levels"):
                fs.open(path)


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_and_foreign_names(merged, format):
    name = "/".join(["目录" * 20] * 5) + "/caf\udce9"
    layer = tar({name: "1", "l": link(name), "h": hard_link(name)}, format)
    assert merged(layer) == {f"/{name}": b"1", "/l": f"-> {name}", "/h": b"1"}


def test_ustar_prefix(merged):
    name = "d" * 120 + "/" + "f" * 90
    assert merged(tar({name: "1"}, tarfile.USTAR_FORMAT)) == {f"/{name}": b"1"}


def test_layers_without_padding_or_content(merged):
    assert merged(tar({"a": "1"})[:513], b"") == {"/a": b"1"}


@needs_gnu_tar
@pytest.mark.parametrize(
    "flags", ["--format=gnu", *(f"--format=pax --sparse-version={v}" for v in ("0.0", "0.1", "1.0"))]
)
def test_sparse_files(merged, tmp_path, flags):
    with open(tmp_path / "holes", "wb") as file:
        for number in range(60):
            file.seek(number * 32768 + 100)
            file.write(b"run %d" % number)
        file.truncate(3 << 20)
    (tmp_path / "next").write_text("1")
    layer = subprocess.check_output(["tar", "-cS", *flags.split(), "holes", "next"], cwd=tmp_path)
    assert len(layer) < 1 << 20
    assert merged(layer) == {"/holes": (tmp_path / "holes").read_bytes(), "/next": b"1"}


def in_pieces(compress):
    return lambda data: b"".join(compress(data[start : start + 70001]) for start in range(0, len(data), 70001))


def with_skippable_frames(data):
    skippable = struct.pack("<II", 0x184D2A53, 4) + b"toc!"
    return skippable + in_pieces(lambda piece: zstandard.compress(piece) + skippable)(data)


@pytest.mark.parametrize(
    "compress",
    [
        pytest.param(in_pieces(gzip.compress), id="gzip members"),
        pytest.param(lambda data: gzip.compress(data) + bytes(100), id="gzip with padding"),
        pytest.param(with_skippable_frames, id="zstd frames"),
        pytest.param(bz2.compress, id="bzip2"),
        pytest.param(lzma.compress, id="xz"),
    ],
)
def test_compression_is_told_by_content(tmp_path, compress):
    files = {"a": LIBRARY[:300_000], "zeros": bytes(3 << 20), "b": b"end"}
    assert read(oci(files, compress=compress).folder(tmp_path)) == {f"/{name}": data for name, data in files.items()}


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
def test_docker_save(tmp_path, compress):
    (tmp_path / "app").write_bytes(compress(tar(docker_save({"a": "1"}, {"a": "2", "b": "2"}, {"a": "1"}))))
    assert read(tmp_path / "app") == {"/a": b"1", "/b": b"2"}


def test_files_that_were_not_kept_can_still_be_read(merged):
    weights = LIBRARY[4:]
    assert merged({"a.pyc": "1", "weights": weights, "z": "2"}) == {"/a.pyc": b"1", "/weights": weights, "/z": b"2"}


@pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)
@pytest.mark.parametrize("own_files", [0, 8])
def test_each_open_file_has_its_own_descriptor(tmp_path, monkeypatch, compress, own_files):
    monkeypatch.setattr(contents, "_MAX_OWN_FILES", own_files)
    image = oci({"a": "1", "lib.so": LIBRARY, "same.so": hard_link("lib.so")}, compress=compress).folder(tmp_path)
    with open_image(image) as (fs, _), fs.open("/lib.so") as first, fs.open("/same.so") as second:
        assert first.read(10) == second.read(10) == LIBRARY[:10]
        assert mmap.mmap(first.fileno(), 0, access=mmap.ACCESS_READ)[:] == LIBRARY
        assert fs.stat("/lib.so") == fs.stat("/same.so") != fs.stat("/a")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_temporary_files_have_no_names_and_are_closed(tmp_path, monkeypatch):
    image = oci({"a": "1", "lib.so": LIBRARY}).archive(tmp_path / "image.tar")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    before = len(os.listdir("/proc/self/fd"))
    with open_image(image):
        assert len(os.listdir("/proc/self/fd")) > before
        assert not os.listdir(tmp_path / "scratch")
    assert len(os.listdir("/proc/self/fd")) == before


def test_progress_reaches_the_total(tmp_path):
    layout, seen = oci({"a": LIBRARY}, {"b": "1"}), []
    with open_image(layout.folder(tmp_path), progress=lambda *counts: seen.append(counts)):
        total = sum(layer["size"] for layer in layout.layers)
    assert seen == sorted(seen)
    assert seen[0][0] < total
    assert seen[-1] == (total, total)
