"""What an unquoted scalar means to kubectl, except that no number is ever rounded."""

import math
import re
from decimal import Decimal

from apportion._files.limits import MAX_DIGITS
from apportion._model.errors import InputError

Scalar = str | int | float | bool | None


def _spellings(*words: str) -> list[str]:
    return [form for word in words for form in (word, word.title(), word.upper())]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_spellings("y", "yes", "true", "on"), True),
    **dict.fromkeys(_spellings("n", "no", "false", "off"), False),
    **dict.fromkeys(_spellings("", "~", "null"), None),
}
_NOT_FINITE = {*_spellings(".inf", "+.inf", "-.inf"), ".nan", ".NaN", ".NAN"}
_INTEGER = re.compile(r"[-+]?(?:[1-9][0-9]*|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")  # matters only after a leading point
_OCTAL = re.compile(r"[-+]?0[0-7]*")
_DECIMAL = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


def plain_scalar(text: str) -> Scalar:
    """`yes` is true, `0755` is octal and `1e3` is 1000; dates and `1:30` stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    if text in _NOT_FINITE:
        raise InputError(f"{text} is not a finite number; quote it if it is text")
    if text[0] == "." and _STRAY_UNDERSCORE.search(text):
        return text
    digits = text.replace("_", "")
    base = 0 if _INTEGER.fullmatch(digits) else 8 if _OCTAL.fullmatch(digits) else None
    if base is not None:
        _check_length(digits)
        number = int(digits, base)
        # Other bases end at 64 bits, so that a long hash such as 0xfeed... stays text.
        if -(2**63) <= number < 2**64 or digits.lstrip("+-")[0] != "0":
            return number
    if not _DECIMAL.fullmatch(digits):
        return text
    _check_length(digits)
    # kubectl takes what overflows a float for text, and so prints a hash like 12e4567 unquoted.
    return text if math.isinf(float(digits)) else exact_number(digits)


def exact_number(text: str) -> int | float | str:
    """A whole number as an int; else a float whose repr has this value; else the text."""
    _check_length(text)
    nearest = float(text)
    if math.isinf(nearest):
        raise InputError(f"the number {text} is too large")
    if nearest == 0:  # The exponent may be more than Decimal can hold.
        return text if text.lower().partition("e")[0].strip("+-.0") else 0
    exact = Decimal(text)
    if exact == exact.to_integral_value():
        return int(exact)
    return nearest if Decimal(repr(nearest)) == exact else text


def _check_length(number: str) -> None:
    if len(number) > MAX_DIGITS:
        raise InputError(f"the number {number[:12]}... has more than {MAX_DIGITS:,} digits")


def as_key(value: str | int | float) -> str:
    """JSON has only text keys, so kubectl spells the others out."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)
