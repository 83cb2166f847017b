"""The variables of the probe's processes, which send all that packages would write to a scratch folder."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

# Wherever torch, its compilers and its extensions would keep something between runs.
_CACHES = """
    TMPDIR TEMP TMP XDG_CACHE_HOME CUDA_CACHE_PATH PYTORCH_KERNEL_CACHE_PATH TORCH_HOME TORCH_EXTENSIONS_DIR
    TORCHINDUCTOR_CACHE_DIR TORCH_COMPILE_DEBUG_DIR TRITON_CACHE_DIR TRITON_HOME NUMBA_CACHE_DIR MPLCONFIGDIR
"""
_SETTINGS = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
_OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "1"}
_WRITTEN_TO = r"XDG_\w+_HOME|(HF|KERAS)_HOME|\w+_(CACHE|CACHE_DIR|CACHE_ROOT|CONFIG_DIR)|WANDB_\w*DIR"
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH")
_BACKEND_CHOICES = (".keras/keras.json", ".dgl/config.json")
"""Without these files, their packages import another framework than the job's."""


def for_torch(scratch: Path) -> dict[str, str]:
    return {**os.environ, **dict.fromkeys(_CACHES.split(), str(scratch / "cache")), **_SETTINGS}


def for_job_imports(scratch: Path) -> dict[str, str]:
    variables = for_torch(scratch)
    for name, value in os.environ.items():
        if name in _SEARCH_PATHS and value:  # the process leaves this working folder
            variables[name] = os.pathsep.join(map(absolute, value.split(os.pathsep)))
        elif re.fullmatch(_WRITTEN_TO, name) and name not in _CACHES.split():
            del variables[name]
    return {**variables, **_OFFLINE}


def furnish_home(home: Path) -> None:
    """Many packages write settings as they are imported, so the job's imports get a home folder of their own."""
    real_home = Path(os.path.expanduser("~"))
    for name in _BACKEND_CHOICES:
        moved = os.environ.get("KERAS_HOME") if name.startswith(".keras") else None
        source = Path(moved, Path(name).name) if moved else real_home / name
        if os.path.isfile(source):
            with suppress(OSError):
                (home / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(source, home / name)


def absolute(folder: str) -> str:
    """The loader's own `$ORIGIN` stays, and so does a path where the working folder is gone."""
    with suppress(OSError):
        return folder if folder.startswith("$") else os.path.abspath(folder)
    return folder
