"""The command without a process of its own, for tests that run it many times."""

import contextlib
import io
import subprocess
import sys
from unittest import mock

from envaudit import cli


def call(*arguments, input=""):
    """As `support.run`, in the current folder and with the current variables."""
    words = ["envaudit", *map(str, arguments)]
    stdin, stdout, stderr = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in (input, "", ""))
    status = 0
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(sys, argv=words, stdin=stdin, stdout=stdout, stderr=stderr))
        stack.enter_context(mock.patch.multiple(cli, unwind_on_signals=mock.DEFAULT, gc=mock.DEFAULT))
        try:
            cli.main()
        except SystemExit as leaving:
            status = leaving.code or 0
    stdout.seek(0)
    stderr.seek(0)
    return subprocess.CompletedProcess(words, status, stdout.read(), stderr.read())
