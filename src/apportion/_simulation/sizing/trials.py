"""One simulation, judged by the targets."""

from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from apportion._engine import Options
from apportion._files.schema import likely
from apportion._model.errors import InputError
from apportion._model.outcome import scoped
from apportion._model.queues import ClusterQueue, LocalQueue
from apportion._simulation.clock import SECOND
from apportion._simulation.history import WorkHistory
from apportion._simulation.requests.replay import RequestReplay, RequestRun
from apportion._simulation.requests.traces import TracedRequest
from apportion._simulation.scenario import Scenario
from apportion._simulation.settings import SimulationSettings
from apportion._simulation.simulator import Simulator
from apportion._simulation.sizing.targets import Target, Trial, Wait, judge

_CHECKS = 50  # in a run, of whether it is sure to miss
_FEWEST_BETWEEN_CHECKS = 200  # arrivals
_LAST_CHECK = 0.7  # of the arrivals. A later miss is a near one, whose figures are worth the rest
_SET_UP = 15  # the effort of a run with no work and no nodes


class _Checks:
    """When to ask whether a run is sure to miss, which costs as much as all that has arrived."""

    def __init__(self, total: int, *, may_stop: bool) -> None:
        self._between = self._next = max(total // _CHECKS, _FEWEST_BETWEEN_CHECKS)
        self._last = total * _LAST_CHECK if may_stop else 0

    def is_due(self, arrived: int) -> bool:
        if is_due := self._next <= arrived <= self._last:
            self._next = arrived + self._between
        return is_due


def find_queues(scenario: Scenario, name: str, option: str) -> dict[str, str]:
    """The ClusterQueues of this name, or else the LocalQueues, each with its ClusterQueue."""
    cluster_queues: dict[str, dict[str, str]] = {}
    local_queues: dict[str, dict[str, str]] = {}
    for event in scenario.initial_state:
        if isinstance(queue := event.value, ClusterQueue):
            key = scoped(event.cluster, queue.name)
            for alias in (key, queue.name):
                cluster_queues.setdefault(alias, {})[key] = key
        elif isinstance(queue, LocalQueue):
            key = scoped(event.cluster, path := f"{queue.namespace}/{queue.name}")
            for alias in (key, path, queue.name):
                local_queues.setdefault(alias, {})[key] = scoped(event.cluster, queue.cluster_queue)
    if name not in (known := local_queues | cluster_queues):
        raise InputError(f"no queue is named {name[:60]!r}{likely(name, known)}", field=option)
    return known[name]


class JobTrials:
    """Plays scenarios that differ from one in their nodes, quota or load."""

    def __init__(
        self,
        scenario: Scenario,
        options: Options,
        settings: SimulationSettings,
        targets: Sequence[Target],
    ) -> None:
        self._options, self._settings, self._targets = options, settings, targets
        self._queues = [
            find_queues(scenario, each.queue, "--target") if each.queue else {} for each in targets
        ]

    @property
    def cluster_queues(self) -> set[str]:
        """Those that the targets are about. Empty if one is about all work."""
        named = {name for queues in self._queues for name in queues.values()}
        return named if all(self._queues) else set()

    def run(self, scenario: Scenario, *, may_stop: bool) -> Trial:
        simulator = Simulator(scenario, self._options, self._settings, waits_only=True)
        histories, total = simulator.histories, len(scenario.running) + len(scenario.arrivals)
        checks = _Checks(total, may_stop=may_stop)
        simulator.run(
            lambda: (
                checks.is_due(len(histories))
                and self._is_sure_to_miss(simulator, total - len(histories))
            )
        )
        effort = max(len(histories), simulator.engine.decision_count // 2)
        effort += sum(each.wait_until(simulator.now) > 0 for each in histories) // 2
        effort += len(scenario.initial_state) // 8 + _SET_UP
        return self._judged(simulator, effort) if simulator.is_settled else Trial(effort)

    def _covered(self, histories: Sequence[WorkHistory]) -> list[list[WorkHistory]]:
        timed = [each for each in histories if not each.was_running]
        return [
            [h for h in timed if h.queue in queues or h.local_queue in queues] if queues else timed
            for queues in self._queues
        ]

    def _is_sure_to_miss(self, simulator: Simulator, to_come: int) -> bool:
        # Work that no member has yet may still come to a target's queue.
        unqueued = sum(not each.queue for each in simulator.histories)
        return any(
            target.is_out_of_reach(
                [each.wait_until(simulator.now) / SECOND for each in histories],
                to_come + unqueued * bool(target.queue),
            )
            for target, histories in zip(
                self._targets, self._covered(simulator.histories), strict=True
            )
        )

    def _judged(self, simulator: Simulator, effort: int) -> Trial:
        waits: dict[str, Wait] = {}
        by_queue: dict[str, list[float]] = {}
        for each in (each for each in simulator.histories if not each.was_running):
            is_endless = each.started is None or (each.ended is None and not each.running)
            lacked = (
                "nodes" if 2 * each.waited_for_nodes > each.waited or not each.queue else "quota"
            )
            message = str(simulator.reasons.get(each.key, f"mostly for {lacked}"))
            waits[each.key] = Wait(each.key, each.waited / SECOND, is_endless, message)
            by_queue.setdefault(each.queue, []).append(each.waited / SECOND)
        covered = [
            [waits[each.key] for each in some] for some in self._covered(simulator.histories)
        ]
        trial = judge(self._targets, covered, list(waits.values()), effort)
        return replace(trial, by_queue={name: fmean(some) for name, some in by_queue.items()})


def request_trial(
    requests: Sequence[TracedRequest],
    run: RequestRun,
    seed: int,
    targets: Sequence[Target],
    *,
    may_stop: bool,
) -> Trial:
    replay, checks = RequestReplay(requests, run, seed), _Checks(len(requests), may_stop=may_stop)

    def should_stop(arrived: int) -> bool:
        so_far = replay.waits_so_far() if checks.is_due(arrived) else []
        return any(
            each.is_out_of_reach(so_far, len(requests) - arrived) for each in targets if so_far
        )

    if not replay.play(should_stop):
        return Trial(len(replay.waits_so_far()) + _SET_UP)
    timed = zip(requests, replay.first_token_times(), strict=True)
    waits = [
        Wait(f"request {number}", round(time or 0, 6), time is None, _about(request, time))
        for number, (request, time) in enumerate(timed, 1)
    ]
    return judge(targets, [waits] * len(targets), waits, len(waits) + _SET_UP)


def _about(request: TracedRequest, time: float | None) -> str:
    return "it is rejected" if time is None else f"its prompt has {request.prompt_tokens:,} tokens"
