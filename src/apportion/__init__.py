"""One engine for quota, cluster, node and LLM replica decisions.

The public API is what this module, `apportion.pack` and `apportion.route` list in `__all__`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from apportion._model.errors import InputError

if TYPE_CHECKING:
    from apportion._api.audits import Audit, audit
    from apportion._api.defrags import Defrag, defrag
    from apportion._api.diffs import Diff, diff
    from apportion._api.drains import Drain, drain
    from apportion._api.explanations import Explanation, explain
    from apportion._api.plans import Plan, plan
    from apportion._api.simulation_call import Simulation, simulate
    from apportion._api.sizes import Sizing, size
    from apportion._api.snapshots import Snapshot, snapshot

__all__ = [
    "Audit",
    "Defrag",
    "Diff",
    "Drain",
    "Explanation",
    "InputError",
    "Plan",
    "Simulation",
    "Sizing",
    "Snapshot",
    "audit",
    "defrag",
    "diff",
    "drain",
    "explain",
    "plan",
    "simulate",
    "size",
    "snapshot",
]
_MODULES = {  # by the name of a call or a result, in lower case
    "audit": "audits",
    "defrag": "defrags",
    "diff": "diffs",
    "drain": "drains",
    "explain": "explanations",
    "explanation": "explanations",
    "plan": "plans",
    "simulate": "simulation_call",
    "simulation": "simulation_call",
    "size": "sizes",
    "sizing": "sizes",
    "snapshot": "snapshots",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `apportion --help` and the router load no planner.
        if name in __all__:
            return getattr(import_module(f"apportion._api.{_MODULES[name.lower()]}"), name)
        raise AttributeError(f"module 'apportion' has no attribute {name!r}")
