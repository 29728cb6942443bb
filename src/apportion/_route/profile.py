"""A routing policy: filters, then weighted scorers, then a picker plugin."""

from random import Random
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from apportion._route.candidates import EndpointCandidates
from apportion._route.plugins.first_token import FirstToken
from apportion._route.plugins.interface import Filter, PickerPlugin, Scorer
from apportion._route.plugins.pickers import MaxScore
from apportion._route.pool import Scores
from apportion._route.settings import PrefixSettings
from apportion._route.values import NoEndpoint

# Far above any weight in use, and low enough that totals stay finite.
MAX_WEIGHT = 1e100


class WeightedScorer(NamedTuple):
    scorer: Scorer
    weight: float


class SchedulerProfile(Struct, frozen=True):
    filters: tuple[Filter, ...]
    scorers: tuple[WeightedScorer, ...]
    picker: PickerPlugin
    prefix: PrefixSettings

    def totals(self, candidates: EndpointCandidates, rng: Random | None) -> Scores:
        """Narrow the candidates by the filters, and give the total of each that is left."""
        if not candidates.subset.states:
            raise NoEndpoint("no endpoint is available")
        for each in self.filters:
            candidates.subset = each.keep(candidates, rng)
            if not candidates.subset:
                raise NoEndpoint("no endpoint passed the filters")
        if len(self.scorers) == 1 and self.scorers[0].weight == 1:
            return self.scorers[0].scorer.score(candidates)
        totals = np.zeros(len(candidates.subset))
        for scorer, weight in self.scorers:
            totals += np.multiply(weight, scorer.score(candidates))
        return totals


def default_profile() -> SchedulerProfile:
    whole_prompt = PrefixSettings(max_prefix_blocks_to_match=0)
    return SchedulerProfile((), (WeightedScorer(FirstToken(), 1.0),), MaxScore(), whole_prompt)
