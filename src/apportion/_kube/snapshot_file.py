"""A snapshot as a file: a Kubernetes List, with a record of what was listed."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from apportion._files import write_yaml
from apportion._files.schema import Raw
from apportion._manifests.objects import CACHED_FROM
from apportion._manifests.snapshot_record import SnapshotRequest
from apportion._model.errors import InputError


class SnapshotContents(Struct):
    objects: list[Raw] = []
    listed: list[SnapshotRequest] = []
    forbidden: dict[SnapshotRequest, str] = {}  # each with its name in RBAC

    def add(self, other: "SnapshotContents", member: str) -> None:
        """Take in the snapshot of a member cluster, or with no name that of the hub."""
        for obj in other.objects if member else ():
            obj["metadata"].setdefault("annotations", {})[CACHED_FROM] = member
        self.objects += other.objects
        self.listed += [replace(each, member=member) for each in other.listed]
        self.forbidden |= {replace(k, member=member): v for k, v in other.forbidden.items()}


def as_list(snapshot: SnapshotContents) -> Raw:
    """With the kind last, as from kubectl, a truncated copy is refused and not half read."""
    asked = {"listed": sorted(snapshot.listed), "forbidden": sorted(snapshot.forbidden)}
    record = msgspec.json.decode(msgspec.json.encode(asked))
    return {"apiVersion": "v1", "items": snapshot.objects, "snapshot": record, "kind": "List"}


def save(snapshot: SnapshotContents, file: str) -> None:
    """Write as YAML if the name says so, else as JSON, and compressed for `.gz`."""
    name, listing = file.lower(), as_list(snapshot)
    if name.removesuffix(".gz").endswith((".yaml", ".yml")):
        data = write_yaml([listing]).encode()
    else:
        items = b",\n".join(map(msgspec.json.encode, snapshot.objects))
        parts = msgspec.json.encode(listing["snapshot"]), items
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
