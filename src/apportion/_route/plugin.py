"""The kinds of plugin. A plugin's fields are its `parameters` in an EndpointPickerConfig."""

from collections.abc import Mapping
from random import Random

import numpy as np
from msgspec import Struct

from apportion._model.frozen import EMPTY
from apportion._route.candidates import Candidates
from apportion._route.pool import Column, Group, Scores
from apportion._route.values import Endpoint


class Plugin(Struct, eq=False, rename="camel"):
    pass


class Filter(Plugin):
    def keep(self, candidates: Candidates, chance: Random | None) -> Group:
        """The endpoints that stay. `chance` is None when the caller only asks for scores."""
        raise NotImplementedError


class Scorer(Plugin):
    def score(self, candidates: Candidates) -> Scores:
        """A number in 0..1 for each endpoint, higher for better. It changes nothing."""
        raise NotImplementedError

    def picked(self, candidates: Candidates, endpoint: Endpoint) -> None:
        """The request went to this endpoint."""

    def reply_headers(self, endpoint: Endpoint) -> Mapping[str, str]:
        return EMPTY


class Chooser(Plugin):
    """What llm-d calls a picker plugin."""

    def choose(self, totals: Scores, chance: Random) -> int:
        """The row of the endpoint that gets the request."""
        raise NotImplementedError


def clamped(scores: Column) -> Column:
    """Scores brought into 0..1, with 0 for NaN."""
    return np.minimum(np.fmax(scores, 0.0), 1.0)
