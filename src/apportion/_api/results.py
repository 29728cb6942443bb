"""What the Python calls return, and the keywords that they share."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

Row = dict[str, Any]


class Result:
    """A command's JSON, which `rows` also gives as a table."""

    def __init__(self, document: object) -> None:
        self._document = msgspec.json.encode(document)

    def to_dict(self) -> dict[str, Any]:
        """The document that the command prints under `-o json`. Each call makes a new one."""
        return msgspec.json.decode(self._document, type=dict[str, Any])


def flat_row(entry: Mapping[str, Any], prefix: str = "") -> Row:
    """Nested mappings become dotted columns. Lists are left out."""
    row: Row = {}
    for name, value in entry.items():
        if isinstance(value, dict):
            row |= flat_row(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            row[prefix + name] = value
    return row


def as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
