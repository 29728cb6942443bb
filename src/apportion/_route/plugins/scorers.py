"""llm-d's scorers."""

import re
from base64 import b64encode
from functools import cached_property
from random import Random
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta, Struct

from apportion._files.schema import FieldError
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Filter,
    Integer,
    Picked,
    Plugin,
    PrefixReader,
    Scorer,
    Share,
    check_header,
)
from apportion._route.plugins.producers import InFlightLoadProducer
from apportion._route.pool import Column, EndpointSet, Mask, clamped, known
from apportion._route.values import BYTES_PER_TOKEN, Endpoint, header


class _MetricScorer(Scorer):
    """A scorer that reads scraped metrics alone, so its answer holds until the next update."""

    def score(self, candidates: EndpointCandidates) -> Column:
        return candidates.subset.cached(self.rate)

    def rate(self, subset: EndpointSet) -> Column:
        raise NotImplementedError


def lowest_is_best(counts: Column) -> Column:
    """1 for the lowest count down to 0 for the highest. An unknown count scores 0."""
    high, low = np.fmax.reduce(counts), np.fmin.reduce(counts)
    return clamped((high - counts) / (high - low) if high > low else counts * 0.0 + 1.0)


class QueueScorer(_MetricScorer):
    def rate(self, subset: EndpointSet) -> Column:
        return lowest_is_best(subset.column(lambda endpoint: endpoint.waiting))


class RunningRequests(_MetricScorer):
    def rate(self, subset: EndpointSet) -> Column:
        return lowest_is_best(subset.column(lambda endpoint: endpoint.running))


class KvCache(_MetricScorer):
    def rate(self, subset: EndpointSet) -> Column:
        return clamped(1.0 - subset.column(lambda endpoint: endpoint.kv_cache_usage))


class LoadAware(_MetricScorer):
    threshold: Integer = 0

    def rate(self, subset: EndpointSet) -> Column:
        threshold = self.threshold if self.threshold > 0 else 128
        return clamped(0.5 * (1.0 - subset.column(lambda endpoint: endpoint.waiting) / threshold))


class LoraAffinity(Scorer):
    def score(self, candidates: EndpointCandidates) -> Column:
        model = candidates.request.model
        return np.array([self._rate(endpoint, model) for endpoint in candidates.subset.endpoints])

    @staticmethod
    def _rate(endpoint: Endpoint, model: str) -> float:
        if model in endpoint.active_models:
            return 1.0
        loaded = len(endpoint.active_models) + len(endpoint.waiting_models)
        if loaded < known(endpoint.max_active_models):
            return 0.8
        return 0.6 if model in endpoint.waiting_models else 0.0


class _SessionHeader(Struct, frozen=True):
    header: str = ""


def _session_token(endpoint: Endpoint) -> str:
    identity = f"{endpoint.namespace}/{endpoint.name}"
    return b64encode(identity.encode(errors="surrogatepass")).decode()


def _rows_by_token(subset: EndpointSet) -> dict[str, int]:
    return {_session_token(endpoint): row for row, endpoint in enumerate(subset.endpoints)}


class _Session(Plugin):
    strategy: Literal["", "encoded_endpoint_header"] = ""
    encoded_endpoint_header_config: _SessionHeader = _SessionHeader()
    profile_name: str = ""  # whose pick the token names; by default, the one that gets the request

    def check(self) -> None:
        check_header(
            self.encoded_endpoint_header_config.header, "encodedEndpointHeaderConfig.header"
        )

    @property
    def _header(self) -> str:
        return self.encoded_endpoint_header_config.header.lower() or "x-session-token"

    def _is_named(self, candidates: EndpointCandidates) -> Mask:
        """Which endpoint the request's session token names."""
        named = np.zeros(len(candidates.subset), dtype=np.bool_)
        token = header(candidates.request, self._header)
        if token and (row := candidates.subset.cached(_rows_by_token).get(token)) is not None:
            named[row] = True
        return named

    def picked(self, candidates: EndpointCandidates, picked: Picked, rng: Random) -> None:
        state = picked.by_profile.get(self.profile_name) if self.profile_name else picked.target
        if state:
            picked.reply_headers[self._header] = _session_token(state.endpoint)


class SessionAffinity(_Session, Scorer):
    def score(self, candidates: EndpointCandidates) -> Column:
        return self._is_named(candidates).astype(np.float64)


class SessionFilter(_Session, Filter):
    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        named = self._is_named(candidates)
        return candidates.subset.where(named) if named.any() else candidates.subset


class HeaderLabelAffinity(Scorer):
    header_name: str
    label_key: str

    def score(self, candidates: EndpointCandidates) -> Column:
        wanted = header(candidates.request, self.header_name.lower())
        return candidates.subset.column(
            lambda endpoint: bool(wanted) and endpoint.labels.get(self.label_key) == wanted
        )


class PrefixCache(PrefixReader, Scorer):
    match_length_weight: Share = 0.0
    match_length_scale_tokens: Annotated[int, Meta(ge=1, le=2**53)] = 8192

    def score(self, candidates: EndpointCandidates) -> Column:
        share, weight = self.cached_share(candidates), self.match_length_weight
        if not weight:
            return share
        tokens = self.cached_bytes(candidates) / BYTES_PER_TOKEN
        length = np.minimum(tokens / self.match_length_scale_tokens, 1.0) ** 2
        scores: Column = weight * length + (1 - weight) * share
        return scores


class ActiveRequests(Scorer):
    """Like `QueueScorer`, but on the requests that this picker has in flight."""

    idle_threshold: Integer = 0
    max_busy_score: float = 1.0
    in_flight_load_producer_name: str = ""
    request_timeout: str = ""  # llm-d no longer reads it

    def score(self, candidates: EndpointCandidates) -> Column:
        counts = candidates.in_flight()
        most = max(counts.max(), 1.0)
        ceiling = self.max_busy_score if 0 <= self.max_busy_score <= 1 else 1.0
        idle = counts <= max(self.idle_threshold, 0)
        return np.where(idle, 1.0, (most - counts) / most * ceiling)


class TokenLoad(Scorer):
    queue_threshold_tokens: Integer = 0
    in_flight_load_producer_name: str = ""

    def score(self, candidates: EndpointCandidates) -> Column:
        threshold = self.queue_threshold_tokens if self.queue_threshold_tokens > 0 else 4 * 2**20
        load = candidates.plugin(self.in_flight_load_producer_name, InFlightLoadProducer)
        return clamped(1.0 - (candidates.backlog() + load.added_tokens(candidates)) / threshold)


class NoHitLru(PrefixReader, Scorer, dict=True):
    """Rotates the requests that hit no endpoint's cache, so that all caches fill evenly."""

    lru_size: Integer = 0
    prefix_plugin_type: str = ""  # llm-d no longer reads these two
    prefix_plugin_name: str = ""

    @cached_property
    def _recent(self) -> dict[str, None]:
        """Endpoints that took such a request, oldest first."""
        return {}

    def adopt(self, old: Self) -> None:
        self._recent = old._recent

    def score(self, candidates: EndpointCandidates) -> Column:
        endpoints = candidates.subset.endpoints
        if self.cached_bytes(candidates).any():
            return np.full(len(endpoints), 0.5)
        ages = {name: age for age, name in enumerate(self._recent)}
        order = np.argsort([ages.get(endpoint.name, -1) for endpoint in endpoints], kind="stable")
        scores = np.empty(len(endpoints))
        scores[order] = np.linspace(1.0, 0.0, len(endpoints))
        return scores

    def picked(self, candidates: EndpointCandidates, picked: Picked, rng: Random) -> None:
        match = self.match(candidates)
        if any(match.cached_at(state.slot) for state in candidates.eligible.states):
            return
        for state in filter(None, (picked.target, picked.prefill)):
            self._recent.pop(state.endpoint.name, None)
            self._recent[state.endpoint.name] = None
            if len(self._recent) > (self.lru_size if self.lru_size > 0 else 1024):
                del self._recent[next(iter(self._recent))]


def _bounds(text: str | None) -> tuple[float, float]:
    found = re.fullmatch(r"\s*\+?([0-9]{1,18})\s*-\s*\+?([0-9]{1,18})\s*", text or "")
    if found is None or int(found[1]) > int(found[2]):
        return np.nan, np.nan
    return float(found[1]), float(found[2])


class ContextLength(Filter, Scorer):
    """For endpoints labelled with the prompt lengths that suit them. It may also filter."""

    label: str = "llm-d.ai/context-length-range"
    enable_filtering: bool = False

    def check(self) -> None:
        if not self.label:
            raise FieldError("label", "is empty")

    def _ranges(self, subset: EndpointSet) -> tuple[Mask, Column, Column]:
        """Which endpoints lack the label, and the bounds: NaN unless it is a valid range."""
        texts = [endpoint.labels.get(self.label) for endpoint in subset.endpoints]
        low, high = np.array([_bounds(text) for text in texts]).T
        return np.array([text is None for text in texts]), low, high

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        subset = candidates.subset
        if not self.enable_filtering:
            return subset
        unlabelled, low, high = subset.cached(self._ranges)
        tokens = candidates.prompt_size // BYTES_PER_TOKEN
        return subset.where(unlabelled | ((low <= tokens) & (tokens <= high)))

    def score(self, candidates: EndpointCandidates) -> Column:
        unlabelled, low, high = candidates.subset.cached(self._ranges)
        tokens = candidates.prompt_size // BYTES_PER_TOKEN
        width = high - low
        distance = np.maximum(low - tokens, tokens - high)
        # Inside a range, a narrow one whose upper bound is far off is best.
        fit = 0.7 / (1 + width / 10_000) + 0.3 * (high - tokens) / np.maximum(width, 1.0)
        return np.select(
            [unlabelled, np.isnan(width), distance > 0, width == 0],
            [0.5, 0.0, 0.3 / (1 + np.abs(distance) / 1000), 1.0],
            0.3 + 0.7 * fit,
        )
