"""Whatever is wrong with a file, the collector ends with a snapshot that the rules can judge."""

import os
import random

import pytest

from envaudit.model.errors import InputError
from tests.collector.test_ptxas import ANY_CUDA, SPLIT, install, toolkit
from tests.collector.tree import SITE, judge


def spoil(path, chance):
    data = path.read_bytes()
    path.unlink()
    cut = chance.randrange(len(data) + 1)
    ways = [
        lambda: None,
        path.mkdir,
        lambda: os.mkfifo(path),
        lambda: path.symlink_to(path.name),
        lambda: path.write_bytes(data[:cut]),
        lambda: path.write_bytes(data[:cut] + chance.randbytes(20) + data[cut:]),
        lambda: path.write_bytes(data[:cut] + b"9" * 5000 + data[cut:]),
        lambda: path.write_bytes(data.replace(b",", b",\0,").replace(b"/", b"/../")),
    ]
    chance.choice(ways)()


@pytest.mark.parametrize("seed", range(20))
def test_spoilt_files(venv, seed):
    install(venv, "12.8", "13.1", ANY_CUDA + SPLIT)
    toolkit(venv, "13.0")
    venv.install("torch", "2.1.0", {"torch/old.py": "x"}, requires=["typing-extensions>=4.10.0"])
    for major in (12, 13):
        venv.install(f"nvidia-nccl-cu{major}", "2.21.5", {"nvidia/nccl/lib/libnccl.so.2": str(major)})
    venv.write(f"{SITE}/more.pth", "/usr/local\nimport __editable___finder\n")
    venv.conda("/venv", "mkl", "2024.0.0")
    chance = random.Random(seed)
    files = sorted(path for path in venv.root.rglob("*") if not path.is_symlink() and path.is_file())
    for path in chance.sample(files, 12):
        spoil(path, chance)
    try:
        snapshot = venv.collect()
    except InputError:
        assert not venv.at("/venv/pyvenv.cfg").is_file()
    else:
        assert snapshot.python.executable.startswith("/venv/bin/python")
        assert judge(snapshot).environment.python == snapshot.python
