"""Snapshots and reports, which come back exactly as they were stored."""

import json
import re
from typing import NamedTuple

from envaudit.model.documents import read_environment
from envaudit.model.errors import InputError
from envaudit.model.snapshot import Environment


class Input(NamedTuple):
    """One `--from`."""

    name: str
    text: str
    on_disk: bool = False
    """Whether `name` is a file, so that those it includes can be read."""


def read_stored(text: str, name: str) -> Environment | None:
    """The environment, if the text is a snapshot or a report, perhaps inside a fence or a quotation."""
    if not re.search(r'"schema_version"\s*:', text):
        return None
    if not text.lstrip().startswith("{"):
        from envaudit.text.paste import unquoted_lines

        text = "\n".join(unquoted_lines(text))
    start = re.search(r'^[ \t]*(?=\{\s*")', text, re.MULTILINE)
    if not start:
        return None
    try:
        stored, end = json.JSONDecoder().raw_decode(text, start.end())
        if text[end:].lstrip().startswith("{"):
            raise InputError("it holds more than one JSON document; give each its own --from, or use envaudit fleet")
        return read_environment(stored)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}:{error.lineno}: this snapshot is cut short or is not JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{name}: this JSON is nested too deeply, or has a number too long to read") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
