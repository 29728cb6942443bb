"""llm-d's plugins that read an endpoint's attributes and topology."""

import operator
from random import Random
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from apportion._files.schema import FieldError
from apportion._route.plugins.interface import EndpointCandidates, Filter, Plugin, Scorer
from apportion._route.plugins.scorers import lowest_is_best
from apportion._route.pool import Column, EndpointSet, clamped

_Finite = Annotated[float, Meta(ge=-(10**18), le=10**18)]
_OPERATORS = {
    "LessThan": operator.lt,
    "LessThanOrEqual": operator.le,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqual": operator.ge,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
}
# What sharing each level of the topology is worth, the nearest first.
_AFFINITY = {"host": 1.0, "rack": 0.2, "zone": 0.05, "region": 0.02}


class _Threshold(Struct):
    operator: str
    value: _Finite = 0.0


class _FilterAlgorithm(Struct):
    type: Literal["threshold"]
    threshold: _Threshold


class AttributeFilter(Filter):
    attribute: str
    algorithm: _FilterAlgorithm
    producer: str = ""
    on_missing: Literal["", "Pass", "Fail"] = ""
    fallback_on_empty: bool = False

    def check(self) -> None:
        if self.algorithm.threshold.operator not in _OPERATORS:
            problem = f"expected one of {', '.join(_OPERATORS)}"
            raise FieldError("algorithm.threshold.operator", problem)

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        return candidates.subset.cached(self._passing)

    def _passing(self, subset: EndpointSet) -> EndpointSet:
        values = subset.column(lambda endpoint: endpoint.attributes.get(self.attribute))
        threshold = self.algorithm.threshold
        within = _OPERATORS[threshold.operator](values, threshold.value)
        passes = np.where(np.isnan(values), self.on_missing != "Fail", within)
        return subset if self.fallback_on_empty and not passes.any() else subset.where(passes)


class _Range(Struct):
    min: _Finite = 0.0
    max: _Finite = 0.0


class _NoParameters(Struct):
    pass


class _Normalization(Struct, frozen=True, rename="camel"):
    fixed_range: _Range | None = None
    adaptive_range: _NoParameters | None = None


class _ScorerAlgorithm(Struct):
    type: Literal["linear_lower_is_better", "linear_higher_is_better"]
    normalization: _Normalization = _Normalization()


class AttributeScorer(Scorer):
    attribute_key: str
    algorithm: _ScorerAlgorithm
    producer: str = ""

    def check(self) -> None:
        given = self.algorithm.normalization
        if given.fixed_range and given.adaptive_range:
            raise FieldError("algorithm.normalization", "takes fixedRange or adaptiveRange")
        if given.fixed_range and given.fixed_range.min >= given.fixed_range.max:
            raise FieldError("algorithm.normalization.fixedRange", "min must be below max")

    def score(self, candidates: EndpointCandidates) -> Column:
        return candidates.subset.cached(self._rate)

    def _rate(self, subset: EndpointSet) -> Column:
        values = subset.column(lambda endpoint: endpoint.attributes.get(self.attribute_key))
        is_lower_better = self.algorithm.type == "linear_lower_is_better"
        if fixed := self.algorithm.normalization.fixed_range:
            share = (values.clip(fixed.min, fixed.max) - fixed.min) / (fixed.max - fixed.min)
            return clamped(1.0 - share if is_lower_better else share)
        return lowest_is_best(values if is_lower_better else -values)


class TopologyExtractor(Plugin):
    """Names the label for each level."""

    hostname: str = ""
    rack: str = ""
    zone: str = ""
    region: str = ""

    def affinities(self, candidates: EndpointCandidates) -> Column:
        """For each endpoint, the worth of the nearest level that it shares with the peer."""
        peer = candidates.peer.endpoint.labels if candidates.peer else {}
        labels = {
            self.hostname or "kubernetes.io/hostname": _AFFINITY["host"],
            self.rack or "topology.kubernetes.io/rack": _AFFINITY["rack"],
            self.zone or "topology.kubernetes.io/zone": _AFFINITY["zone"],
            self.region or "topology.kubernetes.io/region": _AFFINITY["region"],
        }
        levels = [(key, peer[key], worth) for key, worth in labels.items() if peer.get(key)]
        return candidates.subset.column(
            lambda endpoint: next(
                (worth for key, value, worth in levels if endpoint.labels.get(key) == value), 0.0
            )
        )


class _TopologyReader(Plugin):
    topology_producer_name: str = ""  # stays empty if the config has no extractor

    def _affinities(self, candidates: EndpointCandidates) -> Column:
        if not self.topology_producer_name:
            return np.zeros(len(candidates.subset))
        extractor = candidates.plugin(self.topology_producer_name, TopologyExtractor)
        return extractor.affinities(candidates)

    def note(self) -> str:
        return "" if self.topology_producer_name else "does nothing without a topology-extractor"


class TopologyFilter(_TopologyReader, Filter):
    min_affinity: Literal["", "host", "rack", "zone", "region"] = ""

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        near = self._affinities(candidates) >= _AFFINITY[self.min_affinity or "host"]
        return candidates.subset.where(near) if near.any() else candidates.subset


class TopologyScorer(_TopologyReader, Scorer):
    def score(self, candidates: EndpointCandidates) -> Column:
        return self._affinities(candidates)
