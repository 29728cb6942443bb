"""Explaining one piece of work."""

from apportion._analysis.explanation import Explanation, explain
from apportion._analysis.target import ExplainTarget, find_target
from apportion._api.plans import make_plan
from apportion._engine import Engine, Options
from apportion._manifests import Fleet
from apportion._model.errors import InputError


def make_explanation(
    key: str, fleet: Fleet, options: Options, plans: int | None = None
) -> Explanation:
    """Explain the work that `key` names. `plans` limits the search for remedies."""
    try:
        target = find_target(key, fleet.events, fleet.aliases)
    except InputError:
        # A member's Workloads for single pods get their keys only once the work is placed.
        formed = make_plan(fleet, options).outcome.workloads if ":" in key else {}
        if key not in formed:
            raise
        target = ExplainTarget(formed[key].work, key)
    return explain(Engine(options), target, fleet.events, fleet.latest, plans)
