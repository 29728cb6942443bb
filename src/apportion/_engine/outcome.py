"""Reading an engine's decisions out into an Outcome."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import TypeVar

from apportion._admit import Admitter
from apportion._engine.engine import Engine
from apportion._engine.state import Part, Task
from apportion._model.errors import InputWarning
from apportion._model.outcome import (
    BindingOutcome,
    Outcome,
    PackingOutcome,
    WorkloadOutcome,
    scoped,
)
from apportion._model.queues import QueueUsage

V = TypeVar("V")


class Record:
    """Collects tasks one by one, since an isolated plan undoes each before the next."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._stages = engine.state.options.stages
        self.workloads: dict[str, WorkloadOutcome] = {}
        self.bindings: dict[str, BindingOutcome] = {}
        self.packing: dict[str, PackingOutcome] = {}
        self._notices: set[InputWarning] = set()
        self._copies: dict[str, tuple[Part, ...]] = {}  # as last recorded, by work

    def add(self, task: Task) -> None:
        """Record a task as it stands, in place of any earlier record of it."""
        parts = task.parts + task.copies
        for part in self._copies.pop(task.work.key, ()):
            self.workloads.pop(part.key, None)
        if task.copies:
            self._copies[task.work.key] = task.copies
        awaits_checks = False
        if "admit" in self._stages:
            for part in parts:
                if part.workload:
                    outcome = self.workloads[part.key] = workload_outcome(part)
                    awaits_checks |= part.site is task.home and outcome.state == "reserved"
        if task.binding and "place" in self._stages:
            self._add_binding(task, decided=not awaits_checks)
        if "pack" in self._stages and not awaits_checks and task.work.pod_sets:
            self._add_packing(task, parts)

    def outcome(self, notices: Iterable[InputWarning]) -> Outcome:
        self._notices.update(notices)
        for site in self._engine.state.sites_with_queues:
            self._notices.update(site.admitter.warnings())
        return Outcome(
            workloads=_sorted(self.workloads),
            bindings=_sorted(self.bindings),
            packing=_sorted(self.packing),
            cluster_queues=self._usage(Admitter.cluster_queues),
            local_queues=self._usage(Admitter.local_queues),
            cohorts=self._usage(Admitter.cohorts),
            notices=sorted(self._notices),
            now=self._engine.now,
        )

    def _add_binding(self, task: Task, *, decided: bool) -> None:
        assert task.binding is not None
        key = task.binding.key
        if decided and task.asked and (task.refusal or task.division is not None):
            division = None if task.refusal else task.division
            self.bindings[key] = BindingOutcome(task.asked, division, task.refusal)
            self._notices.update(task.notices)
        else:
            self.bindings.pop(key, None)

    def _add_packing(self, task: Task, parts: Iterable[Part]) -> None:
        entries: dict[str, PackingOutcome] = {}
        for part in parts:
            key = part.key if part.site is task.home else task.work.key
            if part.packing is None or not self._engine.is_admitted(part):
                self.packing.pop(key, None)
                continue
            entry = entries.setdefault(key, PackingOutcome(task.work.key, []))
            entry.packings.append((part.site.name, part.packing))
            seated = sum(seat.count for seat in part.packing.reservations)
            entry.running += sum(part.site.packer.running(part.key).values()) - seated
            if part.packing.strategy and self._engine.seating.waives_strategy(part):
                self._warn_of_strategy(task)
        self.packing.update(entries)

    def _warn_of_strategy(self, task: Task) -> None:
        work = task.work
        if work.strategy and len(work.workloads) > 1:
            return  # its annotation had a warning when it was read
        name = work.strategy or self._engine.state.options.strategy
        message = f"{name} does not apply to pods admitted one by one; auto is used"
        self._notices.add(InputWarning(work.key, "strategy", message))

    def _usage(self, read: Callable[[Admitter], dict[str, QueueUsage]]) -> dict[str, QueueUsage]:
        sites = self._engine.state.sites_with_queues if "admit" in self._stages else ()
        return _sorted(
            {
                scoped(site.name, name): usage
                for site in sites
                for name, usage in read(site.admitter).items()
            }
        )


def workload_outcome(part: Part) -> WorkloadOutcome:
    assert part.workload is not None
    admitter = part.site.admitter
    outcome = WorkloadOutcome(part.workload, part.site.name, part.task.work.key)
    if part.eviction:
        outcome.eviction, outcome.cluster_queue = part.eviction, part.eviction.cluster_queue
        return outcome
    admission = outcome.admission = admitter.admission(part.key)
    outcome.cluster_queue = (
        admission.cluster_queue if admission else admitter.cluster_queue(part.key)
    )
    if admission is None or admission.awaited_checks:
        outcome.reason = admitter.why(part.key)
    return outcome


def _sorted(entries: dict[str, V]) -> dict[str, V]:
    return dict(sorted(entries.items(), key=itemgetter(0)))
