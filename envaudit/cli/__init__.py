"""The `envaudit` command: arguments in, a report on standard output, and an exit status."""

from __future__ import annotations

import contextlib
import gc
import os
import sys

from envaudit.cli.process import guard_streams, unwind_on_signals

TROUBLE = 2


def run() -> None:
    """`main`, and then an exit that does not take Python's objects apart one by one, which takes 10 ms."""
    try:
        main()
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(leaving.code)
        raise


def main() -> None:
    """Exits with 1 only for a finding, so that CI can tell a finding from a crash."""
    unwind_on_signals()  # before the imports, which are much of a run
    guard_streams()
    gc.set_threshold(50_000)  # most objects live to the end, and looking for cycles among them is wasted time
    try:
        _dispatch(sys.argv[1] if sys.argv[1:] else None)
    except Exception as fault:
        try:
            _tell(fault)
        finally:
            sys.exit(TROUBLE)


def _dispatch(first: str | None) -> None:
    if first == "check" and sys.platform != "win32":  # there typer also does the shell's work on the words
        from envaudit.cli.check import command
        from envaudit.cli.plain_arguments import read_plainly

        if arguments := read_plainly(command, sys.argv[2:]):
            return command(**arguments)
    from envaudit.cli.app import COMMANDS, build_app

    build_app(first if first in COMMANDS else None)(prog_name="envaudit")
    return None


def _tell(fault: Exception) -> None:
    from envaudit.model.errors import InputError
    from envaudit.model.secrets import without_secrets
    from envaudit.report.plain import printable

    if os.environ.get("ENVAUDIT_DEBUG") and not isinstance(fault, InputError):
        sys.excepthook(type(fault), fault, fault.__traceback__)
    if isinstance(fault, InputError):
        message = str(fault)
    elif isinstance(fault, OSError) and fault.strerror:
        message = fault.strerror + (f": {fault.filename}" if fault.filename else "")
    elif isinstance(fault, MemoryError):
        message = "out of memory"
    else:
        told = without_secrets(f"{type(fault).__name__}: {fault}")
        message = f"a fault in envaudit itself ({told}). ENVAUDIT_DEBUG=1 shows where."
    print(f"envaudit: {printable(message)}", file=sys.stderr)
