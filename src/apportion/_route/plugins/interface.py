"""The kinds of plugin. A plugin's fields are its `parameters` in an EndpointPickerConfig."""

from collections.abc import Mapping
from random import Random

import numpy as np
from msgspec import Struct

from apportion._model.frozen import EMPTY
from apportion._route.candidates import EndpointCandidates
from apportion._route.pool import Column, EndpointSet, Scores
from apportion._route.values import Endpoint


class Plugin(Struct, eq=False, rename="camel"):
    """Used as it is for the plugin types that are accepted but need no behaviour."""

    def check(self) -> None:
        """Raise FieldError if the parameters have the right types but cannot be followed."""


class Filter(Plugin):
    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        """The endpoints that stay. `rng` is None when the caller only asks for scores."""
        raise NotImplementedError


class Scorer(Plugin):
    def score(self, candidates: EndpointCandidates) -> Scores:
        """A number in 0..1 for each endpoint, higher for better. It changes nothing."""
        raise NotImplementedError

    def picked(self, candidates: EndpointCandidates, endpoint: Endpoint) -> None:
        """Called once the request has been given to this endpoint."""

    def reply_headers(self, endpoint: Endpoint) -> Mapping[str, str]:
        """Headers to add to the reply, when this endpoint is picked."""
        return EMPTY


class PickerPlugin(Plugin):
    def choose(self, totals: Scores, rng: Random) -> int:
        """The row of the endpoint that gets the request."""
        raise NotImplementedError


def clamped(scores: Column) -> Column:
    """Scores brought into 0..1, with 0 for NaN."""
    return np.minimum(np.fmax(scores, 0.0), 1.0)
