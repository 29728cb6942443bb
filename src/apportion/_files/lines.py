"""The line of a field, found by reading the text again. Only errors need it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml
from yaml.cyaml import CParser  # type: ignore[attr-defined]

from apportion._files.text import Mark, Steps

_INDEX = re.compile(r"\[(\d{1,9})\]")
_PUNCTUATION = re.compile(r"[\s,:]*")


def steps_to(field: str, value: Any) -> Steps:
    """The keys and indexes of a path such as `spec.taints[0].key`, as far as the value has them.

    A key may itself hold dots, so the path is split by the keys that the value has.
    """
    steps: list[str | int] = []
    rest = field.removeprefix("$")
    while rest := rest.removeprefix("."):
        step: str | int
        if isinstance(value, list) and (found := _INDEX.match(rest)) and int(found[1]) < len(value):
            step, rest = int(found[1]), rest[found.end() :]
        elif isinstance(value, dict) and (match := _leading_key(rest, value)):
            step, rest = match
        else:
            break
        steps.append(step)
        value = value[step]
    return tuple(steps)


def _leading_key(path: str, mapping: dict[Any, Any]) -> tuple[str, str] | None:
    for key in sorted(mapping, key=len, reverse=True):
        for form in (key, f"[{key}]", f'["{key}"]', f"['{key}']"):
            rest = path.removeprefix(form)
            if rest != path and rest[:1] in ("", ".", "["):
                return key, rest
    return None


def json_line(text: str, steps: Steps) -> int:
    """The line that the steps lead to. The first is the index of a top-level value."""
    nearest, inside = 0, 0
    with suppress(ValueError, IndexError):
        for step in steps:
            for name, start, value_start in _json_children(text, inside, isinstance(step, str)):
                if name == step:
                    nearest, inside = start, value_start + 1
                    break
    return text.count("\n", 0, nearest) + 1


def _json_children(text: str, at: int, keyed: bool) -> Iterator[tuple[str | int, int, int]]:
    """Each child's key or index, where it starts, and where its value starts."""
    decode = json.JSONDecoder().raw_decode
    index = 0
    while True:
        start = at = _skip_punctuation(text, at)
        name: str | int = index
        if keyed:
            name, at = decode(text, at)
            at = _skip_punctuation(text, at)
        yield name, start, at
        _, at = decode(text, at)
        index += 1


def _skip_punctuation(text: str, at: int) -> int:
    found = _PUNCTUATION.match(text, at)
    return found.end() if found else at


def yaml_line(data: bytes, start: Mark, steps: Steps) -> int:
    """The line that the steps lead to, from the object at `start`. Only that object is parsed."""
    tail = data.split(b"\n", start.line - 1)[-1]
    head, newline, rest = tail.partition(b"\n")
    head = (" " * start.column + head.decode()[start.column :]).encode()
    events = iter(CParser(head + newline + rest).get_event, None)
    nearest = 0
    with suppress(yaml.YAMLError, StopIteration):
        node = next(event for event in events if isinstance(event, yaml.NodeEvent))
        for step in steps:
            first, node = next(_yaml_children(events, node, step))
            nearest = first.start_mark.line
    return start.line + nearest


def _yaml_children(events: Iterator[Any], parent: Any, step: str | int) -> Iterator[Any]:
    """The first event of the child that the step names, and that of its value."""
    if not isinstance(parent, yaml.CollectionStartEvent):
        return
    keyed = isinstance(parent, yaml.MappingStartEvent)
    for index, first in enumerate(events):
        if isinstance(first, yaml.CollectionEndEvent):
            return
        value = next(events, None) if keyed else first
        if step == (getattr(first, "value", None) if keyed else index):
            yield first, value
        depth = int(isinstance(value, yaml.CollectionStartEvent))
        while depth and (event := next(events, None)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
