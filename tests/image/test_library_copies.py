"""A library's copy lacks its kernels, and no reader can tell."""

import random
import struct

import pytest

from envaudit.elf.fatbin import fat_binaries
from envaudit.elf.headers import Elf
from envaudit.machine.image import contents, layers, open_image
from envaudit.machine.image.gpu_code import without_gpu_code
from envaudit.machine.image.streams import Stream
from envaudit.model.errors import InputError
from tests.binaries.compiling import fat_binary, library, needs_gcc
from tests.images import COMPRESSORS, oci

KERNEL = bytes(random.Random(0).choices(range(1, 256), k=100_000))
TARGETS = ["sm_80", "sm_90a", "compute_120"]
SOUND = fat_binary(*TARGETS, kernel=KERNEL)


def copy(data, chunk=1 << 20, after=b"the next file"):
    layer = data + after
    stream = Stream(layer[at : at + chunk] for at in range(0, len(layer), chunk))
    parts = [bytes(part) for part in without_gpu_code(stream, len(data))]
    assert stream.read(len(after)) == after
    return b"".join(parts)


@pytest.mark.parametrize("chunk", [1 << 20, 4099, 30])
def test_kernels_become_zeros_and_the_rest_stays(chunk):
    data = b"code" + SOUND + fat_binary("sm_70", kernel=b"small one") + b"constants"
    assert copy(data, chunk) == data.replace(KERNEL, bytes(len(KERNEL)))


def test_one_fat_binary_leads_to_those_after_it():
    assert KERNEL not in copy(b"\1" * 200_000 + (SOUND + bytes(24)) * 30)[-20 * len(SOUND) :]


def changed(at, layout, value, data=SOUND):
    return data[:at] + struct.pack(layout, value) + data[at + struct.calcsize(layout) :]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"\x48\xb8" + SOUND[:8] + KERNEL, id="the signature in machine code"),
        pytest.param(SOUND[:8], id="the signature ends the file"),
        pytest.param(SOUND[:-1], id="it runs into the next file"),
        pytest.param(changed(8, "<Q", 100), id="an entry longer than its fat binary"),
        pytest.param(changed(20, "<I", 0), id="an entry without a header"),
        pytest.param(changed(16, "<H", 8, fat_binary("sm_80", kernel=KERNEL)), id="an entry of another kind"),
    ],
)
def test_what_is_no_sound_fat_binary_is_copied_whole(data):
    assert copy(data) == data


def test_a_layer_that_ends_inside_a_kernel_is_truncated():
    for size in (10, 30, 1000):
        with pytest.raises(InputError, match="truncated"):
            list(without_gpu_code(Stream([SOUND[:size]]), len(SOUND)))


@needs_gcc
@pytest.mark.parametrize("compress", ["gzip", "zstd"])
def test_an_images_library_is_read_in_one_pass_and_whole_on_demand(tmp_path, monkeypatch, compress):
    count = contents.SMALL // len(SOUND) + 1
    (tmp_path / "kernels").write_bytes(SOUND * count)
    source = f'__asm__(".section .nv_fatbin,\\"a\\"\\n.incbin \\"{tmp_path}/kernels\\"\\n.text");'
    data = library(tmp_path / "libk.so", source).read_bytes()
    image = oci({"libk.so": data}, compress=COMPRESSORS[compress]).folder(tmp_path / "image")
    with open_image(image) as (fs, _):
        with monkeypatch.context() as patch:
            patch.delattr(layers, "decompress")
            elf = Elf.open(fs, "/libk.so")
        assert (elf.soname, list(fat_binaries(elf))) == ("libk.so", [TARGETS] * count)
        assert elf.data[:].count(KERNEL) < count
        with fs.open("/libk.so") as file:
            assert file.read() == data
