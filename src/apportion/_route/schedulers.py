"""Turns a request into a `Pick`: first a choice that changes nothing, then its commitment."""

from collections.abc import Mapping
from random import Random
from typing import cast

import numpy as np
from msgspec import Struct

from apportion._model.frozen import EMPTY
from apportion._route.config import RouterConfig
from apportion._route.handlers import Profiles
from apportion._route.plugins.first_token import plain_costs, scores_of
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Picked,
    Plugin,
    PrefixProducer,
)
from apportion._route.plugins.producers import ApproximatePrefixProducer
from apportion._route.pool import EndpointPool, EndpointSet, EndpointState
from apportion._route.prefix import Match
from apportion._route.profile import PickRecord, ProfileRun, SchedulerProfile
from apportion._route.values import (
    BYTES_PER_TOKEN,
    ENCODE_HEADER,
    PREFILL_HEADER,
    NoEndpoint,
    Request,
    address_of,
    prompt_bytes,
)

# Up to this many endpoints are quicker to score one by one.
_FEW = 16


class Pick(Struct, eq=False, gc=False):
    """One request's endpoint. Made by `Picker.pick`, and in flight until `Picker.finish`."""

    endpoint: str
    prompt_tokens: int
    uncached_tokens: int  # what the endpoint is thought to have to prefill
    _state: EndpointState
    _tokens: int  # that it has in the backlog
    # The record, or what `DefaultScheduler` leaves for one to be made from.
    _record: PickRecord | tuple[SchedulerProfile, EndpointSet, list[float]]
    prefill: str = ""  # the endpoint that prefills, if that stage is apart
    port: int = 0  # if not 0, the port to use in place of the endpoint's own
    request_headers: Mapping[str, str] = EMPTY  # to add to the request, for llm-d's sidecar
    reply_headers: Mapping[str, str] = EMPTY  # to add to the reply, such as a session token
    _prefill: "Pick | None" = None
    _encode: "Pick | None" = None
    _lasting_tokens: int = 0  # those that stay in the backlog after the first token
    _decoding: bool = False
    _finished: bool = False

    @property
    def record(self) -> PickRecord:
        """How the pick was made. It holds nothing of the prompt."""
        if isinstance(self._record, PickRecord):
            return self._record
        profile, subset, terms = self._record
        costs, backlog, own = np.reshape(terms, (-1, 3)).T
        scores = scores_of(costs)
        return PickRecord(
            ProfileRun(profile, [subset], [scores], scores, (backlog, own), [self._state])
        )

    @property
    def scores(self) -> dict[str, float]:
        """The totals that this pick was made from."""
        target = self.record.target
        return target.by_name(target.totals)

    def __repr__(self) -> str:
        return f"Pick(endpoint={self.endpoint!r}, uncached_tokens={self.uncached_tokens})"


# What a choice has found, which its commitment needs. It is valid until the pool changes.
Findings = EndpointCandidates | Match


class ConfigScheduler:
    """Runs a config's profiles."""

    def __init__(
        self, config: RouterConfig, profiles: Profiles, pool: EndpointPool, rng: Random
    ) -> None:
        named = config.plugins.items()
        self.producers = {name: each for name, each in named if isinstance(each, PrefixProducer)}
        self._listeners = [each for _, each in named if type(each).picked is not Plugin.picked]
        self._config, self._profiles, self._pool, self._rng = config, profiles, pool, rng

    def choose(self, request: Request, among: frozenset[str] | None) -> tuple[Pick, Findings]:
        """A pick that counts nowhere until it is committed. Raises NoEndpoint."""
        candidates, record = self.run(request, among, self._rng)
        return self._pick(candidates, record, record.target.picked[0]), candidates

    def run(
        self, request: Request, among: frozenset[str] | None, rng: Random | None
    ) -> tuple[EndpointCandidates, PickRecord]:
        pool, config = self._pool, self._config
        subset = pool.subset_of(among)
        if not subset.states:
            raise NoEndpoint("no endpoint is available")
        candidates = EndpointCandidates(request, pool, subset, config.plugins, self.producers)
        record = config.handler.run(self._profiles, candidates, rng)
        if not record.target.picked:
            raise NoEndpoint("no endpoint passed the filters")
        return candidates, record

    def commit(self, request: Request, pick: Pick, findings: Findings) -> Pick:
        candidates, record = cast(EndpointCandidates, findings), pick.record
        if self._listeners or record.prefill or record.encode:
            self._add_stages(candidates, pick)
        for stage in (pick, pick._prefill, pick._encode):
            if stage:
                self._pool.start(stage._state.slot, stage._tokens)
        # The matches are good only until an index changes, so this comes last.
        for name, producer in self.producers.items():
            producer.add(request, candidates.matches[name], pick._state)
            if pick._prefill:
                producer.add(request, candidates.matches[name], pick._prefill._state)
        return pick

    def _pick(
        self, candidates: EndpointCandidates, record: PickRecord, state: EndpointState
    ) -> Pick:
        load, size = self._config.load, candidates.prompt_size
        producer = load.prefix_match_info_producer_name
        cached = candidates.matches[producer].cached_at(state.slot) if producer else 0
        uncached = max(size - cached, 0) // BYTES_PER_TOKEN
        pick = Pick(state.endpoint.name, size // BYTES_PER_TOKEN, uncached, state, uncached, record)
        if load.add_estimated_output_tokens:
            pick._tokens = pick._lasting_tokens = uncached + load.output_tokens(candidates)
        return pick

    def _add_stages(self, candidates: EndpointCandidates, pick: Pick) -> None:
        """Give the pick its other stages and its headers."""
        record = pick.record
        by_profile = {run.profile.name: run.picked[0] for run in record.runs if run.picked}
        picked = Picked(pick._state, None, by_profile)
        if record.prefill and record.prefill.picked:
            picked.prefill = state = record.prefill.picked[0]
            pick._prefill, pick.prefill = (
                self._pick(candidates, record, state),
                state.endpoint.name,
            )
            picked.request_headers[PREFILL_HEADER] = address_of(state.endpoint)
        if record.encode and (states := record.encode.picked):
            pick._encode = self._pick(candidates, record, states[0])
            picked.request_headers[ENCODE_HEADER] = ",".join(address_of(s.endpoint) for s in states)
        for plugin in self._listeners:
            plugin.picked(candidates, picked, self._rng)
        pick.request_headers, pick.reply_headers = picked.request_headers, picked.reply_headers
        pick.port = picked.port


class DefaultScheduler(ConfigScheduler):
    """Picks as `ConfigScheduler` does under our default policy, but faster among a few."""

    def __init__(
        self, config: RouterConfig, profiles: Profiles, pool: EndpointPool, rng: Random
    ) -> None:
        super().__init__(config, profiles, pool, rng)
        (self._profile,) = profiles.values()
        (producer,) = config.plugins_of(ApproximatePrefixProducer)
        self._index = producer.index

    def choose(self, request: Request, among: frozenset[str] | None) -> tuple[Pick, Findings]:
        subset = self._pool.subset_of(among)
        if not 0 < len(subset.states) <= _FEW:
            return super().choose(request, among)
        prompt = prompt_bytes(request)
        match, size = self._index.match(request.model, prompt), len(prompt)
        cached: dict[int, int] = {}
        for node, length in match:
            cached |= dict.fromkeys(node.holders, length)
        terms = plain_costs(self._pool, subset, size, cached)
        costs = terms[::3]
        row = costs.index(least := min(costs))
        if (tied := costs.count(least)) > 1:
            for _ in range(int(self._rng.random() * tied)):
                row = costs.index(least, row + 1)
        state = subset.states[row]
        uncached = (size - cached.get(state.slot, 0)) // BYTES_PER_TOKEN
        name, record = state.endpoint.name, (self._profile, subset, terms)
        return Pick(name, size // BYTES_PER_TOKEN, uncached, state, uncached, record), match

    def commit(self, request: Request, pick: Pick, findings: Findings) -> Pick:
        if not isinstance(findings, Match):
            return super().commit(request, pick, findings)
        self._pool.start(slot := pick._state.slot, pick._tokens)
        self._index.add_matched(request.model, findings, slot)
        return pick
