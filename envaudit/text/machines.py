"""Operating systems, processors and compilers as tools name them, and a second machine in one text."""

import re
from collections.abc import Sequence

from envaudit.model.versions import numbers
from envaudit.text.interface import Notes
from envaudit.text.merge import same_model

APART = "check each machine's text on its own"
_SYSTEMS = (
    ("wsl", r"-microsoft|wsl"),
    ("windows", r"windows|\bwin(?:32|-64|_amd64)|msc v\."),
    ("macos", r"mac ?os|darwin|\bosx"),
    ("linux", r"linux|ubuntu|debian|centos|red hat|fedora|suse|_os\b"),
)
_MACHINES = (("aarch64", r"aarch64|arm64"), ("x86_64", r"x86[_-]64|amd64|(?:linux|win|osx)-64"), ("ppc64le", "ppc64le"))


def system_in(text: str) -> str | None:
    return next((name for name, pattern in _SYSTEMS if re.search(pattern, text, re.IGNORECASE)), None)


def machine_in(text: str) -> str | None:
    return next((name for name, pattern in _MACHINES if re.search(pattern, text, re.IGNORECASE)), None)


def other_machines(found: Sequence[Notes], judged: Notes, name: str) -> dict[str, str]:
    """The places that show another driver than the one that is judged, or in the same kind of listing another GPU."""
    unread: dict[str, str] = {}
    driver = str(judged.facts.get("driver.version", ""))
    models = set(judged.gpus or ())
    for notes in found:
        other = str(notes.facts.get("driver.version", ""))
        gpus = set(notes.gpus or ()) if notes.kind == judged.kind and models else ()
        strangers = sorted(gpu.name for gpu in gpus if gpu.name and not any(same_model(gpu, each) for each in models))
        if driver and other and numbers(other)[:2] != numbers(driver)[:2]:
            why = f"it shows driver {other}, and {driver} was judged"
            unread[f"{name}:{notes.lines.get('driver', 1)}"] = f"{why}; {APART}"
        elif strangers:
            unread[f"{name}:{notes.lines.get('gpus', 1)}"] = f"it shows another GPU, {strangers[0]}; {APART}"
    return unread


def gcc_in(text: str) -> str | None:
    """From `gcc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0`, with or without its first word."""
    match = re.search(r"(?:^|\) )(\d+\.\d+(?:\.\d+)?)(?![\d.])", text)
    return match[1] if match and "clang" not in text.lower() else None
