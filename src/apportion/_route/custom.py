"""Users' own functions, as filters and scorers."""

from collections.abc import Callable
from random import Random

import numpy as np

from apportion._route.candidates import Candidates
from apportion._route.plugin import Filter, Scorer, clamped
from apportion._route.pool import Column, Group
from apportion._route.values import Endpoint, Request

FilterFunction = Callable[[Request, Endpoint], bool]
ScoreFunction = Callable[[Request, Endpoint], float | None]


class CustomFilter(Filter):
    function: FilterFunction

    def keep(self, candidates: Candidates, chance: Random | None) -> Group:
        request, group = candidates.request, candidates.group
        return group.where(np.array([bool(self.function(request, e)) for e in group.endpoints]))


class CustomScorer(Scorer):
    function: ScoreFunction

    def score(self, candidates: Candidates) -> Column:
        request, endpoints = candidates.request, candidates.group.endpoints
        scores = np.array([self.function(request, e) for e in endpoints], dtype=np.float64)
        return clamped(np.where(np.isfinite(scores), scores, 0.0))
