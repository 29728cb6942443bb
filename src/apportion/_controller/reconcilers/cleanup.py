"""What belongs to no one stage: missing owners, Pod finalizers and `Malformed` Events."""

from functools import partial

from apportion._controller.cache.records import WorkRecord
from apportion._controller.reconcilers.context import Context
from apportion._controller.writes.work_queue import StatusQueue, Write
from apportion._controller.writes.writer import WriteRefused
from apportion._kube.client import Selection
from apportion._kube.errors import KubeError
from apportion._kube.resources import EVENTS, Key
from apportion._manifests import kinds
from apportion._manifests.kueue import names, transitions
from apportion._manifests.objects import Object, Ref

_MALFORMED = "Malformed"


class CleanupReconciler:
    def __init__(self, context: Context) -> None:
        self.status_queue: StatusQueue[Ref] = StatusQueue(self._write, context.work_queue)
        self._context, self._sync = context, context.sync
        self._admits = "admit" in context.sync.engine.options.stages
        context.sync.invalid.on_new = self.status_queue.add

    def note(self, obj: Object) -> None:
        if self._is_kept_by_kueue(obj):
            self.status_queue.add(obj.ref)

    def reconcile(self, work: WorkRecord) -> Write | None:
        matters = work.waiting or work.queued
        if matters and work.unseen_owner and not work.is_orphan:
            return partial(self._look_for_owner, work, *work.unseen_owner)
        return None

    async def _look_for_owner(self, work: WorkRecord, owner: Ref, uid: str) -> None:
        store = self._sync.store
        try:
            raw = await self._context.writer.fetch(owner[:2], Key(*owner[2:]))
        except KubeError as error:
            raise WriteRefused(owner[:2], "/".join(owner[2:]), error) from None
        if raw is None or raw["metadata"]["uid"] != uid:
            work.is_orphan = work.unseen_owner == (owner, uid)
        elif store.answered(raw) is not store.get(owner):
            raise WriteRefused(owner[:2], "/".join(owner[2:]), None)  # its watch will catch up

    def _is_kept_by_kueue(self, obj: Object) -> bool:
        """Whether a Pod is deleted, but has Kueue's finalizer."""
        is_deleted = self._admits and obj.meta.deletion_timestamp and obj.group_kind == kinds.POD
        return bool(is_deleted) and transitions.has_finalizer(obj, names.MANAGED)

    async def _write(self, ref: Ref) -> bool:
        if (obj := self._sync.store.get(ref)) is None:
            return False
        work = self._sync.containing(ref)
        if self._is_kept_by_kueue(obj) and not (work and work.pods):  # a group may still need it
            await self._context.writer.drop_finalizer(obj, names.MANAGED)
            return True
        if not (problem := self._sync.invalid.problem(ref)):
            return False
        # A restart finds the same faults, and must not report them again.
        fields = f"involvedObject.uid={obj.meta.uid},reason={_MALFORMED}"
        selection = Selection(obj.namespace or "default", fields)
        try:
            told = await self._context.writer.client.list_all(EVENTS, selection)
        except KubeError as error:
            raise WriteRefused(obj.group_kind, obj.subject, error) from None
        if not any(e.get("message") and problem.startswith(e["message"]) for e in told.objects):
            self._context.recorder.record(obj.raw, _MALFORMED, problem, warning=True)
        return True
