"""Made-up environments, to try envaudit where there is no GPU."""

import json

from envaudit.knowledge.data import data_folder
from envaudit.model.documents import read_environment
from envaudit.model.errors import InputError
from envaudit.model.snapshot import Environment


def example_names() -> list[str]:
    return sorted(file.name.removesuffix(".json") for file in (data_folder() / "examples").iterdir())


def read_example(name: str) -> Environment:
    if name not in example_names():
        raise InputError(f"no example {name!r}: choose from {', '.join(example_names())}")
    return read_environment(json.loads((data_folder() / "examples" / f"{name}.json").read_bytes()))
