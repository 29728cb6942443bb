"""From totals to one endpoint."""

from random import Random

import numpy as np

from apportion._route.plugin import Chooser
from apportion._route.pool import Scores


class MaxScore(Chooser):
    def choose(self, totals: Scores, chance: Random) -> int:
        if isinstance(totals, list):
            top = max(totals)
            if totals.count(top) == 1:
                return totals.index(top)
            return chance.choice([row for row, total in enumerate(totals) if total == top])
        best = (totals == totals[totals.argmax()]).nonzero()[0]
        return int(best.item(chance.randrange(len(best)) if len(best) > 1 else 0))


class Uniform(Chooser):
    def choose(self, totals: Scores, chance: Random) -> int:
        return chance.randrange(len(totals))


class WeightedRandom(Chooser):
    """In proportion to the positive totals, or uniformly if there are none."""

    def choose(self, totals: Scores, chance: Random) -> int:
        running = np.maximum(totals, 0.0).cumsum()
        if running[-1] <= 0:
            return chance.randrange(len(totals))
        return int((running / running[-1]).searchsorted(chance.random(), side="right"))
