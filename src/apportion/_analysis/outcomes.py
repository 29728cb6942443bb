"""A fleet's plan, with the work that it cannot decide and the work that a what-if disrupts."""

from apportion._analysis.undecided import find_undecided
from apportion._engine import Engine, plan_all
from apportion._manifests import Fleet
from apportion._model.outcome import Outcome


def decide(engine: Engine, fleet: Fleet) -> Outcome:
    outcome = plan_all(engine, fleet.events, fleet.latest, fleet.warnings)
    outcome.undecided = find_undecided(fleet, engine, outcome)
    if fleet.fleet_objects.disrupted:
        from apportion._analysis.disruptions import judge

        outcome.disrupted = judge(fleet, outcome)
    return outcome
