"""A scheduler profile: filters, then weighted scorers, then a picker plugin."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
from msgspec import Struct

from apportion._route.plugins.interface import EndpointCandidates, Filter, PickerPlugin, Scorer
from apportion._route.pool import Column, EndpointSet, EndpointState

# Far above any weight in use, and low enough that totals stay finite.
MAX_WEIGHT = 1e100


class SchedulerProfile(Struct, frozen=True):
    name: str
    filters: tuple[tuple[str, Filter], ...]  # each with its name
    scorers: tuple[tuple[str, Scorer, float], ...]  # each with its name and weight
    picker: PickerPlugin

    def run(self, candidates: EndpointCandidates, rng: Random | None) -> "ProfileRun":
        """Choose among the eligible endpoints. `rng` is None when only scores are wanted."""
        candidates.subset = subset = candidates.eligible
        subsets = [subset]
        for _, each in self.filters:
            candidates.subset = subset = each.keep(candidates, rng)
            subsets.append(subset)
            if not subset.states:
                return ProfileRun(self, subsets, (), np.zeros(0), None, [])
        if len(self.scorers) == 1 and self.scorers[0][2] == 1:
            totals = self.scorers[0][1].score(candidates)
            scores = [totals]
        else:
            scores, totals = [], np.zeros(len(subset.states))
            for _, scorer, weight in self.scorers:
                scores.append(column := scorer.score(candidates))
                totals += column if weight == 1 else column * weight
        if self.picker.max_num_of_endpoints > 1:
            picked = self._several(subset, totals, rng or Random(0))
        else:
            picked = [subset.states[self.picker.choose(totals, rng or Random(0))]]
        return ProfileRun(self, subsets, scores, totals, candidates.detail, picked)

    def _several(self, subset: EndpointSet, totals: Column, rng: Random) -> list[EndpointState]:
        states, left, picked = list(subset.states), totals, []
        for _ in range(min(self.picker.max_num_of_endpoints, len(states))):
            row = self.picker.choose(left, rng)
            picked.append(states.pop(row))
            left = np.delete(left, row)
        return picked


class ProfileRun(Struct, gc=False):
    """What one profile made of a request. It holds nothing of the prompt."""

    profile: SchedulerProfile
    subsets: list[EndpointSet]  # the eligible endpoints, then those that each filter left
    scores: Sequence[Column]
    totals: Column
    detail: object
    picked: list[EndpointState]  # the best first; none if the filters left none

    def by_name(self, column: Column) -> dict[str, float]:
        names = (endpoint.name for endpoint in self.subsets[-1].endpoints)
        return dict(zip(names, map(float, column), strict=True))

    def parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {
            "picked": [state.endpoint.name for state in self.picked],
            "dropped": self._dropped(),
            "scores": {},
            "totals": self.by_name(self.totals),
        }
        weighted: dict[str, Any] = {}  # a scorer that is listed twice counts twice
        for (name, scorer, weight), column in zip(self.profile.scorers, self.scores, strict=False):
            weighted[name] = weighted.get(name, 0.0) + np.multiply(weight, column)
            parts["scores"][name] = self.by_name(weighted[name])
            if costs := scorer.costs(self.detail, self.subsets[-1], column):
                parts["costs"] = {term: self.by_name(each) for term, each in costs.items()}
        return parts

    def _dropped(self) -> dict[str, str]:
        """The filter that dropped each endpoint."""
        dropped: dict[str, str] = {}
        steps = zip(self.profile.filters, self.subsets, self.subsets[1:], strict=False)
        for (name, _), before, after in steps:
            kept = {endpoint.name for endpoint in after.endpoints}
            dropped |= {each.name: name for each in before.endpoints if each.name not in kept}
        return dropped


class PickRecord(Struct, gc=False):
    """The profiles that ran for a request."""

    target: ProfileRun  # the one whose pick gets the request
    prefill: ProfileRun | None = None
    encode: ProfileRun | None = None

    @property
    def runs(self) -> list[ProfileRun]:
        return [run for run in (self.target, self.prefill, self.encode) if run]

    def parts(self) -> dict[str, dict[str, Any]]:
        """For each profile: its picks, whom each filter dropped, and each scorer's part."""
        return {run.profile.name: run.parts() for run in self.runs}
