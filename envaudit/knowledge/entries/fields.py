"""Typed access to an entry's JSON. Whatever is wrong is reported with its file and field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from envaudit.model.errors import InputError

Word = TypeVar("Word", bound=str)
Value = TypeVar("Value")


class Fields:
    """One JSON object of an entry. A missing field and `null` are the same."""

    def __init__(self, value: object, file: str, lang: str, path: str = "") -> None:
        self.file, self.lang, self.path = file, lang, path
        if not isinstance(value, dict):
            raise InputError(f"{file}: {path.rstrip('.') or 'an entry'} must be an object, not {repr(value)[:60]}")
        self.values: dict[str, Any] = value

    def fault(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.file}: {self.path}{key} {problem}")

    def wrong(self, key: str, wanted: str, value: object) -> InputError:
        return self.fault(key, f"must be {wanted}, not {repr(value)[:60]}")

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def _typed(self, key: str, empty: Value, wanted: str) -> Value:
        value = self.values.get(key)
        if value is not None and not isinstance(value, type(empty)):
            raise self.wrong(key, wanted, value)
        return value or empty

    def text(self, key: str) -> str:
        return self._typed(key, "", "text").strip()

    def required(self, key: str) -> str:
        if value := self.text(key):
            return value
        raise self.fault(key, "is missing")

    def translated(self, key: str) -> str:
        """`KEY_zh` in Chinese, where the entry has it."""
        return (self.lang == "zh" and self.text(f"{key}_zh")) or self.text(key) or self.text(f"{key}_zh")

    def choice(self, key: str, choices: Sequence[Word], default: Word) -> Word:
        value = self.values.get(key)
        if value is None:
            return default
        if value not in choices:
            raise self.wrong(key, "one of " + ", ".join(choices), value)
        return choices[choices.index(value)]

    def flag(self, key: str) -> bool:
        return self._typed(key, False, "true or false")

    def items(self, key: str) -> list[Any]:
        return self._typed(key, [], "a list")

    def texts(self, key: str, value: object) -> list[str]:
        """One text, or a list of them."""
        texts: list[Any] = value if isinstance(value, list) else [value]
        if others := [item for item in texts if not isinstance(item, str)]:
            raise self.wrong(key, "text or a list of texts", others[0])
        return texts

    def part(self, key: str) -> Fields:
        return self.within(key, self.values[key] if self.has(key) else {})

    def parts(self, key: str, shorthand: str | None = None) -> list[Fields]:
        """A list of objects. A bare text stands for an object with that `shorthand` field alone."""
        return [
            self.within(f"{key}[{index}]", {shorthand: item} if shorthand and isinstance(item, str) else item)
            for index, item in enumerate(self.items(key))
        ]

    def within(self, key: str, value: object) -> Fields:
        return Fields(value, self.file, self.lang, f"{self.path}{key}.")
