"""Writing plain values as block-style YAML, many times faster than PyYAML does."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from apportion._files.scalars import plain_scalar

# What is left unquoted: words and quantities, which every YAML reader takes for text.
_PLAIN = re.compile(r"[A-Za-z/](?:[\w ./,()=+-]*[\w./)])?|[0-9]+(?:[mkMGTP]|[KMGTPE]i)", re.ASCII)
_NOT_ASCII = re.compile(r"[^ -~]")
_LONGEST_SIMPLE_KEY = 1000
_COLLECTIONS = (dict, list, tuple)
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def write_yaml(values: Iterable[Any]) -> str:
    """One document for each value, with keys in the order given."""
    return "---\n".join(_document(value) for value in values)


def _document(value: Any) -> str:
    parts: list[str] = []
    _write(value, "", "", parts)
    return "".join(parts)


def _write(value: Any, lead: str, indent: str, parts: list[str]) -> None:
    """`lead` starts the value's first line, and `indent` the others."""
    if not value or not isinstance(value, _COLLECTIONS):
        parts.append(f"{lead}{_scalar(value)}\n")
    elif isinstance(value, dict):
        _write_mapping(value, lead, indent, parts)
    else:
        deeper = indent + "  "
        for item in value:
            _write(item, lead + "- ", deeper, parts)
            lead = indent


def _write_mapping(mapping: Mapping[str, Any], lead: str, indent: str, parts: list[str]) -> None:
    for name, value in mapping.items():
        key = _text(name)
        if len(key) > _LONGEST_SIMPLE_KEY:
            key = f"? {key}\n{indent}"
        if type(value) is str:
            parts.append(f"{lead}{key}: {_text(value)}\n")
        elif not value or not isinstance(value, _COLLECTIONS):
            parts.append(f"{lead}{key}: {_scalar(value)}\n")
        else:
            parts.append(f"{lead}{key}:\n")
            if isinstance(value, dict):
                deeper = indent + "  "
                _write_mapping(value, deeper, deeper, parts)
            else:
                _write(value, indent, indent, parts)
        lead = indent


def _scalar(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, _COLLECTIONS):
        return "{}" if isinstance(value, dict) else "[]"
    if isinstance(value, float) and math.isfinite(value):
        # YAML 1.1 wants a point before an exponent.
        return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    return json.dumps(value, allow_nan=False)


@lru_cache(maxsize=4096)
def _text(text: str) -> str:
    if _PLAIN.fullmatch(text) and isinstance(plain_scalar(text), str):
        return text
    return _NOT_ASCII.sub(_escape, _quoted(text))


def _escape(found: re.Match[str]) -> str:
    return found[0] if found[0].isprintable() else f"\\U{ord(found[0]):08x}"
