"""The fixtures, and short ways to read a text."""

from dataclasses import replace
from textwrap import dedent

from envaudit.text import read_text
from tests.support import FIXTURES

FOLDER = FIXTURES / "pasted"
NAMES = sorted(path.name for path in FOLDER.iterdir())


def text_of(name):
    return (FOLDER / name).read_text(encoding="utf-8")


def sample(name, **options):
    return read_text(text_of(name), name, **options)


def read(text, name="input", **options):
    return read_text(dedent(text).lstrip("\n"), name, **options)


def facts(environment):
    """Without what depends on line numbers."""
    return replace(environment, locations={}, unknown=dict.fromkeys(environment.unknown, ""))


def copies(environment, name):
    listed = (each for each in environment.distributions if each.name == name)
    return [(each.version, each.installer, each.cuda, each.shadowed) for each in listed]
