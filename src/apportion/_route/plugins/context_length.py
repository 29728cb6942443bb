"""llm-d's `context-length-aware`: endpoints labelled with the prompt lengths that suit them."""

import re
from random import Random
from typing import NamedTuple

import numpy as np

from apportion._files.schema import FieldError
from apportion._route.candidates import EndpointCandidates
from apportion._route.plugins.interface import Filter, Scorer
from apportion._route.pool import Column, EndpointSet, Mask
from apportion._route.values import BYTES_PER_TOKEN

_RANGE = re.compile(r"\s*\+?([0-9]{1,18})\s*-\s*\+?([0-9]{1,18})\s*")


class _Ranges(NamedTuple):
    """The bounds are NaN where the label is missing, malformed or reversed."""

    unlabelled: Mask
    low: Column
    high: Column


def _bounds(text: str | None) -> tuple[float, float]:
    found = _RANGE.fullmatch(text or "")
    if found is None or int(found[1]) > int(found[2]):
        return np.nan, np.nan
    return float(found[1]), float(found[2])


class ContextLength(Filter, Scorer):
    label: str = "llm-d.ai/context-length-range"
    enable_filtering: bool = False

    def check(self) -> None:
        if not self.label:
            raise FieldError("label", "is empty")

    def _ranges(self, subset: EndpointSet) -> _Ranges:
        texts = [endpoint.labels.get(self.label) for endpoint in subset.endpoints]
        low, high = np.array([_bounds(text) for text in texts]).T
        return _Ranges(np.array([text is None for text in texts]), low, high)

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
