"""The fast path for YAML in block style, as kubectl and Helm write it.

Most lines of a dump repeat, so each distinct line is taken apart once, and the rest is a matter
of indentation. An entry that is not simple, such as a block scalar, goes to libyaml alone. On any
doubt or fault this stops, and the caller reads on from the start of that document with libyaml,
so every error comes from there.

A collection's level is twice its column, and one more for a list, which may stand in the same
column as its key.
"""

import io
import re
from contextlib import suppress
from functools import cache
from typing import Any

import yaml

from apportion._files import limits
from apportion._files.scalars import as_key, plain_scalar
from apportion._files.yaml_events import Mark, YamlStream, read_events
from apportion._model.errors import InputError

_INDICATORS = frozenset("-?:,[]{}#&*!|>'\"%@`<")
_NOT_PLAIN = re.compile(r"""("[^"\\]*"|'[^']*'|\{}|\[])(?: +#.*)?""")  # but simple all the same
_DOCUMENT_MARKER = re.compile(r"---(?: +(?:#.*)?)?")
_OTHER_LINE_BREAKS = tuple(character.encode() for character in "\x85\u2028\u2029\ufeff")
_NO_SIMPLE_KEY = b"{?&!<"
_MAX_DEPTH = limits.MAX_DEPTH // 2  # for the blocks, and again for an entry within them
_LONGEST_KEY = 1000
# Where more entries than this need libyaml, one parser for the whole file is quicker.
_FREE_ENTRIES, _BYTES_PER_ENTRY = 1000, 150
_REMEMBERED_LINES = 1 << 17


class _Unusual(Exception):
    pass


# What a line holds. A key with nothing after it is an opening.
_SCALAR, _NOTHING, _NEW_DOCUMENT, _OPENING, _EMPTY_MAPPING, _EMPTY_LIST, _NOT_SIMPLE = range(7)
_EMPTY = {"{}": _EMPTY_MAPPING, "[]": _EMPTY_LIST}

# The level of the collection that it adds to, or -1; that of a mapping that starts after its dash,
# or 0; its key; what it holds; and its scalar. A named tuple would unpack more slowly.
_Line = tuple[int, int, str | None, int, Any]


def read_blocks(data: bytes) -> tuple[YamlStream, int]:
    """The leading documents that are in block style, and how many bytes they take."""
    reader = _Reader(data)
    if _has_only_usual_line_breaks(data):
        with suppress(_Unusual, InputError, yaml.YAMLError, UnicodeDecodeError):
            while reader.taken < len(data):
                reader.read_document()
    return reader.stream, reader.taken


def _has_only_usual_line_breaks(data: bytes) -> bool:
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        return False
    return data.isascii() or not any(mark in data for mark in _OTHER_LINE_BREAKS)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.stream = YamlStream([], [], {})
        self.taken = 0
        self._data = data
        self._lines = io.BytesIO(data)
        self._known: dict[bytes, _Line] = {}
        self._scalars: dict[str, Any] = {}  # Also lets equal texts share one string.
        self._counted_to, self._line_number = 0, 1
        self._handed_over = 0

    def read_document(self) -> None:  # noqa: C901
        """One flat loop, since a call for each line would double the time."""
        known, marks = self._known, {}
        holder: dict[str, Any] = {"items": None}  # so named that a document's own list is marked
        collection: Any = holder
        opened: str | None = "items"  # the last line's key, if its value is yet to come
        current, listing = -1, False  # the collection's level, and whether it may list objects
        outer: list[tuple[Any, int, bool]] = []
        last_start = last_end = end = self._lines.seek(self.taken)
        for text in self._lines:
            start = end
            end += len(text)
            level, item_level, key, holds, value = known.get(text) or self._learn(text)
            if level < 0:
                if holds == _NEW_DOCUMENT and start > self.taken:
                    end = start
                    break
                continue

            if level > current:
                if opened is None:  # The last line's scalar goes on.
                    if last_end != start or level >> 1 == current >> 1:
                        raise _Unusual
                    collection.pop(-1 if current & 1 else next(reversed(collection)))
                    end = self._add_entry(collection, listing, last_start, current >> 1)
                    continue
                child: Any = [] if level & 1 else {}
                if not outer:
                    root = marks[id(child)] = self._mark(start, level)
                elif len(outer) >= _MAX_DEPTH - 1:
                    raise _Unusual
                outer.append((collection, current, listing))
                collection[opened] = child
                collection, current, listing = child, level, opened == "items"
            elif level < current:
                while level < current:
                    collection, current, listing = outer.pop()
                if level != current:
                    raise _Unusual
            if item_level:
                child = {}
                if listing:
                    marks[id(child)] = self._mark(start, item_level)
                outer.append((collection, current, listing))
                collection.append(child)
                collection, current = child, item_level

            opened, last_start, last_end = None, start, end
            if holds:
                if holds == _OPENING:
                    opened = key
                elif holds == _NOT_SIMPLE or (listing and key is None):
                    end = self._add_entry(collection, listing, start, current >> 1)
                    continue
                else:
                    value = {} if holds == _EMPTY_MAPPING else []
            if key is None:
                collection.append(value)
            elif key in collection:
                raise _Unusual
            else:
                collection[key] = value

        if marks:
            self.stream.values.append(holder["items"])
            self.stream.lines.append(root.line)
            self.stream.marks.update(marks)
        self.taken = end

    def _add_entry(self, collection: Any, listing: bool, start: int, column: int) -> int:
        """Have libyaml read the entry at this column, up to its end, which is returned."""
        self._handed_over += 1
        if self._handed_over > _FREE_ENTRIES + start // _BYTES_PER_ENTRY:
            raise _Unusual
        following = _next_entry(column).search(self._data, start)
        end = following.start() + 1 if following else len(self._data)
        text = b" " * column + self._data[start + column : end]
        (entries,) = read_events(text, alias_budget=0, max_depth=_MAX_DEPTH).values
        if type(entries) is not type(collection) or len(entries) != 1:
            raise _Unusual
        if isinstance(collection, list):
            if listing:  # Objects need their marks.
                raise _Unusual
            collection += entries
        else:
            ((key, value),) = entries.items()
            if key in collection or key == "items" or text[column] in _NO_SIMPLE_KEY:
                raise _Unusual
            collection[key] = value
        return self._lines.seek(end)

    def _mark(self, offset: int, level: int) -> Mark:
        self._line_number += self._data.count(b"\n", self._counted_to, offset)
        self._counted_to = offset
        return Mark(self._line_number, level >> 1)

    def _learn(self, text: bytes) -> _Line:
        if len(self._known) >= _REMEMBERED_LINES:
            self._known.clear()
        line = self._known[text] = self._take_apart(text.decode().rstrip("\r\n"))
        return line

    def _take_apart(self, text: str) -> _Line:
        if not text.isprintable():
            raise _Unusual
        if text.startswith(("---", "...")):
            if not _DOCUMENT_MARKER.fullmatch(text):
                raise _Unusual
            return -1, 0, None, _NEW_DOCUMENT, None
        body = text.lstrip(" ")
        if not body or body[0] == "#":
            return -1, 0, None, _NOTHING, None
        level, item_level = 2 * (len(text) - len(body)), 0
        if body.startswith("- "):
            body = body[2:].lstrip(" ")
            level, item_level = level + 1, 2 * (len(text) - len(body))
        key, colon, rest = f"{body} ".partition(": ")
        if colon and _is_plain(key) and len(key) < _LONGEST_KEY:
            name = self._scalar(key)
            if name is None:
                raise _Unusual
            return level, item_level, as_key(name), *self._value(rest.strip(" "), _OPENING)
        if item_level:
            return level, 0, None, *self._value(body.rstrip(" "), _NOT_SIMPLE)
        return level, 0, None, _NOT_SIMPLE, None  # a quoted key, or the rest of a scalar

    def _value(self, text: str, if_absent: int) -> tuple[int, Any]:
        if not text or text[0] == "#":
            return if_absent, None
        if _is_plain(plain := text.partition(" #")[0].rstrip(" ")):
            return _SCALAR, self._scalar(plain)
        if not (found := _NOT_PLAIN.fullmatch(text)):
            return _NOT_SIMPLE, None
        return _EMPTY.get(found[1], _SCALAR), found[1][1:-1]

    def _scalar(self, text: str) -> Any:
        if text not in self._scalars:
            self._scalars[text] = plain_scalar(text)
        return self._scalars[text]


def _is_plain(text: str) -> bool:
    """Whether the whole text is one unquoted scalar."""
    if not text or (text[0] in _INDICATORS and (text[0] != "-" or text[1:2] in ("", " "))):
        return False
    return text[-1] not in ": " and ": " not in text and " #" not in text


@cache
def _next_entry(column: int) -> re.Pattern[bytes]:
    return re.compile(rb"\n {0,%d}[^ \r\n]" % column)
