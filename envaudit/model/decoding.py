"""JSON values as the model's dataclasses. Left to itself, cattrs would take "false" for true and a text for a list."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

from cattrs import AttributeValidationNote, BaseValidationError, Converter, cols, gen

from envaudit.model.errors import InputError

T = TypeVar("T")
_Hook = Callable[[Any, Any], Any]
_WANTED = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}


def decode(kind: type[T], value: object, path: str) -> T:
    """An instance of `kind`. Unknown keys are passed over, and a wrong value raises `InputError` with its path."""
    try:
        return _converter.structure(value, kind)
    except (BaseValidationError, ValueError) as error:
        raise InputError(_first_fault(error, path)) from None


def _first_fault(error: Any, path: str) -> str:
    while isinstance(error, BaseValidationError):
        error = error.exceptions[0]
        note = error.__notes__[-1]
        path += f".{note.name if isinstance(note, AttributeValidationNote) else note.index}"
    return f"{path} is missing" if isinstance(error, KeyError) else f"{path} {error}"


def _wrong(wanted: str, value: object) -> ValueError:
    return ValueError(f"must be {wanted}, not {repr(value)[:60]}")


def _exactly(value: Any, kind: Any) -> Any:
    if kind is str and type(value) is int:  # "driver": {"version": 535}; 12.10 as a number would be misread
        return str(value)
    if type(value) is not kind:
        raise _wrong(_WANTED[kind], value)
    if isinstance(value, int) and value.bit_length() > 64:
        raise _wrong("a number of at most 64 bits", value)
    return value


def _one_of(value: Any, literal: Any) -> Any:
    if value not in get_args(literal):
        raise _wrong("one of " + ", ".join(get_args(literal)), value)
    return value


def _is_a(origin: object) -> Callable[[object], bool]:
    return lambda kind: get_origin(kind) is origin


def _from_list(hook: _Hook) -> _Hook:
    return lambda value, kind: hook(_exactly(value, list), kind)


def _from_object(hook: _Hook) -> _Hook:
    """`null` is the same as a missing key."""
    return lambda value, kind: hook({k: v for k, v in _exactly(value, dict).items() if v is not None}, kind)


_converter = Converter()
for _scalar in (str, int, bool):
    _converter.register_structure_hook(_scalar, _exactly)
_converter.register_structure_hook_func(_is_a(Literal), _one_of)
_converter.register_structure_hook_factory(
    _is_a(tuple), lambda kind: _from_list(cols.homogenous_tuple_structure_factory(kind, _converter))
)
_converter.register_structure_hook_factory(
    _is_a(Mapping), lambda kind: _from_object(cols.mapping_structure_factory(kind, _converter))
)
_converter.register_structure_hook_factory(
    is_dataclass, lambda kind: _from_object(gen.make_dict_structure_fn(kind, _converter))
)
