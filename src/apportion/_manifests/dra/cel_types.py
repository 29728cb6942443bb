"""Kubernetes' quantities and semantic versions in CEL.

Each is a map with one key, its type, and a canonical text, so that `==` compares them by value.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from apportion._model.quantities import parse_quantity

Value = dict[str, str]
_QUANTITY, _SEMVER = "kubernetes.Quantity", "kubernetes.Semver"
_NUMBER = "0|[1-9][0-9]{0,18}"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"(({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


def quantity(text: str) -> Value:
    if text != text.strip():
        raise ValueError(f"{text!r} is not a quantity")
    return {_QUANTITY: str(parse_quantity(text))}


def semver(text: str, normalise: bool = False) -> Value:
    """Normalising drops a `v` and leading zeros, and fills in a missing minor or patch number."""
    if normalise:
        parts = text.removeprefix("v").split(".", 2)
        if len(parts) == 3 or not re.search("[+-]", parts[-1]):
            parts = [re.sub("^0+(?=[0-9])", "", each) for each in parts]
            text = ".".join([*parts, "0", "0"][:3])
    return {_SEMVER: _parsed(text)[1]}


def _parsed(text: str) -> re.Match[str]:
    if match := _VERSION.fullmatch(text):
        return match
    raise ValueError(f"{text!r} is not a semantic version")


def _amount(value: Value | int) -> Fraction:
    return Fraction(value if isinstance(value, int) else value[_QUANTITY])


def _precedence(value: Value) -> tuple[Any, ...]:
    """A pre-release comes before its release, and in it a number before a word."""
    _, *numbers, early = _parsed(value[_SEMVER]).groups("")
    labels = [(0, int(each)) if each.isdigit() else (1, each) for each in early.split(".")]
    return *map(int, numbers), not early, labels


def _compare(one: Value, other: Value) -> int:
    if not (isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys()):
        raise TypeError("expected two quantities or two versions")
    key: Callable[[Value], Any] = _precedence if _SEMVER in one else _amount
    return int(key(one) > key(other)) - int(key(one) < key(other))


def _is_valid(parse: Callable[..., Value]) -> Callable[..., bool]:
    def test(text: str, *options: bool) -> bool:
        try:
            parse(text, *options)
        except ValueError:
            return False
        return True

    return test


def _as_integer(value: Value) -> int:
    if (amount := _amount(value)).denominator != 1 or abs(amount) >= 2**63:
        raise ValueError("the quantity is not a 64-bit integer")
    return int(amount)


# `isInteger` is left out, since its answer depends on how the quantity was written.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": quantity,
    "semver": semver,
    "isQuantity": _is_valid(quantity),
    "isSemver": _is_valid(semver),
    "compareTo": _compare,
    "isGreaterThan": lambda one, other: _compare(one, other) > 0,
    "isLessThan": lambda one, other: _compare(one, other) < 0,
    "add": lambda one, other: {_QUANTITY: str(_amount(one) + _amount(other))},
    "sub": lambda one, other: {_QUANTITY: str(_amount(one) - _amount(other))},
    "sign": lambda value: (_amount(value) > 0) - (_amount(value) < 0),
    "asInteger": _as_integer,
    "asApproximateFloat": lambda value: float(_amount(value)),
    "major": lambda value: _precedence(value)[0],
    "minor": lambda value: _precedence(value)[1],
    "patch": lambda value: _precedence(value)[2],
}
