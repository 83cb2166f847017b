"""`check --image` against one plain decompression of the layers. The goals are 1.5 times as long, and 300 MB.

    python -m benchmarks.image_speed [LAYOUT[:NAME]]
    python -m benchmarks.image_speed --many-files

With no argument it builds an image that holds a real CUDA torch, and measures it with gzip and with zstd layers. That
needs umoci, skopeo, zstd and 16 GB of disk. `--many-files` measures the memory for 2 million files. Linux only.
"""

import contextlib
import gzip
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from envaudit.machine.image.archive import Archive
from envaudit.machine.image.choose_image import choose
from envaudit.machine.image.compression import MAGIC_BYTES, compression_of
from envaudit.machine.image.manifest import read_manifests
from tests import images, real_images

TIME_GOAL, MEMORY_GOAL = 1.5, 300e6


def plain_decompression(image):
    """Seconds that the gzip or zstd program takes over the layers, writing nothing, and their bytes."""
    layout, _, name = image.partition(":")
    with contextlib.ExitStack() as resources:
        archive = Archive(layout, resources, lambda *_: None)
        layers = choose(archive, read_manifests(archive), name or None, None).layers
        programs = {each.name: compression_of(archive.region(each.name).head(MAGIC_BYTES)) for each in layers}
        size = sum(archive.region(each.name).size for each in layers)
    start = time.perf_counter()
    for blob, program in programs.items():
        with open(Path(layout, blob), "rb") as file:
            subprocess.run([program, "-dc"], stdin=file, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start, size


def temporary_bytes(pid):
    """In the files with no name that the process holds."""
    sizes = {}
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                status = descriptor.stat()
                sizes[status.st_ino] = 0 if status.st_nlink else status.st_blocks * 512
    return sum(sizes.values())


def audit(image):
    """Seconds, CPU seconds, and the peaks of memory and temporary disk."""
    command = [sys.executable, "-m", "envaudit", "check", "--image", image, "--gpu", "H100", "--driver", "580"]
    with tempfile.TemporaryFile() as report:
        start, disk = time.perf_counter(), 0
        child = subprocess.Popen([*command, "--format", "json"], stdout=report)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            disk = max(disk, temporary_bytes(child.pid))
            time.sleep(0.05)
        seconds, usage = time.perf_counter() - start, ended[2]
        report.seek(0)
        assert json.load(report)["environment"]["torch"]["version"]
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, disk


def measure(label, image, timed=True):
    """The two take turns for a minute or so. The round with the median ratio counts."""
    os.sync()
    rounds, start = [], time.monotonic()
    while not rounds or (timed and (time.monotonic() - start < 60 or len(rounds) % 2 == 0)):
        rounds.append((*plain_decompression(image), *audit(image)))
    rounds.sort(key=lambda each: each[2] / each[0])
    plain, size, seconds, cpu, memory, disk = rounds[len(rounds) // 2]
    ratios = ", ".join(f"{each[2] / each[0]:.2f}" for each in rounds)
    print(
        f"{label}: {size / 1e9:.2f} GB of layers; decompression {plain:.1f} s; envaudit {seconds:.1f} s "
        f"({seconds / plain:.2f} times, {cpu:.1f} s of CPU), {memory / 1e6:.0f} MB of memory, "
        f"{disk / 1e9:.2f} GB of temporary disk; all rounds: {ratios}"
    )
    return memory < MEMORY_GOAL and (seconds <= TIME_GOAL * plain or not timed)


def measure_real(scratch):
    builder = real_images.Builder(scratch)
    builder.add_torch("2.14")
    builder.commit("sound")
    image, zstd = f"{builder.layout}:sound", f"{scratch}/zstd:sound"
    real_images.call("skopeo", "copy", "--dest-compress-format=zstd", f"oci:{image}", f"oci:{zstd}")
    return all([measure("gzip", image), measure("zstd", zstd)])


def measure_many_files(scratch):
    """Just under the limit, in 20 layers: 16 files a folder, with names of 20 bytes."""
    layout = images.Layout()
    layers = [images.tar(images.python() | images.torch())]
    layout.image(*layers)
    descriptors = layout.layers
    for layer in range(20):
        names = (f"data/{layer}/{number // 1600}/{number // 16}/{number:016}.txt" for number in range(99_990))
        packed = gzip.compress(b"".join(tarfile.TarInfo(name).tobuf() for name in names), 1)
        descriptors.append(layout.blob(packed, "oci.image.layer.v1.tar+gzip"))
    manifest = layout.blob({"config": layout.config, "layers": descriptors}, "oci.image.manifest.v1+json")
    return measure("2 million files", str(layout.list(manifest).folder(scratch)), timed=False)


def main(argument=None):
    with tempfile.TemporaryDirectory() as scratch:
        if argument == "--many-files":
            return measure_many_files(Path(scratch))
        return measure(argument, argument) if argument else measure_real(Path(scratch))


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
