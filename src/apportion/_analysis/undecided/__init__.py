"""Which work a plan cannot decide.

A reader that cannot tell something gives a warning with a cause and a scope. `scopes` finds the
work that this reaches.
"""

from apportion._analysis.undecided.entries import PlanEntries
from apportion._analysis.undecided.scopes import Scopes
from apportion._engine import Engine
from apportion._manifests import Fleet
from apportion._model.errors import InputWarning
from apportion._model.outcome import Outcome
from apportion._model.undecided import Undecided


def find_undecided(fleet: Fleet, engine: Engine, outcome: Outcome) -> dict[str, Undecided]:
    """By the key of each piece of work, in order."""
    causes = [each for each in outcome.warnings if each.cause]
    if not causes:
        return {}
    scopes = Scopes(fleet, PlanEntries(fleet, engine, outcome))
    found: dict[str, list[InputWarning]] = {}
    for cause in causes:
        for key in scopes.reached_by(cause):
            found.setdefault(key, []).append(cause)
    return {key: Undecided(tuple(found[key])) for key in sorted(found)}
