"""The public `Picker`: runs a scheduler profile on the endpoint pool, and tracks its picks."""

from collections.abc import Callable, Iterable, Mapping, Set
from random import Random
from typing import Any

import numpy as np
from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._route.config import read_profile
from apportion._route.plugins.interface import EndpointCandidates, Filter, Scorer
from apportion._route.pool import Column, EndpointPool, EndpointSet, EndpointState, Scores, clamped
from apportion._route.profile import MAX_WEIGHT, SchedulerProfile
from apportion._route.values import BYTES_PER_TOKEN, Endpoint, Request, prompt_bytes

FilterFunction = Callable[[Request, Endpoint], bool]
ScoreFunction = Callable[[Request, Endpoint], float | None]


class _CustomFilter(Filter):
    function: FilterFunction

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        request, subset = candidates.request, candidates.subset
        return subset.where(np.array([bool(self.function(request, e)) for e in subset.endpoints]))


class _CustomScorer(Scorer):
    function: ScoreFunction

    def score(self, candidates: EndpointCandidates) -> Column:
        request, endpoints = candidates.request, candidates.subset.endpoints
        scores = np.array([self.function(request, e) for e in endpoints], dtype=np.float64)
        return clamped(np.where(np.isfinite(scores), scores, 0.0))


def _by_name(subset: EndpointSet, totals: Scores) -> dict[str, float]:
    return dict(zip((each.name for each in subset.endpoints), map(float, totals), strict=True))


class Pick:
    """One request's endpoint. Made by `Picker.pick`, and in flight until `Picker.finish`."""

    def __init__(
        self, state: EndpointState, uncached_tokens: int, subset: EndpointSet, totals: Scores
    ) -> None:
        self.endpoint = state.endpoint.name
        self.uncached_tokens = uncached_tokens  # what the endpoint is thought to have to prefill
        self.reply_headers: dict[str, str] = {}  # to add to the reply, such as a session token
        self._state = state
        self._subset = subset
        self._totals = totals
        self._decoding = self._finished = False

    @property
    def scores(self) -> dict[str, float]:
        """The totals that this pick was made from."""
        return _by_name(self._subset, self._totals)

    def __repr__(self) -> str:
        return f"Pick(endpoint={self.endpoint!r}, uncached_tokens={self.uncached_tokens})"


class Picker:
    """Chooses an endpoint for each request. Make one with `from_config`; use it from one thread."""

    def __init__(self, profile: SchedulerProfile, seed: int | None) -> None:
        self._profile = profile
        self._pool = EndpointPool(profile.prefix)
        self._rng = Random(seed)

    @classmethod
    def from_config(
        cls,
        config: Mapping[str, Any] | None = None,
        seed: int | None = None,
        *,
        filters: Iterable[FilterFunction] = (),
        scorers: Iterable[tuple[ScoreFunction, float]] = (),
    ) -> "Picker":
        """A picker for an llm-d EndpointPickerConfig, or with our default policy for None.

        `filters` and `scorers` (each with its weight) are functions of a request and an endpoint
        that join those of the policy. A config that cannot be followed raises a ValueError.
        """
        profile = SchedulerProfile() if config is None else read_profile(config)
        added = [(_CustomScorer(function), weight) for function, weight in scorers]
        if not all(abs(weight) <= MAX_WEIGHT for _, weight in added):
            raise InputError("a weight must be a finite number", field="scorers")
        # Users' filters go first, so that prefix affinity narrows only what they allow.
        in_order = (*map(_CustomFilter, filters), *profile.filters)
        return cls(replace(profile, filters=in_order, scorers=(*profile.scorers, *added)), seed)

    def update(self, endpoints: Iterable[Endpoint]) -> None:
        """Replace the endpoints. Those that stay keep their prefixes and in-flight counts."""
        self._pool.update(endpoints)

    def scores(self, request: Request, among: Set[str] | None = None) -> dict[str, float]:
        """The total of each endpoint that passes the filters. Changes nothing."""
        candidates = EndpointCandidates(request, self._pool, self._pool.subset(among))
        totals = self._profile.totals(candidates, None)
        return _by_name(candidates.subset, totals)

    def pick(self, request: Request, among: Set[str] | None = None) -> Pick:
        """Choose an endpoint, from those named in `among` if it is given, or raise NoEndpoint.

        The endpoint holds the prompt, and has the request in flight, from this moment.
        """
        pool, profile = self._pool, self._profile
        candidates = EndpointCandidates(request, pool, pool.subset(among))
        totals = profile.totals(candidates, self._rng)
        state = candidates.subset.states[profile.picker.choose(totals, self._rng)]
        uncached = candidates.prompt_size - candidates.match.cached_at(state.slot)
        pick = Pick(state, uncached // BYTES_PER_TOKEN, candidates.subset, totals)
        for scorer, _ in profile.scorers:
            scorer.picked(candidates, state.endpoint, pick.reply_headers)
        pool.index.add(request.model, candidates.indexed, state.slot)
        pool.start(state, pick.uncached_tokens)
        return pick

    def first_token(self, pick: Pick) -> None:
        """The prompt is prefilled, and leaves the endpoint's backlog. Safe to repeat."""
        if pick._state.present and not (pick._decoding or pick._finished):
            pick._decoding = True
            self._pool.first_token(pick._state, pick.uncached_tokens)

    def finish(self, pick: Pick) -> None:
        """The request is over, however it ended. Safe to repeat."""
        if pick._state.present and not pick._finished:
            pick._finished = True
            self._pool.finish(pick._state, pick.uncached_tokens, pick._decoding)

    def record(self, request: Request, name: str) -> None:
        """The endpoint now holds this prompt. One that is not in the pool is ignored."""
        if state := self._pool.states.get(name):
            index = self._pool.index
            index.add(request.model, index.indexed_part(prompt_bytes(request)), state.slot)

    def forget(self, name: str) -> None:
        """The endpoint restarted, so it holds no prompts."""
        if state := self._pool.states.get(name):
            self._pool.forget(state)

    def in_flight(self, name: str) -> int:
        """How many picks of the endpoint are not finished."""
        state = self._pool.states.get(name)
        return int(self._pool.in_flight[state.slot]) if state else 0
