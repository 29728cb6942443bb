"""llm-d's plugins that read its latency predictor. None is called, so each does its fallback."""

from random import Random
from typing import Literal

import numpy as np
from msgspec import field

from apportion._route.plugins.interface import (
    EndpointCandidates,
    Filter,
    Integer,
    NonNegative,
    PrefixReader,
    Scorer,
    Share,
)
from apportion._route.plugins.saturation import AdmitterPlugin
from apportion._route.pool import Column, EndpointSet, clamped


class PredictedLatencyProducer(PrefixReader):
    sampling_mean: NonNegative = 1000
    max_decode_token_samples_for_prediction: Integer = 0
    slo_buffer_factor: NonNegative = 1
    context_ttl: Integer | str = field(default=0, name="contextTTL")
    streaming_mode: bool = False
    endpoint_role_label: str = ""
    predict_in_produce: bool = True
    in_flight_load_producer_name: str = ""
    use_encoder_cache_features: bool = False
    encoder_cache_match_info_producer_name: str = ""

    def note(self) -> str:
        return "no latency predictor is called, so plugins act as llm-d's do while it is down"


def _free_and_short(subset: EndpointSet) -> tuple[Column, Column]:
    """Each endpoint's free KV cache, and how short its queue is beside the longest."""
    waiting = subset.column(lambda endpoint: endpoint.waiting)
    longest = np.fmax.reduce(waiting, initial=0.0)
    free = 1.0 - subset.column(lambda endpoint: endpoint.kv_cache_usage)
    return clamped(free), clamped(1.0 - waiting / (longest or 1.0))


class LatencyScorer(PrefixReader, Scorer):
    ttft_weight: NonNegative = 0.8
    tpot_weight: NonNegative = 0.2
    headroom_selection_strategy: Literal["least", "most"] = "least"
    composite_kv_weight: NonNegative = field(default=1, name="compositeKVWeight")
    composite_queue_weight: NonNegative = 1
    composite_prefix_weight: NonNegative = 1
    latency_prediction_info_producer_name: str = ""

    def note(self) -> str:
        return "has no latency predictions, so it scores free KV cache, queue and cached prefix"

    def score(self, candidates: EndpointCandidates) -> Column:
        weights = [self.composite_kv_weight, self.composite_queue_weight]
        weights.append(self.composite_prefix_weight)
        parts = [*candidates.subset.cached(_free_and_short), self.cached_share(candidates)]
        mean = np.dot(np.divide(weights, sum(weights)), parts) if any(weights) else parts[0]
        hundredths: Column = np.floor(mean * 100 + 0.5)
        return hundredths / 100


class SloHeadroomTier(Filter):
    epsilon_explore_neg: Share = 0.01
    latency_prediction_info_producer_name: str = ""

    def note(self) -> str:
        return "has no latency predictions, so it keeps every endpoint"

    def keep(self, candidates: EndpointCandidates, rng: Random | None) -> EndpointSet:
        return candidates.subset


class LatencySloAdmitter(AdmitterPlugin):
    latency_prediction_info_producer_name: str = ""

    def note(self) -> str:
        return "has no latency predictions, so it admits every request"

    def admits(self, subset: EndpointSet, rng: Random) -> bool:
        return True
