"""The virtual clock: from one instant to the next, tell the engine what happens, and settle."""

from collections import Counter, deque
from collections.abc import Iterable
from heapq import heappop, heappush

from apportion._engine import Engine, Options
from apportion._engine.decisions import Decision, Evicted, Interrupted, Packed
from apportion._engine.state import Task
from apportion._model.events import Put
from apportion._model.pods import PodRequirements
from apportion._model.reasons import Reason
from apportion._simulation.arrivals import Arrival
from apportion._simulation.clock import SECOND, ticks
from apportion._simulation.fleet import World
from apportion._simulation.history import Life, queue_of, size_of
from apportion._simulation.metrics import WAITING, Meters
from apportion._simulation.scenario import Scenario, declared_limit
from apportion._simulation.settings import Settings

_STRAGGLERS = 0.01  # of the longest queue: so few may wait for weeks in an empty fleet


class Run:
    """Within an instant, work ends first, then machines fail or return, then work arrives."""

    def __init__(self, scenario: Scenario, options: Options, settings: Settings) -> None:
        self.engine = Engine(options)
        self.now = 0
        self.is_at_rest = False  # it ended because nothing more could happen
        self.lives: list[Life] = []
        self.reasons: dict[str, Reason] = {}  # why work still waits at the end
        self._scenario = scenario
        self._until = None if settings.until is None else ticks(settings.until)
        self._checkpoint = ticks(settings.checkpoint or 0)
        self._world = World(self.engine, scenario.fixtures)
        self.meters = Meters(self.engine, scenario.fixtures)
        self._tasks = self.engine.state.tasks
        self._alive: dict[str, Life] = {}
        self._arrivals = deque(scenario.arrivals)
        self._shifts = deque(scenario.shifts)
        self._ends: list[tuple[int, str]] = []  # an entry stands only if its work is still due then
        self._touched: set[str] = set()
        self._mix: Counter[PodRequirements] = Counter()
        self._next_mix = 1

    def play(self) -> None:
        for arrival in self._scenario.under_way:
            self._arrive(arrival, under_way=True)
        self._instant()
        while (now := self._next()) is not None:
            self._advance(now if self._until is None else min(now, self._until))
            if self.now < now:
                break
            self._instant()
        self.is_at_rest = now is None
        for key, life in self._alive.items():
            life.close(self.now)
            if not life.running and key in self._tasks and (why := self._why(self._tasks[key])):
                self.reasons[key] = why

    def _next(self) -> int | None:
        ends = self._ends
        while ends and not self._is_due(*ends[0]):
            heappop(ends)
        times = [ends[0][0]] if ends else []
        if self._arrivals:
            times.append(ticks(self._arrivals[0].at))
        if self._shifts and (times or self._alive):
            times.append(ticks(self._shifts[0].at))
        return min(times, default=None)

    def _is_due(self, at: int, key: str) -> bool:
        return key in self._alive and self._alive[key].due == at

    def _advance(self, now: int) -> None:
        self.now = now
        self.meters.timeline.advance(now)

    def _instant(self) -> None:
        now = self.now
        while self._ends and self._ends[0][0] <= now:
            at, key = heappop(self._ends)
            if self._is_due(at, key):
                self._end(key)
        while self._shifts and ticks(self._shifts[0].at) <= now:
            self._shift()
        while self._arrivals and ticks(self._arrivals[0].at) <= now:
            self._arrive(self._arrivals.popleft())
        if len(self.lives) >= self._next_mix:
            self._refresh_mix()
        self._observe(self._settle())
        self.meters.read_nodes()
        timeline = self.meters.timeline
        is_drained = timeline.value(WAITING) <= timeline.peak(WAITING) * _STRAGGLERS
        if is_drained and not (self._arrivals or self._shifts):
            timeline.note_calm()

    def _settle(self) -> list[Decision]:
        return self.engine.settle(self._scenario.origin + self.now / SECOND)

    def _arrive(self, arrival: Arrival, *, under_way: bool = False) -> None:
        life = self._born(arrival, under_way=under_way)
        created = self._scenario.origin + self.now / SECOND
        work = arrival.work(arrival.pattern.created if under_way else created)
        for pod_set in work.pod_sets:
            self._mix[pod_set.template.requirements] += pod_set.count
        event = Put(work, arrival.cluster)
        if self.engine.state.options.isolated and not under_way:
            self._try_alone(event, life)
            return
        self.engine.apply(event)
        self._touched.add(life.key)
        if under_way:
            self._world.discount(self._tasks[life.key])

    def _born(self, arrival: Arrival, *, under_way: bool) -> Life:
        spent = -arrival.at if under_way else 0
        left, allowance = (
            None if seconds is None else ticks(max(seconds - spent, 0))
            for seconds in (
                arrival.run_time,
                None if arrival.is_estimate else declared_limit(arrival),
            )
        )
        life = Life(arrival.key, self.now, left, allowance, self.now, under_way)
        self.lives.append(life)
        self._alive[life.key] = life
        return life

    def _try_alone(self, event: Put, life: Life) -> None:
        """The work meets only what was under way at the start, and then leaves no trace."""
        self._observe(self._settle())
        with self.engine.transaction():
            self.engine.apply(event)
            self._settle()
            task = self._tasks[life.key]
            self._follow(life, task)
            if not life.running and (why := self._why(task)):
                self.reasons[life.key] = why

    def _end(self, key: str) -> None:
        self._alive.pop(key).end(self.now)
        self.meters.forget_work(key)
        if task := self._tasks.get(key):
            self._world.end(task)

    def _shift(self) -> None:
        shift = self._shifts.popleft()
        for key in self._world.shift(shift):
            self._stop(key, preempted=False)
        if cluster := self._world.clusters.get(shift.cluster):
            self.meters.read_cluster(cluster, lost=self._world.is_down(shift.cluster))
        self.meters.touch_all()

    def _refresh_mix(self) -> None:
        """A new mix has every node scored again, so it comes at longer and longer intervals."""
        self._next_mix = len(self.lives) * 3 // 2 + 1
        if any(self.engine.state.sites_with_nodes()):
            self.engine.expect(dict(self._mix))
            self.meters.touch_all()

    def _observe(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Evicted):
                self._world.drop_pods(decision.eviction.victim)
                self._stop(decision.work, preempted=True)
            elif isinstance(decision, Interrupted):
                self._stop(decision.work, preempted=False)
            elif isinstance(decision, Packed) and not decision.packing.reservations:
                continue  # most are of this kind once the nodes are full, and change nothing
            self._touched.add(decision.work)
        touched, self._touched = self._touched, set()
        reports_packing = "pack" in self.engine.state.options.stages
        for key in touched:
            life, task = self._alive.get(key), self._tasks.get(key)
            if life is None or task is None:
                continue
            self._follow(life, task)
            # Placed work takes nodes even without the pack stage, but then no decision says when.
            if not (reports_packing or life.running) and task.copies:
                self._touched.add(key)

    def _follow(self, life: Life, task: Task) -> None:
        """Bring a life, and the meters, into line with what the engine has decided."""
        if not life.queue:
            life.queue, life.priority = queue_of(task)
        if not life.running and self.engine.is_running(life.key):
            life.start(self.now, size_of(task))
        if life.allowance is not None:
            holds = any(part.workload and part.may_start for part in task.parts + task.copies)
            life.charge(self.now, admitted=holds or life.running)
        if (due := life.due) is not None:
            heappush(self._ends, (due, life.key))
        self.meters.read_work(task, running=life.running)

    def _stop(self, key: str, *, preempted: bool) -> None:
        self._touched.add(key)
        if (life := self._alive.get(key)) is None:
            return
        if preempted:
            life.preemptions += 1
        elif life.running:
            life.interruptions += 1
        if life.running:
            life.stop(self.now, self._checkpoint)

    def _why(self, task: Task) -> Reason | None:
        parts = task.parts + task.copies
        for part in parts:
            if part.workload and not part.may_start and self.engine.state.options.runs("admit"):
                return part.site.admitter.why(part.key)
        unseated = (part.packing.reason for part in parts if part.packing and part.packing.unplaced)
        return task.refusal or next(unseated, None)
