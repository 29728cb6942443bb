"""What one piece of work, or a remedy for it, costs other work."""

from collections.abc import Iterator
from operator import lt

from msgspec import Struct

from apportion._engine import Engine, UnitView, WorkView
from apportion._model.outcome import scoped
from apportion._model.packing import pod_key


class SideEffects(Struct, frozen=True):
    evicts: tuple[str, ...] = ()  # Workloads and Pods that run in the input
    holds_back: tuple[str, ...] = ()  # other work, which gets less far than it would have


def side_effects(key: str, before: Engine, after: Engine) -> SideEffects:
    """How the second plan is worse than the first, for all but one piece of work."""
    spared = {victim for victim, _ in _victims(before)}
    evicted = {victim: work for victim, work in _victims(after) if victim not in spared}
    evicted = {victim: work for victim, work in evicted.items() if work != key}
    counted = {key, *evicted.values()}
    held = (
        work.key
        for work in before.works()
        if work.key not in counted and (later := after.work(work.key))
        if any(map(lt, _progress(later), _progress(work)))
    )
    return SideEffects(tuple(sorted(evicted)), tuple(sorted(held)))


def victims_of(work: WorkView, engine: Engine) -> list[str]:
    """The Workloads and Pods that it preempts."""
    keys = {unit.key for unit in work.units}
    found = {victim for unit in work.units for victim, _ in _preempted_pods(unit)}
    for unit in (unit for other in engine.works() for unit in other.units):
        if (eviction := unit.first_eviction) and eviction.preemptor in keys:
            found.add(unit.key)
    return sorted(found)


def preemptors_of(key: str, engine: Engine) -> list[str]:
    """The work whose pods displace some of this work's Pods from their nodes."""
    units = (unit for other in engine.works() for unit in other.units)
    return sorted({u.work.key for u in units if any(of == key for _, of in _preempted_pods(u))})


def _victims(engine: Engine) -> Iterator[tuple[str, str]]:
    """Each Workload or Pod that the plan stops, with the key of its work."""
    for work in engine.works():
        for unit in work.units:
            if unit.first_eviction:
                yield unit.key, work.key
            yield from _preempted_pods(unit)


def _preempted_pods(unit: UnitView) -> Iterator[tuple[str, str]]:
    for pod in unit.packing.preempted if unit.packing else ():
        if not pod.terminating:
            owner = unit.cluster.units.get(pod.owner)
            yield scoped(unit.cluster.name, pod_key(pod)), owner.work.key if owner else pod.owner


def _progress(work: WorkView) -> tuple[bool, int, bool, int]:
    """Whether it runs, its Workloads with quota, whether it has clusters, and its pods on nodes."""
    admitted = sum(unit.is_admitted for unit in work.units)
    pods = sum(sum(unit.cluster.packer.running(unit.key).values()) for unit in work.units)
    return work.is_running, admitted, not work.lacks_clusters, pods
