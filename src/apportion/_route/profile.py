"""A routing policy: filters, then weighted scorers, then a picker plugin."""

from random import Random

import numpy as np
from msgspec import Struct, field

from apportion._route.plugins.first_token import FirstToken
from apportion._route.plugins.interface import EndpointCandidates, Filter, PickerPlugin, Scorer
from apportion._route.plugins.pickers import MaxScore
from apportion._route.pool import Scores
from apportion._route.prefix import PrefixSettings
from apportion._route.values import NoEndpoint

# Far above any weight in use, and low enough that totals stay finite.
MAX_WEIGHT = 1e100


class SchedulerProfile(Struct, frozen=True):
    """The defaults are our own policy, which matches whole prompts."""

    filters: tuple[Filter, ...] = ()
    scorers: tuple[tuple[Scorer, float], ...] = ((FirstToken(), 1.0),)  # each with its weight
    picker: PickerPlugin = field(default_factory=MaxScore)
    prefix: PrefixSettings = PrefixSettings(max_prefix_blocks_to_match=0)

    def totals(self, candidates: EndpointCandidates, rng: Random | None) -> Scores:
        """Narrow the candidates by the filters, and give the total of each that is left."""
        if not candidates.subset.states:
            raise NoEndpoint("no endpoint is available")
        for each in self.filters:
            candidates.subset = each.keep(candidates, rng)
            if not candidates.subset:
                raise NoEndpoint("no endpoint passed the filters")
        match self.scorers:
            case [(scorer, 1)]:
                return scorer.score(candidates)
        totals = np.zeros(len(candidates.subset))
        for scorer, weight in self.scorers:
            totals += np.multiply(weight, scorer.score(candidates))
        return totals
