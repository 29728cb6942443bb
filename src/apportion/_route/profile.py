"""A routing policy: filters, then weighted scorers, then a choice."""

from random import Random
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from apportion._route.candidates import Candidates
from apportion._route.choosers import MaxScore
from apportion._route.first_token import FirstToken
from apportion._route.plugin import Chooser, Filter, Scorer
from apportion._route.pool import Scores
from apportion._route.settings import PrefixSettings
from apportion._route.values import NoEndpoint

# Far above any weight in use, and low enough that totals stay finite.
MAX_WEIGHT = 1e100


class Weighted(NamedTuple):
    scorer: Scorer
    weight: float


class Profile(Struct, frozen=True):
    filters: tuple[Filter, ...]
    scorers: tuple[Weighted, ...]
    chooser: Chooser
    prefix: PrefixSettings

    def totals(self, candidates: Candidates, chance: Random | None) -> Scores:
        """Narrow the candidates by the filters, and give the total of each that is left."""
        if not candidates.group.members:
            raise NoEndpoint("no endpoint is available")
        for each in self.filters:
            candidates.group = each.keep(candidates, chance)
            if not candidates.group:
                raise NoEndpoint("no endpoint passed the filters")
        if len(self.scorers) == 1 and self.scorers[0].weight == 1:
            return self.scorers[0].scorer.score(candidates)
        totals = np.zeros(len(candidates.group))
        for scorer, weight in self.scorers:
            totals += np.multiply(weight, scorer.score(candidates))
        return totals


def default_profile() -> Profile:
    whole_prompt = PrefixSettings(max_prefix_blocks_to_match=0)
    return Profile((), (Weighted(FirstToken(), 1.0),), MaxScore(), whole_prompt)
