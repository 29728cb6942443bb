"""The objects in a file, a folder or a value, each with the place it came from."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from apportion._files import json_reader, kustomize, limits
from apportion._files.collector import collector_paused
from apportion._files.text import (
    STDIN,
    Mark,
    PathLike,
    Steps,
    display_name,
    errors_naming,
    read_utf8,
)
from apportion._model.errors import InputError

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")


class _Source(Struct, frozen=True):
    """Gives a file's text again, to find a line. Only a pipe's text is kept in memory."""

    path: PathLike
    kept: bytes | None

    def read(self) -> bytes:
        return read_utf8(self.path) if self.kept is None else self.kept


# A snapshot's record of what it listed is read as one more object.
_SNAPSHOT_RECORD = {
    "apiVersion": "apportion.dev/v1",
    "kind": "SnapshotRecord",
    "metadata": {"generateName": "snapshot-"},
}


class Document(Struct, gc=False):
    """One object. Parts of `value` may be shared through YAML aliases: copy before changing."""

    value: dict[str, Any]
    file: str = ""
    line: int = 0  # 0 if unknown, as in JSON, where `line_of("")` finds it
    _source: _Source | None = None
    _column: int = 0  # where it starts, in YAML
    _steps: Steps = ()  # its path from the top of the file, in JSON

    def error(self, field: str, problem: str) -> InputError:
        """An error that names the file, the field and its line."""
        return InputError(problem, file=self.file, line=self.line_of(field), field=field)

    def line_of(self, field: str) -> int:
        """The line nearest to a path such as `spec.taints[0].key`. Slow: meant for errors."""
        from apportion._files.lines import json_line, steps_to, yaml_line

        if self._source is None:
            return self.line
        try:
            data = self._source.read()
        except InputError:
            return self.line
        steps = steps_to(field, self.value)
        if self._steps:
            return json_line(data.decode(), self._steps + steps)
        return yaml_line(data, Mark(self.line, self._column), steps)


class Flaws(Struct):
    """Collects the faults that cannot bear on any of `kinds`, so that they stop nothing."""

    kinds: Collection[str]
    data_keys: Collection[str]  # of the ConfigMaps that are read
    found: list[InputError] = []
    empty_files: list[str] = []

    def is_read(self, value: dict[str, Any]) -> bool:
        data = value.get("data")
        has_key = isinstance(data, dict) and not data.keys().isdisjoint(self.data_keys)
        return has_key or str(value.get("kind")) in self.kinds

    def may_be_read(self, text: bytes) -> bool:
        """Of a file that cannot be parsed. A List may have been cut off before its first kind."""
        words = "|".join(map(re.escape, (*self.kinds, *self.data_keys)))
        return bool(re.search(rf"\b({words})(List)?\b|\bitems\b".encode(), text))


def read_documents(path: PathLike, flaws: Flaws | None = None) -> list[Document]:
    """The objects in a file, in a folder's manifests at any depth, or on standard input.

    A folder with a kustomization is rendered. Without `flaws`, every fault is an error.
    """
    with errors_naming(path), collector_paused():
        if path == "":
            raise InputError("a path is empty")
        if path == STDIN or not Path(path).is_dir():
            return _read_file(path, flaws)
        files = _manifests_under(Path(path))
        if not files:
            raise InputError(f"the folder has no {', '.join(_SUFFIXES)} file")
        return [document for file in files for document in _read_in_folder(file, flaws)]


def has_manifests(path: Path) -> bool:
    return bool(_manifests_under(path)) if path.is_dir() else path.exists()


def unpack(value: object, file: str = "") -> list[Document]:
    """The objects in a caller's value: an object, a List or an array. The value is copied."""
    try:
        plain = msgspec.to_builtins(value, str_keys=True)
        text = json.dumps(plain)
    except RecursionError:
        raise InputError(limits.TOO_DEEP, file=file) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"expected JSON values: {error}", file=file) from None
    with errors_naming(file):
        json_reader.check_depth(text.encode())
    flattener = _Flattener(file)
    flattener.add(plain, (), Mark(0, 0))
    return flattener.documents


def _manifests_under(root: Path) -> list[Path]:
    """The manifest files and Kustomize folders at any depth, in order of name, and each once."""
    files, pending, seen = [], [root], set()
    while pending:
        path = pending.pop()
        with errors_naming(path):
            is_folder = path.is_dir()
            if not is_folder and not path.name.lower().removesuffix(".gz").endswith(_SUFFIXES):
                continue
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if is_folder and not kustomize.kustomization_in(path):
                visible = (entry for entry in path.iterdir() if not entry.name.startswith("."))
                pending += sorted(visible, reverse=True)
            elif is_folder or path.is_file():
                files.append(path)
    return kustomize.without_included(files)


def _read_in_folder(path: Path, flaws: Flaws | None) -> list[Document]:
    if path.is_dir():
        with errors_naming(path):
            data = kustomize.render(path)
        with errors_naming(name := f"{path} (rendered)"):
            return _from_yaml(data, _Source(name, data), flaws)
    try:
        return _read_file(path, flaws)
    except InputError as error:
        if flaws is None or flaws.may_be_read(read_utf8(path)):
            raise
        error.problem += "; skipped, since it names no kind that is read"
        flaws.found.append(error)
        return []


def _read_file(path: PathLike, flaws: Flaws | None) -> list[Document]:
    with errors_naming(path):
        return parse_documents(read_utf8(path), path, flaws)


def parse_documents(data: bytes, path: PathLike, flaws: Flaws | None = None) -> list[Document]:
    """The objects in what was read from a file or a pipe."""
    with errors_naming(path):
        source = _Source(path, None if path != STDIN and Path(path).is_file() else data)
        if not json_reader.STARTS_AS_JSON.match(data):
            return _from_yaml(data, source, flaws)
        try:
            return _from_json(data, source)
        except InputError as error:
            if b"\n---" in data:  # YAML documents in flow style
                return _from_yaml(data, source, flaws)
            if isinstance(error, json_reader.LooseJson):
                with suppress(InputError):
                    return _from_yaml(data, source, flaws)
            raise


def _from_json(data: bytes, source: _Source) -> list[Document]:
    flattener = _Flattener(display_name(source.path), source)
    for index, value in enumerate(json_reader.parse_json(data)):
        flattener.add(value, (index,), Mark(0, 0))
    return flattener.documents


def _from_yaml(data: bytes, source: _Source, flaws: Flaws | None) -> list[Document]:
    from apportion._files.yaml_reader import parse_yaml_with_repeats  # PyYAML is slow to import

    stream, file = parse_yaml_with_repeats(data), display_name(source.path)
    flattener = _Flattener(file, source, stream.marks)
    for value, line in zip(stream.values, stream.lines, strict=True):
        flattener.add(value, (), Mark(line, 0))
    if flaws and all(value is None for value in stream.values):
        flaws.empty_files.append(file)
    if stream.repeats:
        unread = {id(d.value) for d in flattener.documents if flaws and not flaws.is_read(d.value)}
        for error, around in stream.repeats:
            if flaws is None or unread.isdisjoint(map(id, around)):
                raise error
            error.file, error.problem = file, f"{error.problem}; the last one counts"
            flaws.found.append(error)
    return flattener.documents


class _Flattener(Struct):
    """Takes the objects out of arrays and Lists, and notes where in the file each one is."""

    _file: str
    _source: _Source | None = None
    _marks: dict[int, Mark] = {}
    documents: list[Document] = []

    def add(
        self, value: Any, steps: Steps, mark: Mark, implied: dict[str, Any] | None = None
    ) -> None:
        mark = self._marks.get(id(value), mark)
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                place = steps and (*steps, index)
                if _is_whole_object(item):  # A fast path, which nearly all items take.
                    line, column = self._marks.get(id(item), mark)
                    document = Document(item, self._file, line, self._source, column, place)
                    self.documents.append(document)
                else:
                    self.add(item, place, mark, implied)
        elif isinstance(value, dict):
            self._add_mapping(value, steps, mark, implied or {})
        elif value is not None:
            problem = f"expected an object with apiVersion and kind, found {str(value)[:40]!r}"
            raise self._document({}, steps, mark).error("", problem)

    def _add_mapping(
        self, value: dict[str, Any], steps: Steps, mark: Mark, implied: dict[str, Any]
    ) -> None:
        if missing := {key: text for key, text in implied.items() if not value.get(key)}:
            value = value | missing
        document = self._document(value, steps, mark)
        if _is_list(value):
            items = value.get("items")
            if not isinstance(items, list | tuple | None):
                raise document.error("items", "expected a list of objects")
            self.add(items, steps and (*steps, "items"), mark, _implied_by(value))
            if "snapshot" in value:
                record = _SNAPSHOT_RECORD | {"snapshot": value["snapshot"]}
                self.documents.append(self._document(record, steps, mark))
        elif value.keys() == {"apiVersion", "items"}:
            raise document.error("", limits.TRUNCATED_LIST)
        else:
            self.documents.append(document)

    def _document(self, value: dict[str, Any], steps: Steps, mark: Mark) -> Document:
        return Document(value, self._file, mark.line, self._source, mark.column, steps)


def _is_whole_object(value: Any) -> bool:
    """Whether it has its own kind and apiVersion, and is surely no List."""
    if type(value) is not dict or not value.get("apiVersion"):
        return False
    kind = value.get("kind")
    return type(kind) is str and kind != "" and not kind.endswith("List")


def _is_list(value: dict[str, Any]) -> bool:
    kind = value.get("kind")
    if not isinstance(kind, str) or not kind.endswith("List"):
        return False
    if kind == "List":
        return True
    # An object whose kind merely ends in List has a name, which no list has.
    metadata = value.get("metadata")
    named = isinstance(metadata, dict) and (metadata.get("name") or metadata.get("generateName"))
    return "items" in value and not named


def _implied_by(listing: dict[str, Any]) -> dict[str, Any]:
    """The API server leaves kind and apiVersion out of the items of a typed list."""
    if listing["kind"] == "List":
        return {}
    implied = {"apiVersion": listing.get("apiVersion"), "kind": listing["kind"][: -len("List")]}
    return {key: text for key, text in implied.items() if text}
