"""A snapshot as a file: a Kubernetes List, with a record of what was listed."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec import Struct

from apportion._files import write_yaml
from apportion._files.schema import Raw
from apportion._model.errors import InputError

ALL_NAMESPACES = "*"


class SnapshotRequest(Struct, frozen=True, order=True, rename="camel", omit_defaults=True):
    """A kind that was asked for, and where."""

    api_version: str
    kind: str
    namespaces: tuple[str, ...] = ()  # none if the kind has none
    name: str = ""  # if only one object was asked for


class Snapshot(Struct):
    objects: list[Raw] = []
    listed: list[SnapshotRequest] = []
    forbidden: dict[SnapshotRequest, str] = {}  # each with its name in RBAC


def save(snapshot: Snapshot, file: str) -> None:
    """Write as YAML if the name says so, else as JSON, and compressed for `.gz`."""
    name, objects = file.lower(), snapshot.objects
    record = msgspec.to_builtins(
        {"listed": sorted(snapshot.listed), "forbidden": sorted(snapshot.forbidden)}
    )
    if name.removesuffix(".gz").endswith((".yaml", ".yml")):
        # With the kind last, as from kubectl, a truncated copy is refused and not half read.
        listing = {"apiVersion": "v1", "items": objects, "snapshot": record, "kind": "List"}
        data = write_yaml([listing]).encode()
    else:
        parts = msgspec.json.encode(record), b",\n".join(map(msgspec.json.encode, objects))
        data = b'{"apiVersion":"v1","kind":"List","snapshot":%b,"items":[\n%b\n]}\n' % parts
    if name.endswith(".gz"):
        data = gzip.compress(data, compresslevel=6, mtime=0)
    if file == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        _replace(Path(file), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", file=file) from None


def _replace(path: Path, data: bytes) -> None:
    """A reader sees the old file or the whole new one. Only its owner may read it."""
    if path.exists() and not path.is_file():  # A pipe or device must not be renamed over.
        path.write_bytes(data)
        return
    target = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".snapshot-")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)
