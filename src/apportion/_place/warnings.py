"""Warnings where Karmada's answer is not what a placement's author would expect."""

from collections.abc import Iterator

import numpy as np

from apportion._model.clusters import Binding, Placement, ScheduleResult
from apportion._model.errors import InputWarning
from apportion._model.text import counted
from apportion._place.estimator import Estimates
from apportion._place.filters import Filters
from apportion._place.selection import ignores_spread

_SCHEDULING = "spec.placement.replicaScheduling"
_SPREAD = "spec.placement.spreadConstraints"
_BLIND = {"duplicated": "Duplicated does", "static": "static weights do"}
_NAMED = 3


def traps(
    binding: Binding, division: ScheduleResult, filters: Filters, estimates: Estimates
) -> list[InputWarning]:
    placement = binding.placement
    found = []
    if placement.spread:
        found = [InputWarning(binding.key, _SPREAD, each) for each in _ignored_counts(placement)]
    if placement.division in _BLIND and (
        over := _overfilled(binding, division, filters, estimates)
    ):
        message = f"{_BLIND[placement.division]} not check room: {over}"
        found.append(InputWarning(binding.key, _SCHEDULING, message))
    return found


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
    binding: Binding, division: ScheduleResult, filters: Filters, estimates: Estimates
) -> str:
    """Words for the clusters that get more new replicas than they have room for, if any."""
    if not binding.replicas:
        return ""
    rows = filters.rows(division.clusters)
    rooms = estimates.rooms(binding.requirements, np.array(rows, np.int64)).tolist()
    names, given, previous = filters.names, division.clusters, binding.previous
    over = []
    for row, room in zip(rows, rooms, strict=True):
        name = names[row]
        if given[name] > (available := room + previous.get(name, 0)):
            over.append((name, available))
    words = [f"{name} gets {given[name]:,} with room for {room:,}" for name, room in over[:_NAMED]]
    if len(over) > _NAMED:
        words.append(f"and {counted(len(over) - _NAMED, 'more cluster')} likewise")
    return ", ".join(words)
