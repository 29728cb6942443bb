"""Explaining one piece of work."""

from apportion._analysis.explanation import Explanation, explain
from apportion._analysis.recorded_state import RecordedState, recorded_state
from apportion._analysis.target import ExplainTarget, find_target
from apportion._analysis.trial import BlockedAt
from apportion._api.inputs import Edits
from apportion._api.plans import make_plan
from apportion._engine import Engine, Options
from apportion._manifests import Fleet, FleetObjects
from apportion._model.errors import InputError
from apportion._model.events import Put
from apportion._model.work import Work


def explain_in_namespace(
    key: str, given: FleetObjects, namespace: str, edits: Edits
) -> RecordedState:
    """What the cluster has recorded, since one namespace is too little to plan with."""
    if edits:
        raise InputError(f"a what-if needs the whole cluster, and not only {namespace!r}")
    return recorded_state(key, given, namespace)


def make_explanation(
    key: str, fleet: Fleet, options: Options, plans: int | None = None
) -> Explanation:
    """Explain the work that `key` names. `plans` limits the search for remedies."""
    try:
        target = find_target(key, fleet.events, fleet.aliases)
    except InputError:
        if ":" not in key and not any(each.cause for each in fleet.warnings):
            raise
        outcome = make_plan(fleet, options).outcome
        # A member's Workloads for single pods get their keys only once the work is placed.
        if key in outcome.workloads:
            target = ExplainTarget(outcome.workloads[key].work, key)
        else:
            # An object that cannot be read as work reaches no stage.
            unread = [Put(Work(each)) for each in outcome.undecided]
            target = find_target(key, [*fleet.events, *unread], fleet.aliases)
            found = Explanation(target, BlockedAt.NOTHING, outcome.now, 0, [], None, None, {}, {})
            found.undecided = outcome.undecided[target.work]
            return found
    return explain(Engine(options), target, fleet, plans)
