"""Parsing JSON: one value, one a line, or several run together."""

import re
from functools import cache
from typing import Any

import msgspec

from apportion._files import limits
from apportion._files.scalars import exact_number
from apportion._files.text import line_at
from apportion._model.errors import InputError

# As an object, or an array of them.
STARTS_AS_JSON = re.compile(rb'\s*(?=[{\[])[\s\[\]]*+(?:\{\s*["}/]|\Z)')
_COMMENT = re.compile(rb"[ \t]*/[/*]")
_OFFSET = re.compile(r" \(byte (\d+)\)")
_ESCAPE = re.compile(rb'\\[\\"]')
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))


class LooseJson(InputError):
    """A syntax error that YAML's flow style may allow, such as a trailing comma."""


class _BadNumber(Exception):
    """Not a ValueError, which msgspec would replace with its own."""


def parse_json(data: bytes) -> list[Any]:
    """The top-level values. No number is rounded."""

    @cache
    def number(text: str) -> int | float | str:
        try:
            return exact_number(text)
        except InputError as error:
            raise _BadNumber(error.problem, line_at(data, data.find(text.encode()))) from None

    try:
        values = msgspec.json.Decoder(float_hook=number).decode_lines(data)
    except _BadNumber as error:
        raise InputError(error.args[0], line=error.args[1]) from None
    except RecursionError:
        raise InputError(limits.TOO_DEEP) from None
    except msgspec.ValidationError as error:
        raise InputError(f"cannot read a number: {error}") from None
    except msgspec.DecodeError as error:
        raise _syntax_error(str(error), data) from None
    check_depth(data)
    return values


def check_depth(data: bytes) -> None:
    """Raise InputError if valid JSON is nested too deep. A walk of its values takes longer."""
    if b"\\" in data:
        data = _ESCAPE.sub(b"", data)
    marks = data.translate(_AS_BRACKETS, _NOT_MARKS).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])  # those outside strings
    for _ in range(limits.MAX_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):  # the innermost level goes
            return
    raise InputError(limits.TOO_DEEP)


def _syntax_error(message: str, data: bytes) -> InputError:
    found = _OFFSET.search(message)
    if not found:
        return InputError("the JSON ends early; the file is truncated", line=line_at(data, -1))
    offset = int(found[1])
    line = line_at(data, offset)
    if _COMMENT.match(data, data.rfind(b"\n", 0, offset) + 1):  # YAML would take it for a key.
        return InputError("invalid JSON: it may not have comments", line=line)
    problem = "invalid JSON: " + _OFFSET.sub("", message).removeprefix("JSON is malformed: ")
    if near := data[offset : offset + 20].partition(b"\n")[0].decode(errors="ignore").strip():
        problem += f" at {near!r}"
    # After a megabyte of strict JSON, YAML would most likely take long to find the same fault.
    is_loose = offset <= limits.MIB or data[offset - 1 : offset + 1].lstrip().startswith(b"#")
    return (LooseJson if is_loose else InputError)(problem, line=line)
