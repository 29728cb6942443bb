"""The stages joined: events go in through `apply`, decisions come out of `settle`."""

from collections.abc import Iterator, Mapping

from apportion._admit import Cycle
from apportion._engine.backlog import Rank, Tier, Want
from apportion._engine.decisions import Admitted, Decision, Evicted
from apportion._engine.intake import Intake
from apportion._engine.options import Options
from apportion._engine.placing import Placing
from apportion._engine.room import SiteRoom
from apportion._engine.roster import Roster
from apportion._engine.seating import Seating
from apportion._engine.state import Part, Site, State, Task
from apportion._model.events import Event, Put, Remove
from apportion._model.journal import Transaction
from apportion._model.pods import Shape


class Engine:
    """Does no I/O and reads no clock. An event costs what it touches."""

    def __init__(self, options: Options) -> None:
        self.state = State(options)
        self.seating = Seating(self.state)
        self._roster = Roster(self.state, self.seating)
        self.placing = Placing(self.state, self._roster, self.seating)
        self.intake = Intake(self.state, self._roster, self.seating, self.placing)
        self.now = 0.0
        self._verdicts = 0  # admissions and evictions; it only orders them, so is never undone

    def transaction(self) -> Transaction:
        """A block whose events and decisions are undone unless it commits."""
        return self.state.journal.transaction()

    def apply(self, event: Event) -> None:
        if isinstance(event, Put):
            self.intake.put(event)
        elif isinstance(event, Remove):
            self.intake.remove(event)
        elif event.key in (site := self.state.site(event.cluster)).parts:
            self._release(site, event.key, requeue=event.requeue)

    def settle(self, now: float) -> list[Decision]:
        """Decide all that can be decided, and report what was since the last call."""
        for _ in self.steps(now):
            pass
        return self.take_decisions()

    def take_decisions(self) -> list[Decision]:
        """The decisions since the last call."""
        decisions = list(self.state.decisions)
        self.state.journal.assign(self.state, "decisions", [])
        return decisions

    def steps(self, now: float) -> Iterator[Cycle | Task | Part | None]:
        """Settle in steps: each admission cycle, each item that was placed or packed, and pauses.

        Between two steps lies a fixed amount of work, however much is pending: one workload's
        flavor assignment, one ordering of victims, or a few tries at placing and packing it.

        At a pause (None) a decision is half made, with trial changes in open transactions. The
        caller may do other work there, but must neither read nor change the engine, and must
        discard it if it stops there. At any other step it may read the engine, or stop.
        """
        state, backlog = self.state, self.state.backlog
        state.journal.assign(self, "now", now)
        self.placing.now = now
        while True:
            decided = self._verdicts
            if state.options.atomic:
                for _ in backlog.drain(Tier.ALREADY_ADMITTED, self._attempt):
                    yield None
            yield from self._admit(state.hub)
            yield from backlog.drain(Tier.QUEUED_IN_MEMBERS, self._attempt)
            self.placing.erase_pencilled()
            for site in state.sites_with_queues:
                if site is not state.hub:
                    yield from self._admit(site)
            at_rest = backlog.is_settled and decided == self._verdicts
            yield from backlog.drain(Tier.LOOSE, self._attempt)
            if at_rest:
                return

    def expect(self, mix: Mapping[Shape, int]) -> None:
        """Say how many pods of each shape to expect, for `least-fragment`."""
        state = self.state
        state.journal.assign(state, "mix", mix)
        for site in state.sites_with_nodes():
            site.packer.set_mix(mix)

    def trust_summaries(self, before: float) -> None:
        """Stop counting placements made before a time against their clusters' summaries."""
        if self.state.placer.expire(before):
            self.state.room_grew()

    def is_running(self, key: str) -> bool:
        """Whether a piece of work has all the quota, clusters and nodes that it needs."""
        task = self.state.tasks[key]
        return not self.lacks_clusters(task) and all(map(self.has_room, task.parts + task.copies))

    def lacks_clusters(self, task: Task) -> bool:
        return self.state.is_propagated(task) and bool(task.division is None or task.refusal)

    def is_admitted(self, part: Part) -> bool:
        """Whether a part may start. Under `atomic`, one that awaits checks has room but may not."""
        admission = part.site.admitter.admission(part.key) if part.workload else None
        return part.may_start and not (admission and admission.awaited_checks)

    def has_room(self, part: Part) -> bool:
        if not self.is_admitted(part):
            return False
        if not self.seating.applies_to(part):
            return True
        return part.packing is not None and not part.packing.unplaced

    def _admit(self, site: Site) -> Iterator[Cycle | None]:
        """Run a cluster's admission cycles until it is at rest."""
        state, options = self.state, self.state.options
        if not options.runs("admit") or site not in state.sites_with_queues:
            return
        room = self._room(site) if options.atomic else None
        while cycle := (yield from site.admitter.cycle(self.now + options.cycle_seconds, room)):
            if options.cycle_seconds:
                state.journal.assign(self, "now", self.now + options.cycle_seconds)
            for key, admission in cycle.admitted:
                part = site.parts[key]
                self._verdicts += 1
                state.report(Admitted(part.task.work.key, site.name, key, admission))
                if options.atomic or not admission.awaited_checks:
                    rank = (Tier.ADMITTED, self._verdicts, 0, "", key, site.name)
                    self._roster.grant(part, admission.assignments, rank)
            for eviction in cycle.evicted:
                part = site.parts[eviction.victim]
                state.report(Evicted(part.task.work.key, site.name, eviction))
                state.journal.assign(part, "eviction", eviction)
                if options.victims != "linger":
                    self._release(site, part.key, requeue=options.victims == "requeue")
                yield None
            self._verdicts += len(cycle.evicted)
            yield cycle

    def _release(self, site: Site, key: str, *, requeue: bool) -> None:
        site.admitter.release(key, requeue)
        self._room(site).vacate(key)
        self.state.room_grew()

    def _room(self, site: Site) -> SiteRoom:
        return SiteRoom(site, self.state, self._roster, self.seating, self.placing)

    def _attempt(self, item: Task | Part, rank: Rank) -> Want | None:
        if isinstance(item, Task):
            return self.placing.place(item, rank)
        return self.seating.want(item) if self.seating.pack(item) else None
