"""llm-d's scorers."""

import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from apportion._files.schema import FieldError
from apportion._route.candidates import EndpointCandidates
from apportion._route.plugins.interface import Scorer, clamped
from apportion._route.pool import Column, EndpointSet, known
from apportion._route.settings import Integer, Share
from apportion._route.values import BYTES_PER_TOKEN, Endpoint, header


class _MetricScorer(Scorer):
    """A scorer that reads scraped metrics alone, so its answer holds until the next update."""

    def score(self, candidates: EndpointCandidates) -> Column:
        return candidates.subset.cached(self._clamped)

    def _clamped(self, subset: EndpointSet) -> Column:
        return clamped(self.rate(subset))

    def rate(self, subset: EndpointSet) -> Column:
        raise NotImplementedError


def _lowest_is_best(counts: Column) -> Column:
    """1 for the lowest count down to 0 for the highest. Unknown counts stay NaN."""
    high, low = np.fmax.reduce(counts), np.fmin.reduce(counts)
    scores: Column = (high - counts) / (high - low) if high > low else counts * 0.0 + 1.0
    return scores


class QueueScorer(_MetricScorer):
    def rate(self, subset: EndpointSet) -> Column:
        return _lowest_is_best(subset.column(lambda endpoint: endpoint.waiting))


class RunningRequests(_MetricScorer):
    def rate(self, subset: EndpointSet) -> Column:
        return _lowest_is_best(subset.column(lambda endpoint: endpoint.running))


class KvCache(_MetricScorer):
    def rate(self, subset: EndpointSet) -> Column:
        return 1.0 - subset.column(lambda endpoint: endpoint.kv_cache_usage)


class LoadAware(_MetricScorer):
    threshold: Integer = 0

    def rate(self, subset: EndpointSet) -> Column:
        threshold = self.threshold if self.threshold > 0 else 128
        return 0.5 * (1.0 - subset.column(lambda endpoint: endpoint.waiting) / threshold)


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


class SessionAffinity(Scorer):
    strategy: Literal["", "encoded_endpoint_header"] = ""
    encoded_endpoint_header_config: _SessionHeader = _SessionHeader()

    def check(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]*", self.encoded_endpoint_header_config.header):
            raise FieldError("encodedEndpointHeaderConfig.header", "is not a header's name")

    @property
    def _header(self) -> str:
        return self.encoded_endpoint_header_config.header.lower() or "x-session-token"

    def score(self, candidates: EndpointCandidates) -> Column:
        scores = np.zeros(len(candidates.subset))
        token = header(candidates.request, self._header)
        if token and (row := candidates.subset.cached(_rows_by_token).get(token)) is not None:
            scores[row] = 1.0
        return scores

    def reply_headers(self, endpoint: Endpoint) -> Mapping[str, str]:
        return {self._header: _session_token(endpoint)}


class PrefixCache(Scorer):
    match_length_weight: Share = 0.0
    match_length_scale_tokens: Annotated[int, Meta(ge=1, le=2**53)] = 8192

    def score(self, candidates: EndpointCandidates) -> Column:
        share, weight = candidates.cached_share(), self.match_length_weight
        if not weight:
            return share
        tokens = candidates.cached_bytes() / BYTES_PER_TOKEN
        length = np.minimum(tokens / self.match_length_scale_tokens, 1.0) ** 2
        scores: Column = weight * length + (1 - weight) * share
        return scores


class ActiveRequests(Scorer):
    """Like `QueueScorer`, but on the requests that this picker has in flight."""

    idle_threshold: Integer = 0
    max_busy_score: float = 1.0

    def score(self, candidates: EndpointCandidates) -> Column:
        counts = candidates.in_flight()
        most = max(counts.max(), 1.0)
        ceiling = self.max_busy_score if 0 <= self.max_busy_score <= 1 else 1.0
        return np.where(
            counts <= max(self.idle_threshold, 0), 1.0, (most - counts) / most * ceiling
        )


class TokenLoad(Scorer):
    queue_threshold_tokens: Integer = 0

    def score(self, candidates: EndpointCandidates) -> Column:
        threshold = self.queue_threshold_tokens if self.queue_threshold_tokens > 0 else 4 * 2**20
        return clamped(1.0 - (candidates.backlog() + candidates.uncached_tokens()) / threshold)


class NoHitLru(Scorer, dict=True):
    """Rotates the requests that hit no endpoint's cache, so that all caches fill evenly."""

    lru_size: Integer = 0

    @cached_property
    def _recent(self) -> dict[str, None]:
        """Endpoints that took such a request, oldest first."""
        return {}

    def score(self, candidates: EndpointCandidates) -> Column:
        endpoints = candidates.subset.endpoints
        if candidates.cached_bytes().any():
            return np.full(len(endpoints), 0.5)
        ages = {name: age for age, name in enumerate(self._recent)}
        order = np.argsort([ages.get(endpoint.name, -1) for endpoint in endpoints], kind="stable")
        scores = np.empty(len(endpoints))
        scores[order] = np.linspace(1.0, 0.0, len(endpoints))
        return scores

    def picked(self, candidates: EndpointCandidates, endpoint: Endpoint) -> None:
        if candidates.cached_bytes().any():
            return
        self._recent.pop(endpoint.name, None)
        self._recent[endpoint.name] = None
        if len(self._recent) > (self.lru_size if self.lru_size > 0 else 1024):
            del self._recent[next(iter(self._recent))]
