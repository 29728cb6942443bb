"""llm-d's picker plugins, which choose one endpoint from the total scores."""

from random import Random

import numpy as np

from apportion._route.plugins.interface import PickerPlugin
from apportion._route.pool import Column


class MaxScore(PickerPlugin):
    def choose(self, totals: Column, rng: Random) -> int:
        best = (totals == totals[totals.argmax()]).nonzero()[0]
        return int(best.item(int(rng.random() * len(best)) if len(best) > 1 else 0))


class Uniform(PickerPlugin):
    def choose(self, totals: Column, rng: Random) -> int:
        return rng.randrange(len(totals))


class WeightedRandom(PickerPlugin):
    """In proportion to the positive totals, or uniformly if there are none."""

    def choose(self, totals: Column, rng: Random) -> int:
        running = np.maximum(totals, 0.0).cumsum()
        if running[-1] <= 0:
            return rng.randrange(len(totals))
        return int((running / running[-1]).searchsorted(rng.random(), side="right"))
