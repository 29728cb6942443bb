"""Keeping pods to their topology assignment."""

import numpy as np

from apportion._capacity.arrays import Ints
from apportion._model.packing import PendingPods
from apportion._pack.cache import Ledger

_NO_ROWS = np.zeros(0, np.int64)


def unfilled(ledger: Ledger, owner: str, demand: PendingPods) -> list[tuple[Ints, int]]:
    """The rows of each assigned domain that lacks pods, and how many it lacks."""
    assert demand.domains is not None
    rows_of = ledger.table.masks.domains(demand.domains.levels)
    running = ledger.table.column(ledger.replicas(owner, demand.pod_set))
    assigned = [(rows_of.get(values, _NO_ROWS), pods) for values, pods in demand.domains.counts]
    lacking = [(rows, pods - int(running[rows].sum())) for rows, pods in assigned]
    return [(rows, pods) for rows, pods in lacking if pods > 0]
