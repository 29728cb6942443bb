"""JSON values: one, one a line, or several run together."""

import gc
import re
from typing import Any

import msgspec

from apportion._files import limits
from apportion._files.scalars import exact_number
from apportion._files.text import line_at
from apportion._model.errors import InputError

_DECODER = msgspec.json.Decoder(float_hook=exact_number)
_OPENS_A_COLLECTION = re.compile(rb"\s*[{\[]")
_OPENS_AS_JSON = re.compile(rb'[\s\[]*\{\s*"')
_YAML_ONLY = re.compile(rb"\s*(?:#|-?--)")
_OFFSET = re.compile(r" \(byte (\d+)\)")


class MaybeYaml(InputError):
    """Broken as JSON, but possibly sound as YAML in flow style."""


def may_be_json(data: bytes) -> bool:
    return bool(_OPENS_A_COLLECTION.match(data))


def meant_as_json(data: bytes) -> bool:
    return bool(_OPENS_AS_JSON.match(data))


def parse_json(data: bytes) -> list[Any]:
    try:
        values = _DECODER.decode_lines(data)
    except RecursionError:
        raise InputError(limits.TOO_DEEP) from None
    except msgspec.ValidationError as error:
        raise InputError(f"cannot read a number: {error}") from None
    except msgspec.DecodeError as error:
        raise _syntax_error(str(error), data) from None
    check_depth(values)
    return values


def check_depth(values: list[Any]) -> None:
    # The collector's view of what a list or dict holds takes a whole level in one C call.
    level = values
    for _ in range(limits.MAX_DEPTH + 1):
        level = gc.get_referents(*level)
        if not level:
            return
    raise InputError(limits.TOO_DEEP)


def _syntax_error(message: str, data: bytes) -> InputError:
    found = _OFFSET.search(message)
    if not found:
        return InputError("the JSON ends early; the file is truncated", line=line_at(data, -1))
    offset = int(found[1])
    problem = "invalid JSON: " + _OFFSET.sub("", message).removeprefix("JSON is malformed: ")
    # What was JSON for a megabyte is JSON, and YAML would take long to find the same fault.
    is_json = offset > limits.MIB and not _YAML_ONLY.match(data, offset - 1)
    return (InputError if is_json else MaybeYaml)(problem, line=line_at(data, offset))
