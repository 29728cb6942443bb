"""The public `Picker`: runs a config on the endpoint pool, and tracks its picks."""

from collections.abc import Callable, Iterable, Mapping, Set
from random import Random
from typing import Any

import numpy as np
from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._route.config import RouterConfig, default_config, read_config
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Filter,
    Scorer,
)
from apportion._route.pool import Column, EndpointPool, EndpointSet, clamped
from apportion._route.profile import MAX_WEIGHT
from apportion._route.schedulers import ConfigScheduler, DefaultScheduler, Pick
from apportion._route.values import (
    Endpoint,
    Request,
    prompt_bytes,
)

__all__ = ["Pick", "Picker"]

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


def _name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


class Picker:
    """Chooses an endpoint for each request. Make one with `from_config`; use it from one thread."""

    def __init__(
        self,
        config: RouterConfig,
        seed: int | None,
        filters: Iterable[FilterFunction] = (),
        scorers: Iterable[tuple[ScoreFunction, float]] = (),
    ) -> None:
        self._filters = tuple((_name_of(each), _CustomFilter(each)) for each in filters)
        self._scorers = tuple((_name_of(f), _CustomScorer(f), weight) for f, weight in scorers)
        if not all(abs(weight) <= MAX_WEIGHT for _, _, weight in self._scorers):
            raise InputError("a weight must be a finite number", field="scorers")
        self._pool = EndpointPool()
        self._rng = Random(seed)
        self._use(config)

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
        read = default_config() if config is None else read_config(config)
        return cls(read, seed, filters, scorers)

    def reconfigure(self, config: Mapping[str, Any] | None) -> None:
        """Follow another config, or raise a ValueError and change nothing. Picks stay in flight."""
        read = default_config() if config is None else read_config(config)
        for name, plugin in read.plugins.items():
            if type(old := self.config.plugins.get(name)) is type(plugin) and old:
                plugin.adopt(old)
        self._use(read)

    @property
    def notes(self) -> list[str]:
        """What the picker does not do as its config asks, such as calling an outside service."""
        return self.config.notes()

    def _use(self, config: RouterConfig) -> None:
        self.config = config
        # Users' filters go first, so that prefix affinity narrows only what they allow.
        profiles = {
            name: replace(
                each, filters=self._filters + each.filters, scorers=each.scorers + self._scorers
            )
            for name, each in config.profiles.items()
        }
        is_plain = config.is_default and not (self._filters or self._scorers)
        kind = DefaultScheduler if is_plain else ConfigScheduler
        self._scheduler = kind(config, profiles, self._pool, self._rng)
        self._producers = self._scheduler.producers
        self._pool.holders = list(self._producers.values())
        for producer in self._producers.values():
            for state in self._pool.states.values():
                producer.refresh(state)

    def update(self, endpoints: Iterable[Endpoint]) -> None:
        """Replace the endpoints. Those that stay keep their prefixes and in-flight counts."""
        self._pool.update(endpoints)

    def scores(self, request: Request, among: Set[str] | None = None) -> dict[str, float]:
        """The total of each endpoint that passes the filters. Changes nothing."""
        names = None if among is None else frozenset(among)
        target = self._scheduler.run(request, names, None)[1].target
        return target.by_name(target.totals)

    def pick(self, request: Request, among: Set[str] | None = None) -> Pick:
        """Choose an endpoint, from those named in `among` if it is given, or raise NoEndpoint.

        The endpoint holds the prompt, and has the request in flight, from this moment.
        """
        names = None if among is None else frozenset(among)
        return self._scheduler.commit(request, *self._scheduler.choose(request, names))

    def first_token(self, pick: Pick) -> None:
        """The prompt is prefilled, and leaves the endpoint's backlog. Safe to repeat."""
        if pick._decoding or pick._finished:
            return
        pick._decoding = True
        if pick._state.present:
            self._pool.first_token(pick._state, pick._tokens - pick._lasting_tokens)
        pick._tokens = pick._lasting_tokens
        if pick._prefill:
            self.finish(pick._prefill)
        if pick._encode:
            self.first_token(pick._encode)

    def finish(self, pick: Pick) -> None:
        """The request is over, however it ended. Safe to repeat."""
        if pick._finished:
            return
        pick._finished = True
        if pick._state.present:
            self._pool.finish(pick._state.slot, pick._tokens, pick._decoding)
        if pick._prefill:
            self.finish(pick._prefill)
        if pick._encode:
            self.finish(pick._encode)

    def record(self, request: Request, name: str) -> None:
        """The endpoint now holds this prompt. One that is not in the pool is ignored."""
        if state := self._pool.states.get(name):
            for producer in self._producers.values():
                match = producer.match(request, prompt_bytes(request), self._pool)
                producer.add(request, match, state)

    def forget(self, name: str) -> None:
        """The endpoint restarted, so it holds no prompts."""
        if state := self._pool.states.get(name):
            self._pool.forget(state)

    def in_flight(self, name: str) -> int:
        """How many picks of the endpoint are not finished."""
        state = self._pool.states.get(name)
        return int(self._pool.in_flight[state.slot]) if state else 0
