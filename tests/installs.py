"""Real torch installs for the tests marked `real`. Each is built once and kept. As a program, it builds them all."""

import fcntl
import os
import subprocess
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHE = Path(os.environ.get("ENVAUDIT_INSTALLS") or Path(tempfile.gettempdir()) / "envaudit-installs")
REQUIREMENTS = {
    "2.14": "torchvision==0.29.1 torch==2.14.1",  # CUDA 13
    "2.13": "pillow numpy torch==2.13.0",  # the CPU build, where pip is pointed at one
    "2.7": "torchvision==0.22.1 torch==2.7.1",  # preloads its libraries
    "2.2": "requests numpy<2 torchaudio==2.2.2 torchvision==0.17.2 torch==2.2.2",  # does not
}


def pip(home, *arguments):
    done = subprocess.run([home / "bin/python", "-m", "pip", "--quiet", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def install(name):
    """A sound venv. Never change it: take a `copy`."""
    home = CACHE / f"base-{name}"
    finished = home / "built"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if finished.exists():
            return home
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        pip(home, "install", *REQUIREMENTS[name].split())
        finished.touch()
    return home


def copy(name, home):
    """A venv of hard links. Replace or delete its files, and never write into one."""
    subprocess.run(["cp", "-al", install(name), home], check=True)
    return Path(home)


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        print(*pool.map(install, REQUIREMENTS), sep="\n")
