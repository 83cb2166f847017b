"""Running the probe's script in the audited interpreter, so that a hang or a crash costs only one step."""

from __future__ import annotations

import json
import os
import queue
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from importlib import resources
from pathlib import Path
from typing import IO, NamedTuple

from envaudit.model.errors import InputError
from envaudit.model.probe import Outcome

MAX_OUTPUT = 4000
"""Characters kept of what one step prints."""
_POLL_SECONDS = 0.1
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


class Operation(NamedTuple):
    """Something for the script to try, and how long it may take."""

    name: str
    seconds: float
    package: str = "torch"
    module: str = "torch"


class Result(NamedTuple):
    """What came of a step."""

    outcome: Outcome
    text: str = ""
    output: str = ""
    capabilities: Sequence[str] = ()
    """From the `cuda` step: those of the visible GPUs."""
    stop: bool = False
    """The process can take no further step."""


class ScriptRunner:
    """The audited Python, with a scratch folder for the script and for all that it caches."""

    def __init__(self, executable: str, scratch: Path) -> None:
        self.cancelled = threading.Event()
        self._mark = secrets.token_hex(8)
        script = scratch / "envaudit_probe.py"
        script.write_bytes(resources.files(__package__).joinpath("script.py").read_bytes())
        (scratch / "cache").mkdir()
        self._command = [executable, str(script), self._mark]
        self._variables = {**os.environ, **dict.fromkeys(_CACHES.split(), str(scratch / "cache")), **_SETTINGS}

    def take(self, steps: Sequence[Operation], device: str) -> Generator[Result]:
        """The steps' results from one new process, up to the one that ends it. Closing this ends the process."""
        arguments = [f"{step.name}:{step.module}:{step.seconds}" for step in steps]
        with closing(_Child([*self._command, device, *arguments], self._variables)) as child:
            for step in steps:
                result = self._await(child, step.seconds)
                yield result
                if result.stop:
                    return

    def _await(self, child: _Child, seconds: float) -> Result:
        output, deadline = "", time.monotonic() + seconds
        while time.monotonic() < deadline and not self.cancelled.is_set():
            line = child.read_line()
            if line is None:
                return Result("crashed", _cause_of_death(child.process.returncode), output.strip(), stop=True)
            if line.startswith(self._mark):
                with suppress(ValueError):  # Another thread's output may have cut into a long line.
                    return Result(**json.loads(line.removeprefix(self._mark)), output=output.strip())
            output = (output + line)[-MAX_OUTPUT:]
        return Result("hung", f"no answer within {seconds:g} s", output.strip(), stop=True)


class _Child:
    """A process in a group of its own, so that all it starts can be ended with it."""

    def __init__(self, command: Sequence[str], variables: dict[str, str]) -> None:
        try:
            self.process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"--probe cannot run {command[0]}: {error.strerror}") from None
        self._lines: queue.Queue[bytes] = queue.Queue(maxsize=256)
        self._closed = False
        self._ended = False
        threading.Thread(target=self._pump, args=[self.process.stdout], daemon=True).start()

    def _pump(self, stream: IO[bytes]) -> None:
        with stream:
            while not self._closed and (line := stream.readline(1 << 16)):
                self._lines.put(line)

    def read_line(self) -> str | None:
        """The next line; empty while there is none yet; None once the process has ended and all is read."""
        try:
            return self._lines.get(timeout=1 if self._ended else _POLL_SECONDS).decode("utf-8", "replace")
        except queue.Empty:
            if self._ended:
                return None
            self._ended = self.process.poll() is not None
            return ""

    def close(self) -> None:
        with suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
            else:
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(self.process.pid)], capture_output=True)
        if self.process.stdin:
            self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # One that is stuck inside the driver cannot be killed.
            self.process.wait(timeout=2)
        self._closed = True
        while not self._lines.empty():
            self._lines.get()


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"the process ended with status {status}"
    with suppress(ValueError):
        return f"{signal.strsignal(-status)} ({signal.Signals(-status).name})"
    return f"the process was ended by signal {-status}"
