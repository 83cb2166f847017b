"""An image's NVIDIA_REQUIRE_* variables, tested as libnvidia-container tests them (src/cli/dsl.c).

A space means "or" and a comma "and". Every test here has a third answer, None, for when a fact is unknown.
"""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from envaudit.model.versions import Numbers, Series, dotted, series

_COMPARISONS: dict[str, Callable[[Numbers, Numbers], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# The runtime takes the first operator that starts with what is written, so a lone `!` is `!=`.
_COMPARISONS["!"] = operator.ne
_TRUE = ("1", "t", "T", "true", "True", "TRUE")


class InvalidExpression(ValueError):
    """The runtime would reach a term that it cannot read. The argument is that term."""


class Device(NamedTuple):
    """What a requirement can ask of one GPU and its driver. What is empty is unknown."""

    cuda: Series | None = None
    driver: Numbers = ()
    """A lone number is a branch, and stands for any of its versions."""
    arch: Series | None = None
    brands: tuple[str, ...] = ()
    """Each brand that the driver may report for it."""


def requirements(variables: Mapping[str, str]) -> dict[str, str]:
    """The expressions that must all hold, by the variable that each comes from."""
    if variables.get("NVIDIA_DISABLE_REQUIRE") in _TRUE:
        return {}
    found = {
        name: value
        for name, value in sorted(variables.items())
        if name.startswith("NVIDIA_REQUIRE_") and not name.startswith("NVIDIA_REQUIRE_JETPACK")
    }
    legacy = series(variables.get("CUDA_VERSION"))
    if legacy and not variables.get("NVIDIA_REQUIRE_CUDA"):
        found["CUDA_VERSION"] = f"cuda>={dotted(legacy)}"
    return found


def named_branches(expression: str) -> tuple[int, ...]:
    """The older driver branches that NVIDIA's images let in because their cuda-compat runs on them."""
    return tuple(sorted({int(branch) for branch in re.findall(r",driver>=([0-9]{1,9}),driver<", expression)}))


def holds(expression: str, device: Device) -> bool | None:
    """Raises `InvalidExpression`."""
    return _agreed(_any_alternative(expression, device, brand) for brand in device.brands or (None,))


def _any_alternative(expression: str, device: Device, brand: str | None) -> bool | None:
    answers: list[bool | None] = []
    for alternative in filter(None, expression.split(" ")):
        try:
            answers.append(_every_term(alternative, device, brand))
        except InvalidExpression:
            if None not in answers:
                raise
            return None  # An earlier alternative may hold, and then this one is never read.
        if answers[-1]:
            return True
    return None if None in answers else not answers


def _every_term(alternative: str, device: Device, brand: str | None) -> bool | None:
    answer: bool | None = True
    for term in filter(None, alternative.split(",")):
        result = _term(term, device, brand)
        if result is False:
            return False
        answer = answer and result
    return answer


def _term(term: str, device: Device, brand: str | None) -> bool | None:
    match = re.fullmatch(r"([^<>=!]+)([<>=!]+)([^<>=!].*)", term, re.DOTALL)
    if not match or match[2] not in _COMPARISONS:
        raise InvalidExpression(term)
    key, compare, value = match[1].lower(), _COMPARISONS[match[2]], match[3]
    if key == "brand" and compare in (operator.eq, operator.ne):
        return None if brand is None else (brand == value.lower()) == (compare is operator.eq)
    if key not in ("cuda", "driver", "arch") or not re.fullmatch(r"[0-9]{1,19}(\.+[0-9]{1,19})*\.*", value):
        raise InvalidExpression(term)
    wanted = _trimmed(tuple(int(part) for part in value.split(".") if part))
    found = {"cuda": device.cuda, "driver": device.driver, "arch": device.arch}[key]
    if not found:
        return None
    return _agreed(compare(_trimmed(each), wanted) for each in _possible(found, wanted))


def _possible(found: Numbers, wanted: Numbers) -> list[Numbers]:
    """The version itself; for a branch, enough of its versions to give every answer that the branch can."""
    if len(found) > 1:
        return [found]
    within = [wanted] if wanted[:1] == found and len(wanted) > 1 else []
    return [(*found, 0, 1), (*found, 1 << 64), *within]


def _trimmed(version: Numbers) -> Numbers:
    while version[-1:] == (0,):
        version = version[:-1]
    return version


def _agreed(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None
