"""When pending Workloads should get quota, if no more arrive and each runs for its whole limit."""

import asyncio
import time
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import takewhile

from msgspec.structs import replace

from apportion._admit import Admitter
from apportion._controller.cache.sync import EngineSync
from apportion._kube.tasks import run_in_slices
from apportion._model.journal import Journal
from apportion._model.nodes import Node
from apportion._model.pods import Namespace, Pod
from apportion._model.queues import ClusterQueue, Flavor, LocalQueue, QueueSetting
from apportion._model.workloads import Workload

_LONGEST_SECONDS = 1  # of CPU for one forecast; work that it does not reach gets no estimate
_SHARE = 0.2  # of the time, at most
_FRESH_SECONDS = 5

_Setting = QueueSetting | Namespace | Node | Pod


class StartEstimates:
    """A forecast runs the scheduler on a copy of one cohort tree, so the engine can go on."""

    def __init__(self, sync: EngineSync) -> None:
        self._sync, self._hub = sync, sync.engine.hub
        # By key: when its forecast was made, and its start.
        self._starts: dict[str, tuple[float, float | None]] = {}
        self._not_before = 0.0

    def needs_forecast(self, key: str) -> bool:
        """Whether a running Workload's end is known, and no recent forecast has this one."""
        queries = self._hub.admitter.queries()
        tree = queries.cohort_tree(self._hub.admitter.cluster_queue(key))
        if not self._is_fresh(key):
            self._starts.pop(key, None)
        return key not in self._starts and any(map(queries.knows_a_run_time, tree))

    def start(self, key: str) -> float | None:
        """Ask after `needs_forecast`, and any forecast that it calls for."""
        return self._starts[key][1] if key in self._starts else None

    async def rest(self) -> None:
        """Wait until there is time for another forecast."""
        await asyncio.sleep(self._not_before - time.monotonic())

    async def forecast(self, key: str) -> None:
        """Call it while the engine is settled. It is read only before the first pause."""
        admitter, queries = self._hub.admitter, self._hub.admitter.queries()
        tree, started = queries.cohort_tree(admitter.cluster_queue(key)), time.monotonic()
        units = (self._hub.units[each] for name in tree for each in queries.workloads(name))
        workloads = [(u.workload, admitter.admission(u.key)) for u in units if u.workload]
        forecast, deadline = _Forecast(time.time()), time.process_time() + _LONGEST_SECONDS
        given = (replace(workload, admission=admission) for workload, admission in workloads)
        steps = forecast.steps(self._settings(set(tree)), given)
        await run_in_slices(takewhile(lambda _: time.process_time() < deadline, steps))
        now = time.monotonic()
        self._not_before = started + (now - started) / _SHARE
        self._starts = {each: found for each, found in self._starts.items() if self._is_fresh(each)}
        pending = (workload.key for workload, admission in workloads if not admission)
        self._starts |= {each: (now, forecast.starts.get(each)) for each in pending}

    def _is_fresh(self, key: str) -> bool:
        return key in self._starts and time.monotonic() - self._starts[key][0] < _FRESH_SECONDS

    def _settings(self, tree: set[str]) -> list[_Setting]:
        config = self._sync.config
        # No Pod becomes ready in a forecast, so none may be waited for.
        settings: list[_Setting] = [replace(config.settings, pods_ready=None)]
        has_topology = any(isinstance(v, Flavor) and v.topology for v in config.values.values())
        for value in config.values.values():
            if isinstance(value, ClusterQueue) and value.name not in tree:
                continue
            if isinstance(value, LocalQueue) and value.cluster_queue not in tree:
                continue
            if isinstance(value, _Setting) and (has_topology or not isinstance(value, Node)):
                settings.append(value)
        return settings + list(self._sync.bound_pods.pods.values() if has_topology else ())


class _Forecast:
    """Its steps fill `starts`. Work that is not short of quota now gets no entry."""

    def __init__(self, now: float) -> None:
        self.starts: dict[str, float] = {}
        self._admitter = Admitter(Journal())
        self._first = self._now = now
        self._ends: list[tuple[float, str]] = []  # a heap
        self._waiting: set[str] = set()

    def steps(self, settings: list[_Setting], workloads: Iterator[Workload]) -> Iterator[object]:
        for setting in settings:
            self._admitter.put(setting)
            yield None
        for workload in workloads:
            self._put(workload)
            yield None
        yield from self._settle()
        while self._waiting and self._ends:
            self._now = max(self._now, self._ends[0][0])
            while self._ends and self._ends[0][0] <= self._now:
                end, key = heappop(self._ends)
                if self._admitter.queries().end(key) == end:  # or else it was preempted
                    self._admitter.remove_workload(key)
                yield None
            yield from self._settle()

    def _put(self, workload: Workload) -> None:
        self._admitter.put_workload(workload)
        if workload.evicting:
            self._admitter.release(workload.key, requeue=True)
        elif workload.admission:
            self._note_end(workload.key)
        else:
            self._waiting.add(workload.key)

    def _settle(self) -> Iterator[object]:
        while cycle := (yield from self._admitter.cycle(self._now)):
            for key, _ in cycle.admitted:
                self._note_end(key)
                if key in self._waiting and self._now > self._first:
                    self.starts[key] = self._now
                self._waiting.discard(key)
            for eviction in cycle.evicted:
                self._admitter.release(eviction.victim, requeue=True)

    def _note_end(self, key: str) -> None:
        if (end := self._admitter.queries().end(key)) is not None:
            heappush(self._ends, (end, key))
