"""Saving what `plan` needs from a cluster as one file."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec import Struct

from apportion._files import write_yaml
from apportion._kube.client import Client, Selection
from apportion._kube.errors import Forbidden, NotFound
from apportion._kube.redaction import redacted
from apportion._kube.resources import CONFIG_MAPS, Key, Object, key_of
from apportion._manifests import kinds
from apportion._manifests.inventory import KNOWN_KINDS
from apportion._manifests.kueue.configuration import CONFIG_MAP_NAME
from apportion._manifests.objects import KUEUE
from apportion._model.errors import InputError

_KUEUE_CONFIG = Key("kueue-system", CONFIG_MAP_NAME)
# Work is listed before its Pods, so a Pod made meanwhile is seen and its room is counted.
_KINDS = sorted(KNOWN_KINDS, key=lambda kind: (kind == kinds.POD, kind))


class Snapshot(Struct):
    objects: list[Object] = []
    forbidden: list[str] = []  # the resources that we may not list


async def take_snapshot(client: Client) -> Snapshot:
    """The redacted objects of every kind that `plan` reads and the cluster serves."""
    served = await client.discover({group for group, _ in _KINDS})
    snapshot = Snapshot()
    for resource in filter(None, map(served.get, _KINDS)):
        try:
            listing = await client.list_all(resource)
            snapshot.objects += map(redacted, sorted(listing.objects, key=key_of))
        except Forbidden:
            snapshot.forbidden.append(str(resource))
    try:
        snapshot.objects += map(redacted, await _kueue_config(client))
    except Forbidden:
        if any(group == KUEUE for group, _ in served):
            snapshot.forbidden.append(f"the ConfigMap {_KUEUE_CONFIG.name}")
    return snapshot


async def _kueue_config(client: Client) -> list[Object]:
    """Wherever Kueue is installed; or in its usual namespace, if we may look only there."""
    try:
        by_name = Selection(fields=f"metadata.name={_KUEUE_CONFIG.name}")
        return (await client.list_all(CONFIG_MAPS, by_name)).objects
    except Forbidden:
        try:
            return [await client.get(CONFIG_MAPS, _KUEUE_CONFIG)]
        except NotFound:
            return []


def save(objects: list[Object], file: str) -> None:
    """Write a List: as YAML if the name says so, else as JSON, and compressed for `.gz`."""
    name = file.lower()
    if name.removesuffix(".gz").endswith((".yaml", ".yml")):
        # With the kind last, as from kubectl, a truncated copy is refused and not half read.
        data = write_yaml([{"apiVersion": "v1", "items": objects, "kind": "List"}]).encode()
    else:
        items = b",\n".join(map(msgspec.json.encode, objects))
        data = b'{"apiVersion":"v1","kind":"List","items":[\n%b\n]}\n' % items
    if name.endswith(".gz"):
        data = gzip.compress(data, compresslevel=6, mtime=0)
    if file == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        _replace(Path(file), data)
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
