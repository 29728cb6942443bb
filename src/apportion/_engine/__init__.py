"""The fleet's state and the three stages joined. `plan`, `simulate` and the controller drive it.

Callers import only this module. They send events to an `Engine`, and read decisions and views.
Inside, `event_handlers` updates the state, `units` hands Workloads to admission, and what may
start waits in the `scheduling_queue` for the `place_stage` and the `pack_stage`.
`timers` holds what falls due later.
"""

from apportion._engine.decisions import (
    Admitted,
    Decision,
    Evicted,
    FailedOver,
    Interrupted,
    Packed,
    Placed,
    Requeued,
)
from apportion._engine.engine import Engine
from apportion._engine.options import STAGES, Options, parse_stages, parse_strategy
from apportion._engine.planning import count_pods, load, plan_all, plan_for
from apportion._engine.state import DecisionFacts
from apportion._engine.views import ClusterView, UnitView, WorkView

__all__ = [
    "STAGES",
    "Admitted",
    "ClusterView",
    "Decision",
    "DecisionFacts",
    "Engine",
    "Evicted",
    "FailedOver",
    "Interrupted",
    "Options",
    "Packed",
    "Placed",
    "Requeued",
    "UnitView",
    "WorkView",
    "count_pods",
    "load",
    "parse_stages",
    "parse_strategy",
    "plan_all",
    "plan_for",
]
