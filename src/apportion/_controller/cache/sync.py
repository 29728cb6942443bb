"""Keeping the engine's state equal to the cluster's, plus the decisions not yet written."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from apportion._controller.cache.assumed import AssumedWorkloads
from apportion._controller.cache.bound_pods import BoundPods
from apportion._controller.cache.cluster_config import ClusterConfig, Invalidation
from apportion._controller.cache.families import Families
from apportion._controller.cache.invalid_objects import InvalidObjects
from apportion._controller.cache.records import Errand, Member, WorkloadRecord, WorkRecord
from apportion._controller.cache.store import Store
from apportion._controller.cache.watched_kinds import OWNERS
from apportion._controller.cache.works import Works
from apportion._engine import Engine, count_pods
from apportion._kube.resources import ApiResource
from apportion._kube.tasks import run_slice, until
from apportion._manifests import kinds
from apportion._manifests.objects import GroupKind, Object
from apportion._model.events import ExpectPods, Put, Remove
from apportion._model.work import Work
from apportion._model.workloads import Workload

log = logging.getLogger(__name__)

_IN_FAMILIES = frozenset((*OWNERS, *kinds.BINDINGS, kinds.POD, kinds.WORKLOAD))
_FEWEST_BETWEEN_MIXES = 10


class EngineSync:
    """With `as_onlooker`, the engine gets only what other schedulers have done, and the queues."""

    def __init__(
        self,
        engine: Engine,
        store: Store,
        followed: Mapping[GroupKind, ApiResource],
        invalid: InvalidObjects,
        configuration: Object | None,
        *,
        as_onlooker: bool = False,
    ) -> None:
        self.engine = engine
        self.store = store
        self.invalid = invalid
        self.families = Families(store, followed)
        self.config = ClusterConfig(engine, store, invalid, configuration)
        self.occupancy = BoundPods(engine, self.config, invalid)
        self._as_onlooker = as_onlooker
        version = followed[kinds.WORKLOAD].version if kinds.WORKLOAD in followed else ""
        self.tickets = AssumedWorkloads(engine, self.config, invalid, version)
        self.works = Works(engine, self.families, self.config, self.occupancy, self.tickets)
        self._with_volumes: set[WorkRecord] = set()
        self._until_next_mix = 1

    def changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj is not None
        if new is None:
            self.invalid.forget(obj.ref)
        if obj.group_kind in _IN_FAMILIES:
            self.families.changed(old, new)
        else:
            self.config.changed(obj.ref)

    async def sync(self, is_current: Callable[[], bool]) -> dict[WorkRecord, None]:
        """Tell the engine all that has changed, also during the pauses. The families concerned."""
        fed: dict[WorkRecord, None] = {}
        await until(is_current)
        while not run_slice(self._steps(fed)):
            await asyncio.sleep(0)
            await until(is_current)
        return fed

    def _steps(self, fed: dict[WorkRecord, None]) -> Iterator[None]:
        """May be dropped at any step. If anything changes meanwhile, it must be."""
        families, config = self.families, self.config
        yield from config.steps()
        if reach := config.take_reach():
            self._spread(reach)
        while config.changed_nodes:
            self.occupancy.disturb(config.changed_nodes.pop())
        while families.departed:
            self.engine.apply(Remove(families.departed.pop()))
            yield
        for family in list(families.dirty):
            fed[family] = None
            try:
                self._feed(family, families.dirty.pop(family))
            except Exception:  # One family must not stop the others.
                log.exception("cannot follow a piece of work", extra={"work": family.key})
            yield
        self.invalid.warn(config.notices)
        config.notices.clear()
        if self._until_next_mix <= 0:
            self._expect()

    def _withdraw_moved(self, family: WorkRecord) -> None:
        """A Workload that has changed families must leave the one before it joins the other."""
        parts, by_key = self.engine.hub.units, self.families.by_key
        keys = (ticket.obj.key for ticket in family.tickets.values())
        for each in (family, *(by_key[parts[key].task.work.key] for key in keys if key in parts)):
            if each.work and any(self._has_left(each, one) for one in each.work.workloads):
                self._put(each, None)

    def _has_left(self, family: WorkRecord, workload: Workload) -> bool:
        ticket = self.families.tickets.get(workload.key)
        return ticket is not None and ticket.family is not family

    def _spread(self, reach: Invalidation) -> None:
        everyone = reach is not Invalidation.WITH_VOLUMES
        for family in list(self.families.by_key.values() if everyone else self._with_volumes):
            if Invalidation.ALL in reach or (
                Invalidation.WITH_VOLUMES in reach and family in self._with_volumes
            ):
                for member in family.waiting.values():
                    member.template = None
                if family.waiting or family.tickets or family.job:
                    self.families.touch(family)
            if Invalidation.JOBS in reach and family.job and family.ticket:
                family.seated_at = -1  # a flavor may mean other nodes now
                self.families.touch(family)
            if Invalidation.BINDINGS in reach and family.errand:
                self._reopen(family, family.errand)

    def _reopen(self, family: WorkRecord, errand: Errand) -> None:
        """A binding that never settles, such as a duplicated one, follows the set of clusters."""
        if family.work and errand.binding and not errand.binding.skip_reason:
            paused = replace(errand.binding, skip_reason="suspended")
            self.engine.apply(Put(replace(family.work, binding=paused)))
            self.families.touch(family)

    def _feed(self, family: WorkRecord, members: Iterable[Member]) -> None:
        self._withdraw_moved(family)
        owner = family.owner
        self.works.read_top(family)
        live = [ticket for ticket in family.tickets.values() if self.tickets.read(ticket)]
        live.sort(key=_seniority)
        family.ticket, family.gang = live[0] if live else None, {}
        for member in members if family.owner == owner else family.members.values():
            ticket = family.ticket or self.works.named_ticket(member)
            self.occupancy.update(member, ticket.workload if ticket else None)
        compose = self.works.looked_on if self._as_onlooker else self.works.of
        self._put(family, compose(family, live))
        if _has_volumes(family):
            self._with_volumes.add(family)
        else:
            self._with_volumes.discard(family)
        self.families.retire(family)

    def _put(self, family: WorkRecord, work: Work | None) -> None:
        if work:
            self._until_next_mix -= work.packs and not family.work
            self.engine.apply(Put(work))
        elif family.work:
            self.engine.apply(Remove(family.work))
        family.work = work

    def _expect(self) -> None:
        """Count the shapes again once as much work has come as there was, so at a constant cost."""
        families = self.families.by_key.values()
        mix = count_pods(family.work for family in families if family.work)
        idle = (family.members.values() for family in families if not family.work)
        mix += Counter(m.pod.template.requirements for members in idle for m in members if m.pod)
        self.engine.apply(ExpectPods(mix))
        self._until_next_mix = max(len(families), _FEWEST_BETWEEN_MIXES)


def _seniority(ticket: WorkloadRecord) -> tuple[bool, float, str]:
    assert ticket.workload is not None
    return ticket.workload.admission is None, ticket.workload.created, ticket.obj.name


def _has_volumes(family: WorkRecord) -> bool:
    """Whether a claim or volume could change where the family's Pods may go."""
    specs = [member.obj.raw["spec"] for member in family.waiting.values()]
    if family.ticket:
        pod_sets = family.ticket.obj.raw["spec"]["podSets"]
        specs += [each.get("template", {}).get("spec", {}) for each in pod_sets]
    return any(
        "persistentVolumeClaim" in each for spec in specs for each in spec.get("volumes", ())
    )
