"""Users' own functions, as filters and scorers."""

from collections.abc import Callable
from random import Random

import numpy as np

from apportion._route.candidates import EndpointCandidates
from apportion._route.plugins.interface import Filter, Scorer, clamped
from apportion._route.pool import Column, EndpointSet
from apportion._route.values import Endpoint, Request

FilterFunction = Callable[[Request, Endpoint], bool]
ScoreFunction = Callable[[Request, Endpoint], float | None]


class CustomFilter(Filter):
    function: FilterFunction

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        request, subset = candidates.request, candidates.subset
        return subset.where(np.array([bool(self.function(request, e)) for e in subset.endpoints]))


class CustomScorer(Scorer):
    function: ScoreFunction

    def score(self, candidates: EndpointCandidates) -> Column:
        request, endpoints = candidates.request, candidates.subset.endpoints
        scores = np.array([self.function(request, e) for e in endpoints], dtype=np.float64)
        return clamped(np.where(np.isfinite(scores), scores, 0.0))
