"""The `envaudit` command: arguments in, a report on standard output, and an exit status."""

import os
import sys
from collections.abc import Sequence

from envaudit.cli.process import guard_streams, unwind_on_signals
from envaudit.model.errors import InputError
from envaudit.model.secrets import without_secrets

TROUBLE = 2


def run() -> None:
    """The program: `main`, in a process of its own."""
    unwind_on_signals()
    guard_streams()
    main()


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends in `SystemExit`. Its status is 1 only for a finding, so that CI can tell a finding from a crash."""
    try:
        # Imported here, so that a signal or a fault during the imports is handled like any other.
        from envaudit.cli.app import COMMANDS, build_app

        first = next(iter(sys.argv[1:] if arguments is None else arguments), None)
        build_app(first if first in COMMANDS else None)(arguments, prog_name="envaudit")
    except Exception as fault:
        try:
            _tell(fault)
        finally:
            sys.exit(TROUBLE)


def _tell(fault: Exception) -> None:
    from envaudit.report.plain import printable  # as above: it brings in the whole model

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
