"""Small duties that belong to no one stage."""

from functools import partial

from apportion._kube.client import Client, Selection
from apportion._kube.controller import lifecycle
from apportion._kube.controller.desk import Desk
from apportion._kube.controller.outbox import Act, Reports
from apportion._kube.controller.records import Family
from apportion._kube.controller.writer import Refused
from apportion._kube.errors import KubeError
from apportion._kube.resources import EVENTS, Key
from apportion._manifests import kinds
from apportion._manifests.objects import KUEUE, Object, Ref

_POD_FINALIZER = f"{KUEUE}/managed"
_MALFORMED = "Malformed"


class Housekeeping:
    def __init__(self, desk: Desk, client: Client) -> None:
        self.reports: Reports[Ref] = Reports(self._report, desk.outbox)
        self._desk = desk
        self._client = client
        self._mirror = desk.mirror
        self._admits = "admit" in desk.mirror.engine.options.stages
        desk.mirror.complaints.on_new = self.reports.add

    def note(self, obj: Object) -> None:
        if obj.group_kind == kinds.POD and self._is_held_by_kueue(obj):
            self.reports.add(obj.ref)

    def next_act(self, family: Family) -> Act | None:
        matters = family.waiting or family.ticket
        if matters and family.unseen_owner and not family.is_orphan:
            return partial(self._look_for_owner, family, *family.unseen_owner)
        return None

    async def _look_for_owner(self, family: Family, owner: Ref, uid: str) -> None:
        store = self._mirror.store
        try:
            raw = await self._desk.writer.fetch(owner[:2], Key(*owner[2:]))
        except KubeError as error:
            raise Refused(owner[:2], "/".join(owner[2:]), error) from None
        if raw is None or raw["metadata"]["uid"] != uid:
            family.is_orphan = family.unseen_owner == (owner, uid)
        elif store.answered(raw) is not store.get(owner):
            raise Refused(owner[:2], "/".join(owner[2:]), None)  # its watch will catch up

    def _is_held_by_kueue(self, pod: Object) -> bool:
        """Whether a Pod that Kueue queued cannot be deleted, now that Kueue has gone."""
        is_deleted = self._admits and pod.meta.deletion_timestamp
        return bool(is_deleted) and lifecycle.has_finalizer(pod, _POD_FINALIZER)

    async def _report(self, ref: Ref) -> bool:
        if (obj := self._mirror.store.get(ref)) is None:
            return False
        if obj.group_kind == kinds.POD and self._is_held_by_kueue(obj):
            await self._desk.writer.drop_finalizer(obj, _POD_FINALIZER)
            return True
        if not (problem := self._mirror.complaints.about(ref)):
            return False
        # A restart finds the same faults, and must not report them again.
        fields = f"involvedObject.uid={obj.meta.uid},reason={_MALFORMED}"
        try:
            told = await self._client.list_all(
                EVENTS, Selection(obj.namespace or "default", fields=fields)
            )
        except KubeError as error:
            raise Refused(obj.group_kind, obj.subject, error) from None
        if not any(
            each.get("message") and problem.startswith(each["message"]) for each in told.objects
        ):
            self._desk.recorder.record(obj.raw, _MALFORMED, problem, warning=True)
        return True
