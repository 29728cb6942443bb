"""The room that Pods use, whoever bound them."""

from collections.abc import Iterable

from msgspec.structs import replace

from apportion._controller.cache.cluster_config import ClusterConfig
from apportion._controller.cache.invalid_objects import InvalidObjects, salvaged
from apportion._controller.cache.records import Member
from apportion._engine import Engine
from apportion._manifests.jobs.roles import MAIN
from apportion._manifests.join.pods import Membership
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject
from apportion._model.events import Put, Remove
from apportion._model.packing import NodeReservation
from apportion._model.pods import Pod
from apportion._model.workloads import Workload


class BoundPods:
    """Also keeps a clock of surprises, since a seat may be stale by the time that it is used."""

    def __init__(self, engine: Engine, config: ClusterConfig, invalid: InvalidObjects) -> None:
        self.clock = 0
        self._engine = engine
        self._config = config
        self._invalid = invalid
        self._disturbed: dict[str, int] = {}  # by node; "" stands for all

    def update(self, member: Member, workload: Workload | None) -> None:
        """`workload` is the one that the Pod runs under, in its own family or not."""
        old, new = member.pod, None
        if member.state in ("bound", "terminating"):

            def read(obj: Object) -> Pod:
                return self.read(member, workload, obj)

            new = self._invalid.reading(member.obj, read) or salvaged(member.obj, read) or old
        if new == old:
            return
        member.pod = new
        if new is None:
            assert old is not None
            self._engine.apply(Remove(old))
            return
        self._engine.apply(Put(new))
        is_expected = member.assumed or (old and old.node == new.node)
        if not is_expected or (old and old.template != new.template):
            self.disturb("" if new.template.anti_affinity else new.node)

    def read(self, member: Member, workload: Workload | None, obj: Object) -> Pod:
        """A Pod as it is, or would be, on a node."""
        family, pod = member.family, PodObject.of(obj)
        if not pod.spec.node_name:
            pod = replace(pod, spec=replace(pod.spec, node_name=member.assumed or "some node"))
        membership = Membership(family.owner, (), [workload] if workload else ())
        (read,) = membership.pods([pod], self._config.env.templates)
        if read.owner != family.owner:
            return replace(read, owner=family.owner, pod_set=MAIN)
        return read

    def disturb(self, node: str = "") -> None:
        self.clock += 1
        if not node:
            self._disturbed.clear()
        self._disturbed[node] = self.clock

    def is_fresh(self, seats: Iterable[NodeReservation], since: int) -> bool:
        """Whether nothing that the engine did not plan has happened on these seats' nodes."""
        if since == self.clock:
            return True
        nodes = ("", *(seat.node for seat in seats))
        return all(self._disturbed.get(node, 0) <= since for node in nodes)
