"""Writes that end in a definite answer.

Each write holds only for the version of the object that it was worked out from. So one whose
answer is lost can be sent again until the server says whether the object has moved on, and the
caller never has to guess whether its decision took effect.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from apportion._controller.cache.store import Store, version_of
from apportion._controller.metrics import Metrics
from apportion._files.schema import Raw
from apportion._kube import errors
from apportion._kube.client import KubeClient
from apportion._kube.resources import ApiResource, Key
from apportion._kube.tasks import Backoff
from apportion._manifests.objects import GroupKind, Object
from apportion._manifests.patches import merge_patch

log = logging.getLogger(__name__)

T = TypeVar("T")

MOST_IN_FLIGHT = 64
_MANAGER = "apportion"
_FIRST_TIMEOUT = 10
_SERVERS_TIMEOUT = 60  # after which the API server has dropped a request


class StaleObject(Exception):
    """The object has changed, perhaps by this very write. The store has its new state."""


class WriteRefused(Exception):
    """The write had no effect, and would have none if it were sent again now."""

    def __init__(self, kind: GroupKind, subject: str, error: errors.KubeError | None) -> None:
        super().__init__(str(error))
        self.kind, self._subject, self._error = kind, subject, error

    @property
    def denial(self) -> str:
        """The server's message, if it forbade the write."""
        return self._error.message if isinstance(self._error, errors.Forbidden) else ""

    def log(self) -> None:
        """An object that has just been deleted needs no warning."""
        if self._error and not isinstance(self._error, errors.NotFound | errors.WritesClosed):
            log.warning("a write was refused", extra={"object": self._subject, "error": str(self)})


@dataclass(eq=False)
class Writer:
    """Every call may raise StaleObject or WriteRefused. The server's answers go to the store."""

    client: KubeClient
    resources: Mapping[GroupKind, ApiResource]
    store: Store
    metrics: Metrics
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_IN_FLIGHT))

    async def create(self, obj: Object) -> Object:
        resource = self.resources[obj.group_kind]
        send = partial(self.client.create, resource, obj.raw, manager=_MANAGER)
        return self.store.answered(await self._write(obj, send))

    async def patch(
        self, obj: Object, changes: Raw, *, subresource: str = "", manager: str = _MANAGER
    ) -> Object:
        resource = self.resources[obj.group_kind]
        metadata = changes.get("metadata", {}) | {"resourceVersion": version_of(obj)}
        body = changes | {"metadata": metadata}
        send = partial(self.client.patch, resource, _key(obj), body, subresource, manager)
        return await self._change(obj, send)

    async def patch_status(self, obj: Object, status: Raw, manager: str = _MANAGER) -> Object:
        """Make the status equal to this one."""
        changes = merge_patch(obj.raw.get("status") or {}, status)
        return await self.patch(obj, {"status": changes}, subresource="status", manager=manager)

    async def apply_status(self, obj: Object, status: Raw, manager: str) -> Object:
        resource = self.resources[obj.group_kind]
        metadata = {**_key(obj)._asdict(), "resourceVersion": version_of(obj)}
        body = {"metadata": metadata, "status": status}
        send = partial(self.client.apply, resource, body, manager=manager, subresource="status")
        return await self._change(obj, send)

    async def add_finalizer(self, obj: Object, finalizer: str) -> None:
        others = obj.raw["metadata"].get("finalizers", ())
        await self.patch(obj, {"metadata": {"finalizers": [*others, finalizer]}})

    async def drop_finalizer(self, obj: Object, finalizer: str) -> None:
        kept = [each for each in obj.raw["metadata"]["finalizers"] if each != finalizer]
        await self.patch(obj, {"metadata": {"finalizers": kept or None}})

    async def delete(self, obj: Object) -> None:
        resource = self.resources[obj.group_kind]
        await self._write(obj, lambda: self.client.delete(resource, _key(obj), uid=obj.meta.uid))
        if not await self.refresh(obj):
            raise WriteRefused(obj.group_kind, obj.subject, None)  # until its watch shows it gone

    async def bind(self, pod: Object, node: str) -> None:
        """A binding holds for any version of an unbound Pod, so only a bound one is StaleObject."""
        send = partial(self.client.bind, _key(pod), node, uid=pod.meta.uid)
        while True:
            try:
                await self._write(pod, send)
                return
            except StaleObject:
                latest = self.store.get(pod.ref)
                if latest is None or latest is pod or latest.raw["spec"].get("nodeName"):
                    raise
                pod = latest

    async def fetch(self, kind: GroupKind, key: Key) -> Raw | None:
        """An object as it is now, which a watch may not show yet. Raises KubeError."""
        try:
            return await self.client.get(self.resources[kind], key)
        except errors.NotFound:
            return None

    async def refresh(self, obj: Object) -> bool:
        """Read an object again. Whether it has changed; it counts as unchanged if it has gone."""
        backoff = Backoff()
        while True:
            try:
                raw = await self.fetch(obj.group_kind, _key(obj))
                break
            except (errors.Unreachable, errors.ServerError, errors.Throttled):
                await asyncio.sleep(backoff.next())
            except errors.KubeError as error:
                raise WriteRefused(obj.group_kind, obj.subject, error) from None
        if raw is None:
            self.store.missed(obj)
            return False
        return version_of(self.store.answered(raw)) != version_of(obj)

    async def _change(self, obj: Object, send: Callable[[], Awaitable[Raw]]) -> Object:
        new = self.store.answered(await self._write(obj, send))
        if version_of(new) == version_of(obj):
            # The server pruned or overruled it, and would again.
            raise WriteRefused(obj.group_kind, obj.subject, None)
        return new

    async def _write(self, obj: Object, send: Callable[[], Awaitable[T]]) -> T:
        backoff, timeout, in_doubt_until = Backoff(), _FIRST_TIMEOUT, 0.0
        while True:
            try:
                async with self._slots, asyncio.timeout(timeout):
                    answer = await send()
                self.metrics.wrote(obj.kind, "done")
                return answer
            except TimeoutError:
                timeout = min(2 * timeout, _SERVERS_TIMEOUT)
                error: errors.KubeError = errors.Unreachable("timed out", maybe_applied=True)
            except errors.KubeError as raised:
                error = raised
            if _may_yet_land(error):
                in_doubt_until = time.monotonic() + _SERVERS_TIMEOUT
                self.metrics.wrote(obj.kind, "unanswered")
                details = {"object": obj.subject, "error": str(error)}
                log.warning("a write was not answered", extra=details)
            await self._conclude(obj, error, in_doubt=time.monotonic() < in_doubt_until)
            await asyncio.sleep(backoff.next())

    async def _conclude(self, obj: Object, error: errors.KubeError, *, in_doubt: bool) -> None:
        """Raise what an error means, unless an attempt could still take effect."""
        is_stale = isinstance(error, errors.Conflict | errors.NotFound)
        if (is_stale or in_doubt or error.maybe_applied) and await self.refresh(obj):
            self.metrics.wrote(obj.kind, "outdated")
            raise StaleObject
        if is_stale or not in_doubt:
            self.metrics.wrote(obj.kind, "refused")
            raise WriteRefused(obj.group_kind, obj.subject, error)


def _may_yet_land(error: errors.KubeError) -> bool:
    """After a plain 500 a write cannot take effect. After a timeout or a gateway's error it may."""
    if isinstance(error, errors.ServerError) and error.code == 500:
        return "etcdserver" in error.message or "deadline" in error.message
    return error.maybe_applied


def _key(obj: Object) -> Key:
    return Key(obj.namespace, obj.name)
