"""Warnings where Karmada's answer is not what a placement's author would expect."""

from collections.abc import Iterator

import numpy as np

from apportion._model.clusters import Binding, Placement, ScheduleResult
from apportion._model.errors import InputWarning
from apportion._model.text import counted
from apportion._place.estimator import Estimator
from apportion._place.filters import ClusterFilters
from apportion._place.selection import ignores_spread

_SCHEDULING = "spec.placement.replicaScheduling"
_SPREAD = "spec.placement.spreadConstraints"
_UNCHECKED = {"duplicated": "Duplicated does", "static": "static weights do"}
_NAMED = 3
_COMPONENTS_UNCHECKED = (
    "each chosen cluster gets all of its components, fit or not; Karmada checks that only with "
    "maxGroups 1 by cluster, and replicas that are Aggregated or dynamically weighted"
)


def warnings_for(
    binding: Binding, result: ScheduleResult, filters: ClusterFilters, estimator: Estimator
) -> list[InputWarning]:
    placement = binding.placement
    ignored = _ignored_counts(placement) if placement.spread else ()
    found = [InputWarning(binding.key, _SPREAD, each) for each in ignored]
    if binding.components and not (binding.is_one_set and _checks_room(placement)):
        found.append(InputWarning(binding.key, _SPREAD, _COMPONENTS_UNCHECKED))
    is_unchecked = placement.division in _UNCHECKED and binding.replicas
    if is_unchecked and (over := _overfilled(binding, result, filters, estimator)):
        message = f"{_UNCHECKED[placement.division]} not check capacity: {over}"
        found.append(InputWarning(binding.key, _SCHEDULING, message))
    return found


def _checks_room(placement: Placement) -> bool:
    return placement.division != "duplicated" and not ignores_spread(placement)


def _ignored_counts(placement: Placement) -> Iterator[str]:
    for constraint in placement.spread:
        field = constraint.field
        if constraint.min_groups <= 1 and not constraint.max_groups:
            continue
        if ignores_spread(placement):
            yield "Karmada ignores minGroups and maxGroups under static weights"
            return
        if field in ("zone", "provider"):
            yield f"Karmada ignores {field} counts, and only drops clusters that have no {field}"
        elif not field:
            yield "Karmada ignores spreadByLabel"


def _overfilled(
    binding: Binding, result: ScheduleResult, filters: ClusterFilters, estimator: Estimator
) -> str:
    """A phrase that names the clusters which get more new replicas than fit, if any."""
    rows = filters.rows_of(result.clusters)
    counts = estimator.estimates(binding.requirements, np.array(rows, np.int64)).tolist()
    given, previous, over = result.clusters, binding.previous, []
    if not rows or min(counts) >= max(given.values()):
        return ""
    for row, count in zip(rows, counts, strict=True):
        name = filters.names[row]
        if given[name] > (available := count + previous.get(name, 0)):
            over.append((name, available))
    words = [f"{name} gets {given[name]:,} but can fit {fit:,}" for name, fit in over[:_NAMED]]
    if len(over) > _NAMED:
        words.append(f"and {counted(len(over) - _NAMED, 'more cluster')} likewise")
    return ", ".join(words)
