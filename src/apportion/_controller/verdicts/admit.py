"""Judging admissions and evictions.

Kueue does not decide in the state that a watch shows just before its write. It may have yet to see
the last changes, and it tries inadmissible Workloads again only a second after quota is freed. So
a decision that the engine would not make now is put down to timing if the engine makes exactly that
decision in a state that the cluster was in within `history.SECONDS`, leaving out only Workloads
that Kueue can have had yet to requeue. No rule of quota, flavors or preemption is ever waived.
"""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from apportion._controller.cache.sync import EngineSync
from apportion._controller.verdicts.history import Change, History, set_workload
from apportion._controller.verdicts.report import (
    AGREED,
    DIFFERED,
    NOT_COMPARED,
    TIMING,
    UNSEEN,
    Verdict,
)
from apportion._engine import Admitted, Decision, Evicted
from apportion._kube.tasks import run_in_slices
from apportion._manifests.conditions import condition
from apportion._manifests.kueue.workloads import read_workload
from apportion._manifests.objects import Object
from apportion._model.workloads import Admission

_QUEUE_STOPS = ("ClusterQueueStopped", "LocalQueueStopped")
_ENGINES_EVICTIONS = ("Preempted", "Deactivated", "AdmissionCheck", *_QUEUE_STOPS)
_AWAITING_VICTIMS = "WaitingForPreemptedWorkloads"
_PREEMPTOR = re.compile(r"\(UID: ([^,)]+)")
_REQUEUE_SECONDS = 0.5  # Kueue's second, less the skew between its watch and ours
_LACKS = ("short-of-quota", "no-topology-fit", "exceeds-quota", "no-room-or-quota")
LONGEST_WAIT = 30  # seconds for which a scheduler may leave work that could start


class _Case(NamedTuple):
    """A decision of the other scheduler."""

    subject: str  # the Workload that it served: the one admitted, or the preemptor if known
    queue: str
    is_made_by: Callable[[list[Decision]], bool]
    has_preempted: bool = False  # so its subject heads its queue


class AdmitJudge:
    """Each trial is undone. `now` is when the watch showed the decision, by a monotonic clock."""

    def __init__(self, sync: EngineSync) -> None:
        self.history = History()
        self._sync, self._engine, self._hub = sync, sync.engine, sync.engine.hub
        self._admitter = sync.engine.hub.admitter
        # For work that could start: since when, and when it will have waited too long.
        self._startable: dict[str, tuple[float, float | None]] = {}
        self._oldest_served = float("inf")

    async def admission(self, old: Object, new: Object, now: float) -> Verdict:
        env, key = self._sync.config.env, new.key
        workload = read_workload(new, env)
        if workload is None or workload.admission is None or key not in self._hub.units:
            return UNSEEN
        theirs = _outline(workload.admission)
        has_preempted = condition(old, "QuotaReserved").get("reason") == _AWAITING_VICTIMS
        case = _Case(
            key,
            workload.admission.cluster_queue,
            lambda decisions: _given(decisions, key) == theirs,
            has_preempted,
        )
        self._note_served(key)
        decisions = await self._trial()
        if verdict := await self._agreed_or_timing(case, decisions, now):
            return verdict
        if env.warnings:
            return Verdict(NOT_COMPARED, str(env.warnings[0]))
        return await self._difference(case, theirs, decisions)

    async def eviction(self, new: Object, now: float) -> Verdict:
        evicted, key = condition(new, "Evicted"), new.key
        if (reason := evicted.get("reason", "")) not in _ENGINES_EVICTIONS:
            return Verdict(NOT_COMPARED, f"{reason} is no scheduling decision")
        if key not in self._hub.units:
            return UNSEEN
        queue = self._admitter.cluster_queue(key)
        preemptor = self._preemptor(evicted.get("message", ""), queue)
        case = _Case(preemptor, queue, lambda decisions: key in _victims(decisions))
        self._note_served(preemptor)
        decisions = await self._trial()
        if verdict := await self._agreed_or_timing(case, decisions, now):
            return verdict
        cause = f"{reason}, for {preemptor}" if preemptor else reason
        instead = _listed(self._in_tree(_victims(decisions), queue)) or "nothing"
        message = f"it was evicted ({cause}); apportion would evict {instead}"
        return Verdict(DIFFERED, message, "victims")

    async def left_waiting(self, now: float) -> list[tuple[str, Verdict]]:
        """The Workloads that could have started at every call for `LONGEST_WAIT`, each once.

        The time does not run while the other scheduler serves work that has been able to for as
        long, since it is then only behind.
        """
        with self._engine.transaction() as transaction:
            decisions = await self._settle()
            if not decisions:
                transaction.commit()  # so that later trials start from a settled state
        known, self._startable, late = self._startable, {}, []
        for key in _served(decisions):
            since, deadline = known.get(key, (now, now + LONGEST_WAIT))
            if deadline is not None and self._oldest_served <= since:
                deadline = now + LONGEST_WAIT
            if deadline is not None and deadline <= now:
                action = f"give it {g}" if (g := _given(decisions, key)) else "preempt for it"
                message = f"it still waits; for {now - since:.0f} s apportion would {action}"
                late.append((key, Verdict(DIFFERED, message, "left-waiting")))
                deadline = None
            self._startable[key] = since, deadline
        self._oldest_served = float("inf")
        return late

    def forget_waits(self) -> None:
        """After a time in which decisions may have gone unseen."""
        self._startable = {}

    def _note_served(self, key: str) -> None:
        if startable := self._startable.get(key):
            self._oldest_served = min(self._oldest_served, startable[0])

    def _preemptor(self, message: str, queue: str) -> str:
        """Kueue's message has its UID."""
        if not (found := _PREEMPTOR.search(message)):
            return ""
        queries, records = self._admitter.queries(), self._sync.workloads.records
        keys = (key for name in queries.cohort_tree(queue) for key in queries.workloads(name))
        return next((key for key in keys if records[key].obj.meta.uid == found[1]), "")

    async def _settle(self) -> list[Decision]:
        await run_in_slices(self._engine.steps(int(time.time())))
        return self._engine.take_decisions()

    async def _trial(self) -> list[Decision]:
        with self._engine.transaction():
            return await self._settle()

    async def _agreed_or_timing(
        self, case: _Case, decisions: list[Decision], now: float
    ) -> Verdict | None:
        if case.is_made_by(decisions):
            return Verdict(AGREED)
        tree = self._admitter.queries().cohort_tree(case.queue)
        changes = self.history.recent(now, tree)
        with self._engine.transaction():
            is_ahead = case.has_preempted and self._withhold_its_queue(case)
            if is_ahead and case.is_made_by(decisions := await self._trial()):
                message = "it had preempted, and so stayed at the head of its queue"
                return Verdict(TIMING, message, "preemptor-first")
            if verdict := await self._in_recent_states(case, decisions, changes, now):
                return verdict
            # A head that fails can still hold quota for a cycle, unless it was set aside earlier.
            if not (self._has_turns(case, changes) and self._withhold_inadmissible(case, tree)):
                return None
            if case.is_made_by(decisions := await self._trial()):
                message = "apportion would do the same if work that does not fit took no turns"
                return Verdict(TIMING, message, "batched-requeue")
            return await self._in_recent_states(case, decisions, changes, now)

    async def _in_recent_states(
        self, case: _Case, decisions: list[Decision], changes: list[Change], now: float
    ) -> Verdict | None:
        """Undo the changes one by one. `decisions` are the engine's before the first."""
        with self._engine.transaction():
            for undone in range(len(changes) + 1):
                if undone:
                    change = changes[undone - 1]
                    if case.subject and change.key == case.subject:
                        break  # the scheduler had seen this one, and so all before it
                    change.undo(self._engine)
                    if case.is_made_by(decisions := await self._trial()):
                        message = f"apportion would have done the same {now - change.at:.2f} s ago"
                        return Verdict(TIMING, message, "earlier-state")
                if passed := await self._passed_over(case, decisions, changes[undone:]):
                    message = f"apportion would do the same until {_listed(passed)} is requeued"
                    return Verdict(TIMING, message, "batched-requeue")
        return None

    async def _passed_over(
        self, case: _Case, decisions: list[Decision], earlier: Sequence[Change]
    ) -> list[str]:
        """Workloads that may await a requeue, without which the engine makes the decision."""
        passed = []
        with self._engine.transaction():
            while not case.is_made_by(decisions):
                rivals = self._in_tree(_served(decisions), case.queue)
                if not (rival := self._first_awaiting_requeue(case, rivals, earlier)):
                    return []
                passed.append(rival)
                self._withhold(each.key for each in self._admitter.queries().equivalents(rival))
                decisions = await self._trial()
        return passed

    def _first_awaiting_requeue(
        self, case: _Case, rivals: Iterable[str], earlier: Sequence[Change]
    ) -> str:
        """One that lacked quota just before a recent release, when the subject can have had turns.

        Kueue requeues a whole cohort tree at once, and sets equivalent Workloads aside together.
        """
        queries, admitter = self._admitter.queries(), self._admitter
        equals = {each.key for each in queries.equivalents(case.subject)} if case.subject else ()
        rivals = [
            key
            for key in rivals
            if key not in equals and not queries.head_blocks(admitter.cluster_queue(key))
        ]
        releases = [each.at for each in earlier if each.requeues]
        if not (rivals and releases):
            return ""
        # Otherwise the subject's turn must come from an earlier requeue.
        first = releases[-1] + (0 if self._has_turns(case, earlier) else _REQUEUE_SECONDS)
        lacking: set[str] = set()
        with self._engine.transaction():
            for change in earlier:
                if change.at < first or rivals[0] in lacking:
                    break
                change.undo(self._engine)
                if change.requeues:
                    lacking.update(filter(self._lacks_quota, rivals))
        return next((key for key in rivals if key in lacking), "")

    def _has_turns(self, case: _Case, changes: Sequence[Change]) -> bool:
        """Whether the subject needed no requeue: it is new, or is of those never set aside."""
        if case.has_preempted or any(each.key == case.subject for each in changes if each.key):
            return True
        return self._admitter.queries().head_blocks(self._admitter.cluster_queue(case.subject))

    def _lacks_quota(self, key: str) -> bool:
        """Whether a Workload waits, and could not start even if it were alone."""
        if key not in self._hub.units or not self._admitter.is_queued(key):
            return False
        return self._admitter.why(key).__struct_config__.tag in _LACKS

    def _withhold(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            if (workload := self._hub.units[key].workload) and not workload.admission:
                set_workload(self._engine, key, replace(workload, managed=False))

    def _withhold_inadmissible(self, case: _Case, tree: list[str]) -> bool:
        """Whether there was any that Kueue would try no more until quota is freed."""
        queries = self._admitter.queries()
        keys = [
            k for name in tree if not queries.head_blocks(name) for k in queries.workloads(name)
        ]
        lacking = [key for key in keys if key != case.subject and self._lacks_quota(key)]
        self._withhold(lacking)
        return bool(lacking)

    def _withhold_its_queue(self, case: _Case) -> bool:
        """Whether there was anything ahead of the subject."""
        queries = self._admitter.queries()
        if queries.head_blocks(case.queue) or not queries.ahead(case.subject):
            return False
        self._withhold(key for key in queries.workloads(case.queue) if key != case.subject)
        return True

    async def _difference(self, case: _Case, theirs: str, decisions: list[Decision]) -> Verdict:
        """What the engine does with nothing else waiting tells its order from its other rules."""
        key, queries = case.subject, self._admitter.queries()
        with self._engine.transaction():
            tree = queries.cohort_tree(self._admitter.cluster_queue(key) or case.queue)
            self._withhold(k for name in tree for k in queries.workloads(name) if k != key)
            alone = _given(await self._settle(), key)
            why = "" if alone else self._admitter.why(key)
        if not alone:
            return Verdict(DIFFERED, f"it got {theirs}; under apportion {why}", "quota")
        if alone != theirs:
            message = f"it got {theirs}; apportion would give it {alone}"
            return Verdict(DIFFERED, message, "assignment")
        rivals = [each for each in self._in_tree(_served(decisions), case.queue) if each != key]
        if rivals:
            ours = f"apportion would first serve {_listed(rivals)}"
        else:
            with self._engine.transaction():
                await self._settle()
                given = self._admitter.admission(key)
                why = f"it gets {_outline(given)}" if given else self._admitter.why(key)
            ours = f"under apportion {why}"
        return Verdict(DIFFERED, f"it got {theirs}; {ours}", "order")

    def _in_tree(self, keys: Iterable[str], queue: str) -> list[str]:
        tree = set(self._admitter.queries().cohort_tree(queue))
        return [key for key in keys if self._admitter.cluster_queue(key) in tree]


def _served(decisions: list[Decision]) -> list[str]:
    """The Workloads that are admitted or preempt, in that order of events."""
    keys = (
        each.workload if isinstance(each, Admitted) else each.eviction.preemptor
        for each in decisions
        if isinstance(each, Admitted | Evicted)
    )
    return list(dict.fromkeys(filter(None, keys)))


def _victims(decisions: list[Decision]) -> list[str]:
    return [each.eviction.victim for each in decisions if isinstance(each, Evicted)]


def _given(decisions: list[Decision], key: str) -> str:
    ours = (d.admission for d in decisions if isinstance(d, Admitted) and d.workload == key)
    return next(map(_outline, ours), "")


def _outline(admission: Admission) -> str:
    sets = sorted((s.pod_set, s.count, sorted({*s.flavors.items()})) for s in admission.assignments)
    words = (
        f"{name}: {count} with {', '.join(' from '.join(each) for each in flavors) or 'no flavor'}"
        for name, count, flavors in sets
    )
    return f"{admission.cluster_queue} ({'; '.join(words)})"


def _listed(keys: Sequence[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3:,} more" if len(keys) > 3 else "")
