"""JSON values: one, one a line, or several run together."""

import gc
import re
from functools import cache
from typing import Any

import msgspec

from apportion._files import limits
from apportion._files.scalars import exact_number
from apportion._files.text import line_at
from apportion._model.errors import InputError

_OPENS_A_COLLECTION = re.compile(rb"\s*[{\[]")
_OPENS_AS_JSON = re.compile(rb'[\s\[]*\{\s*"')
_YAML_ONLY = re.compile(rb"\s*(?:#|-?--)")
_COMMENT = re.compile(rb"[ \t]*/[/*]")
_OFFSET = re.compile(r" \(byte (\d+)\)")
_BATCH = 256


class MaybeYaml(InputError):
    """Broken as JSON, but possibly sound as YAML in flow style."""


class _BadNumber(Exception):
    """No ValueError, which msgspec would turn into its own."""


def may_be_json(data: bytes) -> bool:
    return bool(_OPENS_A_COLLECTION.match(data))


def meant_as_json(data: bytes) -> bool:
    return bool(_OPENS_AS_JSON.match(data))


def parse_json(data: bytes) -> list[Any]:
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
    check_depth(values)
    return values


def check_depth(values: list[Any], depth: int = 0) -> None:
    # The collector's view of what lists and dicts hold takes a level of many in one C call.
    # Batches keep what is walked in the processor's cache.
    for start in range(0, len(values), _BATCH):
        if children := gc.get_referents(*values[start : start + _BATCH]):
            if depth == limits.MAX_DEPTH:
                raise InputError(limits.TOO_DEEP)
            check_depth(children, depth + 1)


def _syntax_error(message: str, data: bytes) -> InputError:
    found = _OFFSET.search(message)
    if not found:
        return InputError("the JSON ends early; the file is truncated", line=line_at(data, -1))
    offset = int(found[1])
    problem = "invalid JSON: " + _OFFSET.sub("", message).removeprefix("JSON is malformed: ")
    if near := data[offset : offset + 20].partition(b"\n")[0].decode(errors="ignore").strip():
        problem += f" at {near!r}"
    # What was JSON for a megabyte is JSON, and YAML would take long to find the same fault.
    is_json = offset > limits.MIB and not _YAML_ONLY.match(data, offset - 1)
    if _COMMENT.match(data, data.rfind(b"\n", 0, offset) + 1):
        is_json, problem = True, "invalid JSON: it may not have comments"
    return (InputError if is_json else MaybeYaml)(problem, line=line_at(data, offset))
