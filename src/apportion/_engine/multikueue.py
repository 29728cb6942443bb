"""What a MultiKueue manager does with a Workload that has quota: it finds a worker to admit it.

Each nominated worker queues a copy. The first to admit its copy runs the work, and the other copies
are deleted. A plan nominates further workers as soon as all else has settled, where a simulation
waits for the round to end.
"""

from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from apportion._engine.decisions import Admitted, Decision, Dispatched, Evicted, Interrupted
from apportion._engine.pack_stage import PackStage
from apportion._engine.state import FleetState
from apportion._engine.units import Units
from apportion._engine.work_state import SchedulingUnit
from apportion._model.frozen import FrozenMap
from apportion._model.multikueue import (
    ROUND_SECONDS,
    MultiKueueSettings,
    WorkerChoice,
    WorkerFact,
    WorkerLost,
    Workers,
)
from apportion._model.workloads import Eviction, Workload


class MultiKueue:
    """A `PeerController`. `evict` stops a Workload as any other eviction does."""

    def __init__(
        self,
        settings: MultiKueueSettings,
        state: FleetState,
        units: Units,
        pack: PackStage,
        evict: Callable[[SchedulingUnit, Eviction], None],
    ) -> None:
        self._settings, self._state, self._units, self._pack = settings, state, units, pack
        self._evict, self._journal = evict, state.journal
        self._touched: dict[str, None] = {}  # work
        self._evicted: dict[str, Eviction] = {}  # by victim, on the manager or in a worker
        self._preemptors: dict[str, None] = {}  # the copies that had to preempt
        self._new: dict[SchedulingUnit, None] = {}  # to be dispatched, in the order of admission
        self._rounds: dict[SchedulingUnit, float] = {}  # when more workers are nominated
        self._down: dict[str, float | None] = {}  # when each worker is given up on, once known
        self._lost: dict[SchedulingUnit, float] = {}  # likewise, for the Workloads there

    def touch(self, key: str) -> None:
        if (work := self._state.works.get(key)) and work.spec.workers:
            self._journal.put(self._touched, key, None)

    def observe(self, decision: Decision) -> None:
        if isinstance(decision, Evicted):
            eviction = decision.eviction
            if decision.cluster and eviction.preemptor:
                self._journal.put(self._preemptors, eviction.preemptor, None)
            if self._state.works[decision.work].spec.workers:
                self._journal.put(self._evicted, eviction.victim, eviction)
        if isinstance(decision, Admitted | Evicted):
            self.touch(decision.work)

    def set_reachable(self, name: str, *, is_reachable: bool) -> None:
        if is_reachable:
            self._journal.pop(self._down, name)
        else:
            self._journal.put(self._down, name, None)
        for key in sorted(self._state.works):
            self.touch(key)

    def next_due(self) -> float | None:
        return min((*self._rounds.values(), *self._lost.values()), default=None)

    def begin(self) -> None:
        """Adopt what the input records, before any copy that has not won could get nodes."""
        now = self._state.now
        for name in [name for name, until in self._down.items() if until is None]:
            self._journal.put(self._down, name, now + self._settings.worker_lost_timeout)
        for home in [home for home, until in self._lost.items() if until <= now]:
            self._journal.pop(self._lost, home)
            self.touch(home.work.key)
        for work in filter(None, map(self._state.works.get, self._touched)):
            for home in work.home_units:
                if home.nomination is None:
                    self._adopt(home)

    def finish(self) -> bool:
        touched, changed = self._touched, False
        self._journal.edit(self)._touched = {}
        for work in filter(None, map(self._state.works.get, touched)):
            for home in work.home_units:
                changed |= self._reconcile(home)
        if changed:
            return True
        # One at a time, so that a copy that is about to be deleted keeps no other from its quota.
        return any(map(self._nominate, iter(self._next_to_nominate, None)))

    def _adopt(self, home: SchedulingUnit) -> None:
        recorded = _workers(home).recorded.get(_workload(home).name, WorkerChoice())
        self._journal.edit(home).nomination = recorded
        for name, copy in home.copies().items():
            if name != recorded.worker:
                self._journal.edit(copy).is_candidate = True
            elif _workload(copy).evicting:
                self._journal.put(self._evicted, copy.key, Eviction(copy.key, "", "Evicted"))

    def _reconcile(self, home: SchedulingUnit) -> bool:
        """Bring a Workload and its copies into step. Return whether any of them changed."""
        admission, workers = home.cluster.admitter.admission(home.key), _workers(home)
        changed = False
        if self._journal.pop(self._evicted, home.key) or admission is None:
            changed = self._reset(home)
        if admission is None:
            return changed
        if home.eviction:  # it has quota again
            self._journal.edit(home).eviction = None
        if _nomination(home).worker:
            return self._watch(home)
        if admission.awaited_checks != (workers.check,):
            return changed
        if workers.rejection:
            self._set_check(home, "Rejected", workers.rejection)
            return True
        copies = home.copies()
        admitted = [copies[n] for n in workers.names if n in copies and copies[n].is_admitted]
        if reachable := [each for each in admitted if each.cluster.name not in self._down]:
            self._choose(home, min(reachable, key=lambda each: each.key in self._preemptors))
            return True
        if home not in self._new:
            self._journal.put(self._new, home, None)
        return changed

    def _watch(self, home: SchedulingUnit) -> bool:
        """A Workload goes back to its queue if its worker evicts it, or stays out of reach."""
        name, workers, work = _nomination(home).worker, _workers(home), home.work
        copy = home.copies().get(name)
        if copy and (eviction := self._journal.pop(self._evicted, copy.key)):
            why = f"in its worker {name} it is {eviction if eviction.cluster_queue else 'evicted'}"
            self._set_check(home, "Retry", why)
            return True
        until = -inf if name in workers.unreachable else self._down.get(name)
        if until is not None and until <= self._state.now:
            self._set_check(home, "Retry", f"its worker {name} cannot be reached")
            return True
        if until is not None and not work.outage:
            self._journal.put(self._lost, home, until)
            self._journal.edit(work).outage = WorkerLost(name)
            self._state.report(Interrupted(work.key))
        elif until is None and self._journal.pop(self._lost, home) is not None:
            self._journal.edit(work).outage = None
            self._state.report(Dispatched(work.key, name))
        if copy is None and name in workers.names and self._is_usable(workers, name):
            self._add_copy(home, name, is_candidate=False)  # the worker's input lacks it
            return True
        return False

    def _next_to_nominate(self) -> SchedulingUnit | None:
        if self._new:
            self._journal.pop(self._new, home := next(iter(self._new)))
            return home
        first = min(self._rounds, key=self._rounds.__getitem__, default=None)
        is_timed = self._state.options.is_simulated
        if first is None or (is_timed and self._rounds[first] > self._state.now):
            return None
        self._journal.put(self._rounds, first, -inf)
        return first

    def _nominate(self, home: SchedulingUnit) -> bool:
        """Give each nominated worker a copy. Return whether any is new."""
        if self._state.works.get(home.work.key) is not home.work:
            self._journal.pop(self._rounds, home)
            return False
        nomination, workers = self._with_next_round(home), _workers(home)
        self._journal.edit(home).nomination = nomination
        usable = (name for name in nomination.nominated if self._is_usable(workers, name))
        lacking = [name for name in usable if name not in home.copies()]
        for name in lacking:
            self._add_copy(home, name, is_candidate=True)
        return bool(lacking)

    def _with_next_round(self, home: SchedulingUnit) -> WorkerChoice:
        old, workers, settings = _nomination(home), _workers(home), self._settings
        if workers.together and home is not (first := home.work.home_units[0]):
            return replace(old, nominated=tuple(filter(None, [_nomination(first).worker])))
        if settings.dispatcher == "all-at-once":
            return replace(old, nominated=workers.names, rounds=1)
        if settings.dispatcher == "external" or self._rounds.get(home, -inf) > -inf:
            return old
        names = workers.names if settings.keeps_order else sorted(workers.names)
        left = [name for name in names if name not in old.nominated]
        # A round that the input records is taken to have only just begun.
        count = 0 if old.nominated and not old.rounds else settings.step_size
        self._journal.pop(self._rounds, home)
        if left[count:]:
            start = (
                self._state.now if self._state.options.is_simulated else old.rounds * ROUND_SECONDS
            )
            self._journal.put(self._rounds, home, start + ROUND_SECONDS)
        nominated = (*old.nominated, *left[:count])
        return replace(old, nominated=nominated, rounds=old.rounds + 1) if left else old

    def _is_usable(self, workers: Workers, name: str) -> bool:
        is_out = name in workers.unreachable or name in workers.unknown or name in self._down
        return name in workers.names and not is_out

    def _add_copy(self, home: SchedulingUnit, name: str, *, is_candidate: bool) -> None:
        work, state = home.work, self._state
        assert work.spec.copies is not None
        workload = work.spec.copies.workloads(name, 0)[work.home_units.index(home)]
        copy = self._units.put_queued(work, state.cluster(name), workload.replacement(state.now))
        self._journal.edit(copy).is_candidate = is_candidate
        self._journal.edit(work).member_units += (copy,)

    def _choose(self, home: SchedulingUnit, winner: SchedulingUnit) -> None:
        name, work = winner.cluster.name, home.work
        facts = () if self._state.options.is_simulated else self._facts(home, winner)
        self._journal.edit(home).nomination = replace(_nomination(home), worker=name, facts=facts)
        self._remove_copies(home, but=winner)
        self._journal.pop(self._evicted, winner.key)
        self._journal.edit(winner).is_candidate = False
        self._units.requeue(winner)
        self._set_check(home, "Ready")
        self._state.report(Dispatched(work.key, name))
        if _workers(home).together:
            self.touch(work.key)

    def _facts(self, home: SchedulingUnit, winner: SchedulingUnit) -> tuple[WorkerFact, ...]:
        facts = {each.name: each for each in home.worker_facts()}
        for name, copy in home.copies().items():
            if copy is winner:
                facts[name] = WorkerFact(name, "chosen")
            elif copy.key in self._preemptors and winner.key not in self._preemptors:
                facts[name] = WorkerFact(name, "must-preempt")
        return tuple(facts.values())

    def _set_check(self, home: SchedulingUnit, state: str, why: str = "") -> None:
        admitter, check, now = home.cluster.admitter, _workers(home).check, self._state.now
        assert home.timed is not None
        admission = admitter.admission(home.key)
        assert admission is not None
        workload = replace(home.timed, admission=admission, evicting=False, requeue_at=None)
        if state == "Ready":
            admitter.put_workload(
                replace(workload, checks=FrozenMap(workload.checks | {check: state}))
            )
            return
        self._reset(home)
        # Kueue deactivates a rejected Workload, and queues one that is to retry as if it were new.
        checks = FrozenMap({check: state} if state == "Rejected" else {})
        workload = replace(workload, checks=checks, queued_at=now)
        self._journal.edit(home).timed = workload
        self._evict(home, replace(admitter.evict(workload, "AdmissionCheck", why, now), cause=why))

    def _reset(self, home: SchedulingUnit) -> bool:
        """Forget a Workload's workers, and delete its copies. Return whether it had any."""
        had_copies = bool(home.copies())
        self._remove_copies(home)
        self._journal.pop(self._lost, home)
        self._journal.edit(home).nomination = WorkerChoice()
        if home.work.outage:
            self._journal.edit(home.work).outage = None
        return had_copies

    def _remove_copies(self, home: SchedulingUnit, but: SchedulingUnit | None = None) -> None:
        work, gone = home.work, [each for each in home.copies().values() if each is not but]
        self._journal.pop(self._new, home)
        self._journal.pop(self._rounds, home)
        for copy in home.copies().values():
            self._journal.pop(self._preemptors, copy.key)
        for copy in gone:
            self._journal.pop(self._evicted, copy.key)
            self._units.remove(copy)
            self._pack.release(copy)
        if gone:
            kept = tuple(each for each in work.member_units if each not in gone)
            self._journal.edit(work).member_units = kept
            self._state.on_capacity_freed()


def _workers(home: SchedulingUnit) -> Workers:
    assert home.work.spec.workers is not None
    return home.work.spec.workers


def _workload(unit: SchedulingUnit) -> Workload:
    assert unit.workload is not None
    return unit.workload


def _nomination(home: SchedulingUnit) -> WorkerChoice:
    return home.nomination or WorkerChoice()
