"""A plan by piece of work. One job may have a binding, and Workloads in several clusters."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from apportion._model.outcome import (
    BindingOutcome,
    Outcome,
    PackingOutcome,
    WorkloadOutcome,
    scoped,
)
from apportion._model.reasons import Reason
from apportion._model.text import counted
from apportion._report.summary import stranded_work

_MOST_KINDS = 3


class WorkPhase(StrEnum):
    """What a plan does to a piece of work. The most harmful comes first."""

    LOST = "is lost"
    BLOCKED = "is blocked"
    LOOPS = "loops"
    EVICTED = "is evicted"
    STRANDED = "is admitted but unschedulable"
    RESTARTS = "restarts"
    UNDECIDED = "is undecided"
    WAITS = "waits"
    AWAITS_CHECK = "waits for a check"
    IN_PART = "runs in part"
    MOVES = "moves"
    STARTS = "starts"
    RUNS = "runs already"

    def counting(self, count: int) -> str:
        """Such as `1 waits` or `2 wait`."""
        verb, space, rest = self.partition(" ")
        if count != 1:
            verb = "are" if verb == "is" else verb.removesuffix("s")
        return f"{count:,} {verb}{space}{rest}"


_NOT_STARTING = (WorkPhase.WAITS, WorkPhase.UNDECIDED, WorkPhase.LOOPS)


class WorkOutcome(Struct):
    """All of a plan's entries for one piece of work."""

    key: str
    workloads: list[WorkloadOutcome] = []
    binding: BindingOutcome | None = None
    packings: list[PackingOutcome] = []
    phase: WorkPhase = WorkPhase.RUNS

    @property
    def clusters(self) -> dict[str, int]:
        if self.binding:
            return dict(self.binding.division.clusters) if self.binding.division else {}
        return {
            e.nomination.worker: 0 for e in self.workloads if e.nomination and e.nomination.worker
        }

    @property
    def queues(self) -> list[str]:
        named = (each for each in self.workloads if each.cluster_queue)
        return sorted({scoped(each.cluster, each.cluster_queue) for each in named})

    @property
    def starts_pods(self) -> bool:
        """Whether any part of it is known to start."""
        if self.phase in _NOT_STARTING:
            return False
        if self.phase is WorkPhase.IN_PART and not self.packings:
            return self._is_new()
        is_whole = self.phase in (WorkPhase.STARTS, WorkPhase.MOVES, WorkPhase.RESTARTS)
        return is_whole or any(each.adds_pods for each in self.packings)

    def reasons(self) -> Iterator[tuple[str, Reason, WorkloadOutcome | None]]:
        """Why parts of it wait: the stage, the reason and, in admission, the Workload."""
        # A manager's reason has those of its workers in it.
        on_manager = [each for each in self.workloads if each.nomination and each.reason]
        for workload in on_manager or self.workloads:
            if workload.reason:
                yield "admit", workload.reason, workload
        if self.binding and self.binding.reason:
            yield "place", self.binding.reason, None
        for packing in self.packings:
            if reason := packing.reason:
                yield "pack", reason, None

    def _is_new(self) -> bool:
        if self.binding and self.binding.is_new:
            return True
        admitted = (each.is_new and not each.reason for each in self.workloads)
        return any(admitted) or any(each.adds_pods for each in self.packings)

    def phase_given(self, stranded: set[str]) -> WorkPhase:
        """`stranded` has the keys of the work that is admitted but unschedulable."""
        waiting, has_victims, has_restarted = [], False, False
        for each in self.workloads:
            if each.loop:
                return WorkPhase.LOOPS
            if each.admission is None or each.admission.is_reserved_only:
                waiting.append(each)
            has_victims |= each.eviction is not None
            has_restarted |= each.restarted_after is not None
        if has_victims:
            return WorkPhase.EVICTED
        if self.key in stranded:
            return WorkPhase.STRANDED
        if self.binding and self.binding.division is None:
            return WorkPhase.WAITS
        if waiting or any(each.unplaced for each in self.packings):
            has_parts = self.packings or self.binding or len(waiting) < len(self.workloads)
            if has_parts and self._runs_in_part(waiting):
                return WorkPhase.IN_PART
            checked = waiting and all(e.admission and e.admission.awaited_checks for e in waiting)
            return WorkPhase.AWAITS_CHECK if checked else WorkPhase.WAITS
        if has_restarted:
            return WorkPhase.RESTARTS
        return WorkPhase.STARTS if self._is_new() else WorkPhase.RUNS

    def _runs_in_part(self, waiting: Sequence[WorkloadOutcome]) -> bool:
        if self.packings:
            return any(each.adds_pods or each.running for each in self.packings)
        clusters = {each.cluster for each in waiting}
        # In a member, work with no Workload that waits is admitted or needs no quota.
        elsewhere = "" not in clusters and bool(self.clusters.keys() - clusters)
        return elsewhere or any(
            e.state == "admitted" and e.cluster in clusters for e in self.workloads
        )


class WaitingGroup(Struct):
    """All the work that waits at one stage for one kind of reason."""

    stage: str
    heading: str
    work: list[tuple[str, Reason]]  # each piece's key, saying which part waits if that is needed


def work_outcomes(outcome: Outcome) -> list[WorkOutcome]:
    """Each piece of work once, sorted by key."""
    found: dict[str, WorkOutcome] = {}

    def of(key: str) -> WorkOutcome:
        return found.get(key) or found.setdefault(key, WorkOutcome(key))

    for workload in outcome.workloads.values():
        of(workload.work).workloads.append(workload)
    for key, binding in outcome.bindings.items():
        of(key).binding = binding
    for packing in outcome.packing.values():
        of(packing.work).packings.append(packing)
    stranded = {outcome.workloads[key].work for key in stranded_work(outcome)}
    for work in found.values():
        work.phase = work.phase_given(stranded)
    for key, disrupted in outcome.disrupted.items():
        if disrupted.outcome in ("lost", "blocked"):
            of(key).phase = WorkPhase.LOST if disrupted.outcome == "lost" else WorkPhase.BLOCKED
        elif disrupted.outcome == "moves" and of(key).phase is WorkPhase.STARTS:
            of(key).phase = WorkPhase.MOVES
    for key in outcome.undecided:
        of(key).phase = WorkPhase.UNDECIDED
    return [found[key] for key in sorted(found)]


def counted_work(work: Sequence[WorkOutcome]) -> str:
    """Such as `5 jobs and 1 deployment`."""
    kinds = Counter(map(_kind, work))
    if len(kinds) > _MOST_KINDS or any(not kind or kind.endswith(("s", "y")) for kind in kinds):
        return f"{counted(len(work), 'piece')} of work"
    *others, last = (counted(count, kind) for kind, count in kinds.most_common())
    return f"{', '.join(others)} and {last}" if others else last


def _kind(work: WorkOutcome) -> str:
    parts = work.key.split("/", 2)
    return parts[1] if len(parts) > 2 else "workload" if work.workloads else ""


def waiting_groups(work: Sequence[WorkOutcome]) -> list[WaitingGroup]:
    """The work that is known to wait, by stage and kind of reason, the largest group first."""
    groups: dict[tuple[str, str], list[tuple[str, Reason]]] = {}
    headings: dict[int, str] = {}
    undecided = WorkPhase.UNDECIDED
    for each in work:
        has_parts = each.binding or len(each.workloads) > 1
        if has_parts and sum(bool(workload.nomination) for workload in each.workloads) == 1:
            has_parts = False  # the others are its copies in workers
        seen = []
        for stage, reason, workload in each.reasons() if each.phase is not undecided else ():
            heading = headings.get(id(reason)) or headings.setdefault(id(reason), reason.heading())
            if (cause := (stage, heading)) in seen or (workload and workload.eviction):
                continue
            seen.append(cause)
            which = _which(each, heading) if workload and has_parts else ""
            groups.setdefault(cause, []).append((each.key + which, reason))
    found = (WaitingGroup(*cause, each) for cause, each in groups.items())
    return sorted(found, key=lambda group: (-len(group.work), group.heading))


def _which(work: WorkOutcome, heading: str) -> str:
    """The Workloads of a piece of work that wait for one cause, as words to follow its key."""
    waiting = (each for each in work.workloads if not each.eviction)
    parts = [each for each in waiting if each.reason and each.reason.heading() == heading]
    words = []
    if len(work.workloads) > 1:
        some = "all" if len(parts) == len(work.workloads) else f"{len(parts):,} of"
        words.append(f"{some} its {len(work.workloads):,} Workloads")
    if work.binding and (members := sorted({each.cluster for each in parts} - {""})):
        words.append(f"in {', '.join(members)}")
    return f" ({' '.join(words)})" if words else ""
