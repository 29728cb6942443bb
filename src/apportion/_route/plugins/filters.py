"""llm-d's filters."""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from random import Random
from typing import ClassVar, Literal

import numpy as np
from msgspec import Struct, field

from apportion._files.schema import FieldError
from apportion._model.selectors import Requirement, Selector
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Filter,
    NonNegative,
    PrefixReader,
    Share,
)
from apportion._route.pool import EndpointSet

ROLE_LABEL = "llm-d.ai/role"


class _LabelFilter(Filter):
    """A filter that reads labels alone, so its answer holds until the next update."""

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        return candidates.subset.cached(self._matching)

    def _matching(self, subset: EndpointSet) -> EndpointSet:
        return subset.where(np.array([self.accepts(each.labels) for each in subset.endpoints]))

    def accepts(self, labels: Mapping[str, str]) -> bool:
        raise NotImplementedError


class _Expression(Struct):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class LabelSelectorFilter(_LabelFilter, dict=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[_Expression, ...] = ()

    def check(self) -> None:
        for number, each in enumerate(self.match_expressions):
            if bool(each.values) != (each.operator in ("In", "NotIn")):
                problem = f"{each.operator} {'takes no' if each.values else 'needs'} values"
                raise FieldError(f"matchExpressions[{number}]", f"operator {problem}")

    @cached_property
    def _selector(self) -> Selector:
        expressions = (Requirement(e.key, e.operator, e.values) for e in self.match_expressions)
        return Selector.of(self.match_labels, expressions)

    def accepts(self, labels: Mapping[str, str]) -> bool:
        return self._selector.matches(labels)


class ByLabel(_LabelFilter):
    label: str
    valid_values: tuple[str, ...] = ()
    allows_no_label: bool = False

    def check(self) -> None:
        if not self.label:
            raise FieldError("label", "is empty")
        if not (self.valid_values or self.allows_no_label):
            raise FieldError("validValues", "keeps no endpoint: give some, or set allowsNoLabel")

    def accepts(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.label)
        return self.allows_no_label if value is None else value in self.valid_values


class _RoleFilter(_LabelFilter):
    roles: ClassVar[tuple[str | None, ...]]

    def accepts(self, labels: Mapping[str, str]) -> bool:
        return labels.get(ROLE_LABEL) in self.roles


class EncodeRole(_RoleFilter):
    roles = ("encode", "encode-prefill", "encode-prefill-decode")


class PrefillRole(_RoleFilter):
    roles = ("prefill", "encode-prefill", "prefill-decode", "encode-prefill-decode", "both")


class DecodeRole(_RoleFilter):
    roles = ("decode", "prefill-decode", "encode-prefill-decode", "both", None)


class PrefixAffinity(PrefixReader, Filter):
    """Keeps the endpoints that hold most of the prompt, unless their backlog costs too much."""

    affinity_threshold: float = 0.8
    exploration_probability: Share = 0.0
    max_penalty_ms: float = field(default=18_000.0, name="maxTTFTPenaltyMs")
    peak_prefill_throughput: float = 15_928.0
    ttft_source: Literal["prefillThroughput", "latencyPredictor"] = "prefillThroughput"
    in_flight_load_producer_name: str = ""
    latency_prediction_info_producer_name: str = ""

    @property
    def _weighs_backlog(self) -> bool:
        """With no predictions all waits look equal, so llm-d always keeps to the cache."""
        return bool(self.max_penalty_ms) and self.ttft_source == "prefillThroughput"

    def note(self) -> str:
        lacks = self.max_penalty_ms and not self._weighs_backlog
        return "has no latency predictions, so it ignores maxTTFTPenaltyMs" if lacks else ""

    def check(self) -> None:
        if not self.affinity_threshold <= 1:
            raise FieldError("affinityThreshold", "expected a number up to 1")
        if not self.max_penalty_ms >= 0:
            raise FieldError("maxTTFTPenaltyMs", "expected a number of 0 or more")
        throughput = self.peak_prefill_throughput
        if not (throughput > 0 or (throughput == 0 and not self._weighs_backlog)):
            raise FieldError("peakPrefillThroughput", "expected a number above 0")

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        subset = candidates.subset
        if rng is not None and rng.random() < self.exploration_probability:
            return subset
        sticky = self.cached_share(candidates) >= self.affinity_threshold
        if np.count_nonzero(sticky) in (0, len(subset)):
            return subset
        if self._weighs_backlog:
            backlog = candidates.backlog()
            extra_tokens = backlog[sticky].min() - backlog[~sticky].min()
            if extra_tokens / self.peak_prefill_throughput * 1000 > self.max_penalty_ms:
                return subset
        return subset.where(sticky)


class _Condition(Struct, rename="camel"):
    metric: Literal["active-requests", "running-requests", "waiting-queue", "kv-cache-utilization"]
    max_value: NonNegative


_SCRAPED = {
    "running-requests": attrgetter("running"),
    "waiting-queue": attrgetter("waiting"),
    "kv-cache-utilization": attrgetter("kv_cache_usage"),
}


class Utilization(Filter):
    """Keeps the endpoints that are within every limit. An unknown metric is within it."""

    conditions: tuple[_Condition, ...] = ()
    fallback_on_empty: bool = False
    in_flight_load_producer_name: str = ""

    def check(self) -> None:
        if not self.conditions:
            raise FieldError("conditions", "is empty")
        for number, each in enumerate(self.conditions):
            if each.metric == "kv-cache-utilization" and each.max_value > 1:
                raise FieldError(f"conditions[{number}].maxValue", "expected a number up to 1")

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        subset = candidates.subset
        over = np.zeros(len(subset), dtype=np.bool_)
        for each in self.conditions:
            read = _SCRAPED.get(each.metric)
            over |= (subset.column(read) if read else candidates.in_flight()) > each.max_value
        return subset if self.fallback_on_empty and over.all() else subset.where(~over)
