"""The public `Picker`: runs a config on the endpoint pool, and tracks its picks."""

from collections.abc import Callable, Iterable, Mapping, Set
from random import Random
from typing import Any

import numpy as np
from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._model.frozen import EMPTY
from apportion._route.config import RouterConfig, default_config, read_config
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Filter,
    Picked,
    Plugin,
    PrefixProducer,
    Scorer,
)
from apportion._route.pool import Column, EndpointPool, EndpointSet, EndpointState, clamped
from apportion._route.profile import MAX_WEIGHT, PickRecord
from apportion._route.values import (
    BYTES_PER_TOKEN,
    ENCODE_HEADER,
    PREFILL_HEADER,
    Endpoint,
    NoEndpoint,
    Request,
    address_of,
    prompt_bytes,
)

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


class Pick:
    """One request's endpoint. Made by `Picker.pick`, and in flight until `Picker.finish`."""

    prefill = ""  # the endpoint that prefills, if that stage is apart
    port = 0  # if not 0, the port to use in place of the endpoint's own
    request_headers: Mapping[str, str] = EMPTY  # to add to the request, for llm-d's sidecar
    reply_headers: Mapping[str, str] = EMPTY  # to add to the reply, such as a session token
    _prefill: "Pick | None" = None
    _encode: "Pick | None" = None
    _lasting_tokens = 0  # those that stay in the backlog after the first token
    _decoding = _finished = False

    def __init__(
        self, state: EndpointState, prompt_tokens: int, uncached_tokens: int, record: PickRecord
    ) -> None:
        self.endpoint = state.endpoint.name
        self.prompt_tokens = prompt_tokens
        self.uncached_tokens = uncached_tokens  # what the endpoint is thought to have to prefill
        self.record = record
        self._state = state
        self._tokens = uncached_tokens  # that it has in the backlog

    @property
    def scores(self) -> dict[str, float]:
        """The totals that this pick was made from."""
        return self.record.target.by_name(self.record.target.totals)

    def __repr__(self) -> str:
        return f"Pick(endpoint={self.endpoint!r}, uncached_tokens={self.uncached_tokens})"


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
        self._profiles = {
            name: replace(
                each, filters=self._filters + each.filters, scorers=each.scorers + self._scorers
            )
            for name, each in config.profiles.items()
        }
        named = config.plugins.items()
        self._producers = {name: each for name, each in named if isinstance(each, PrefixProducer)}
        self._listeners = [each for _, each in named if type(each).picked is not Plugin.picked]
        self._pool.holders = list(self._producers.values())
        for producer in self._producers.values():
            for state in self._pool.states.values():
                producer.refresh(state)

    def update(self, endpoints: Iterable[Endpoint]) -> None:
        """Replace the endpoints. Those that stay keep their prefixes and in-flight counts."""
        self._pool.update(endpoints)

    def scores(self, request: Request, among: Set[str] | None = None) -> dict[str, float]:
        """The total of each endpoint that passes the filters. Changes nothing."""
        target = self._choose(request, among, None)[1].target
        return target.by_name(target.totals)

    def pick(self, request: Request, among: Set[str] | None = None) -> Pick:
        """Choose an endpoint, from those named in `among` if it is given, or raise NoEndpoint.

        The endpoint holds the prompt, and has the request in flight, from this moment.
        """
        return self._commit(*self._choose(request, among, self._rng))

    def _choose(
        self, request: Request, among: Set[str] | None, rng: Random | None
    ) -> tuple[EndpointCandidates, PickRecord]:
        """Run the profiles, and change nothing."""
        pool, config = self._pool, self.config
        subset = pool.subset(among)
        if not subset.states:
            raise NoEndpoint("no endpoint is available")
        candidates = EndpointCandidates(request, pool, subset, config.plugins, self._producers)
        record = config.handler.run(self._profiles, candidates, rng)
        if not record.target.picked:
            raise NoEndpoint("no endpoint passed the filters")
        return candidates, record

    def _commit(self, candidates: EndpointCandidates, record: PickRecord) -> Pick:
        state = record.target.picked[0]
        pick = self._start(candidates, record, state)
        holders = [state]
        if self._listeners or record.prefill or record.encode:
            holders += self._commit_stages(candidates, pick)
        # The matches are good only until an index changes, so this comes last.
        for name, producer in self._producers.items():
            for holder in holders:
                producer.add(candidates.request, candidates.matches[name], holder)
        return pick

    def _uncached_tokens(self, candidates: EndpointCandidates, state: EndpointState) -> int:
        producer = self.config.load.prefix_match_info_producer_name
        cached = candidates.matches[producer].cached_at(state.slot) if producer else 0
        return max(candidates.prompt_size - cached, 0) // BYTES_PER_TOKEN

    def _start(
        self, candidates: EndpointCandidates, record: PickRecord, state: EndpointState
    ) -> Pick:
        uncached = self._uncached_tokens(candidates, state)
        pick = Pick(state, candidates.prompt_size // BYTES_PER_TOKEN, uncached, record)
        if self.config.load.add_estimated_output_tokens:
            pick._tokens += self.config.load.output_tokens(candidates)
            pick._lasting_tokens = pick._tokens
        self._pool.start(state.slot, pick._tokens)
        return pick

    def _commit_stages(self, candidates: EndpointCandidates, pick: Pick) -> list[EndpointState]:
        """Start the other stages and set the headers. Returns the prefill endpoint, if any."""
        record = pick.record
        by_profile = {run.profile.name: run.picked[0] for run in record.runs if run.picked}
        picked = Picked(pick._state, None, by_profile)
        if record.prefill and record.prefill.picked:
            picked.prefill = state = record.prefill.picked[0]
            pick._prefill, pick.prefill = (
                self._start(candidates, record, state),
                state.endpoint.name,
            )
            picked.request_headers[PREFILL_HEADER] = address_of(state.endpoint)
        if record.encode and (states := record.encode.picked):
            pick._encode = self._start(candidates, record, states[0])
            picked.request_headers[ENCODE_HEADER] = ",".join(address_of(s.endpoint) for s in states)
        for plugin in self._listeners:
            plugin.picked(candidates, picked, self._rng)
        pick.request_headers, pick.reply_headers = picked.request_headers, picked.reply_headers
        pick.port = picked.port
        return [picked.prefill] if picked.prefill else []

    def first_token(self, pick: Pick) -> None:
        """The prompt is prefilled, and leaves the endpoint's backlog. Safe to repeat."""
        if pick._decoding or pick._finished:
            return
        pick._decoding = True
        if pick._state.present:
            self._pool.first_token(pick._state.slot, pick._tokens - pick._lasting_tokens)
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
