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


class Baseline:
    """How all but one piece of work fares in the plan of the unchanged input."""

    def __init__(self, key: str, engine: Engine) -> None:
        self._key = key
        self._victims = {victim for victim, _ in _victims(engine)}
        self._progress = {work.key: _progress(work) for work in engine.works() if work.key != key}

    def side_effects(self, engine: Engine) -> SideEffects:
        """How another plan is worse for them."""
        evicted = {
            victim: work
            for victim, work in _victims(engine)
            if victim not in self._victims and work != self._key
        }
        counted = set(evicted.values())
        held = (
            key
            for key, before in self._progress.items()
            if key not in counted and (work := engine.work(key))
            if any(map(lt, _progress(work), before))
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
    admitted = pods = 0
    for unit in work.units:
        admitted += unit.is_admitted
        pods += sum(unit.cluster.packer.running(unit.key).values())
    return work.is_running, admitted, not work.lacks_clusters, pods
