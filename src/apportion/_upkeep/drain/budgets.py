"""Which Pods a drain gets past their disruption budgets.

A budget allows another eviction as soon as an evicted Pod runs again, and `kubectl drain` keeps
trying. So it blocks a drain only once the Pods that stay down have used it up.
"""

from collections.abc import Callable, Mapping, Sequence

from apportion._analysis.outcomes import decide
from apportion._engine import Engine, Options
from apportion._manifests import FleetObjects, assemble
from apportion._manifests.budgets import EvictionBudget
from apportion._manifests.disruption.pods import RunningPod, RunningPods
from apportion._manifests.whatif.removals import Removal
from apportion._model.disruptions import BudgetExhausted, Disrupted
from apportion._model.reasons import Reason

Blocked = dict[str, Reason]  # by the key of each Pod that stays
Trial = Callable[[Blocked], Mapping[str, Disrupted]]
_AS_A_PLAN = Options(on_eviction="predict", cycle_seconds=1)


def take_down(given: FleetObjects, arguments: Sequence[str]) -> FleetObjects:
    """The input under `--without`, for names such as `node/a1` and `cluster/east`."""
    removal = Removal.named(given, arguments)

    def trial(blocked: Blocked) -> Mapping[str, Disrupted]:
        return decide(Engine(_AS_A_PLAN), assemble(removal.applied(blocked))).disrupted

    return removal.applied(blocked_pods(removal.running, removal.pods, trial))


def blocked_pods(running: RunningPods, pods: Sequence[RunningPod], trial: Trial) -> Blocked:
    """`trial` plans with all but some Pods evicted. It is called only if a budget is tight."""
    refused: Blocked = {}
    covered: dict[EvictionBudget, list[str]] = {}
    for pod in pods:
        if refusal := running.refusal(pod):
            refused[pod.key] = refusal
        else:
            for budget in running.budgets(pod):
                covered.setdefault(budget, []).append(pod.key)
    covered = {budget: keys for budget, keys in covered.items() if len(keys) > budget.allowed}
    if not covered:
        return refused
    # Those that would run again go first. Of the rest, as many as each budget allows.
    down = _down(trial(refused))
    held = {b: [key for key in keys if key in down][b.allowed :] for b, keys in covered.items()}
    closed: set[EvictionBudget] = set()  # passed once already, so they only take Pods back
    while True:
        blocked = refused | {
            key: BudgetExhausted(budget.key, budget.allowed)
            for budget, keys in held.items()
            for key in keys
        }
        down, earlier = _down(trial(blocked)), dict(held)
        for budget, keys in covered.items():
            spare = budget.allowed - len(down.keys() & keys)
            # A Pod that is evicted later may take the room of one that was evicted earlier.
            if excess := [key for key in keys if down.get(key)][budget.allowed :]:
                held[budget] = [*excess, *held[budget]]
                closed.add(budget)
            elif spare > 0 and budget not in closed:
                held[budget] = held[budget][spare:]
        for budget, keys in covered.items() if held == earlier else ():
            if late := _never_reached(running, budget, keys, down, blocked, trial):
                held[budget] = [*late, *held[budget]]
                closed.add(budget)
        if held == earlier:
            return blocked


def _never_reached(
    running: RunningPods,
    budget: EvictionBudget,
    keys: Sequence[str],
    down: Mapping[str, bool],
    blocked: Blocked,
    trial: Trial,
) -> list[str]:
    """The evictions that would fail a job, if its earlier ones use the budget up before them."""
    failing: dict[str, list[RunningPod]] = {}
    for pod in (running.by_key[key] for key in keys if key not in blocked):
        if down.get(pod.key) is False:
            failing.setdefault(pod.work, []).append(pod)
    late = [
        pod.key
        for pods in failing.values()
        for count, pod in enumerate(pods, 1)
        if running.comes_back(pods[:1]) and not running.comes_back(pods[:count])
    ]
    if not late:
        return []
    before = _down(
        trial(blocked | dict.fromkeys(late, BudgetExhausted(budget.key, budget.allowed)))
    )
    return late if len(before.keys() & keys) >= budget.allowed else []


def _down(disrupted: Mapping[str, Disrupted]) -> dict[str, bool]:
    """The Pods that do not run again, each with whether its eviction must be within budget.

    Those of a job that fails need not be, since it had retries for all but the last ones.
    """
    return {
        pod.key: pod.is_evicted and (pod.is_replaced or not each.disruption.is_gang)
        for each in disrupted.values()
        for pod in each.down
    }
