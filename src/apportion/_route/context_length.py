"""llm-d's `context-length-aware`: endpoints labelled with the prompt lengths that suit them."""

import re
from random import Random
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from apportion._route.candidates import Candidates
from apportion._route.plugin import Filter, Scorer
from apportion._route.pool import Column, Group, Mask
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
    label: Annotated[str, Meta(min_length=1)] = "llm-d.ai/context-length-range"
    enable_filtering: bool = False

    def _ranges(self, group: Group) -> _Ranges:
        texts = [endpoint.labels.get(self.label) for endpoint in group.endpoints]
        low, high = np.array([_bounds(text) for text in texts]).T
        return _Ranges(np.array([text is None for text in texts]), low, high)

    def keep(self, candidates: Candidates, chance: Random | None) -> Group:
        group = candidates.group
        if not self.enable_filtering:
            return group
        unlabelled, low, high = group.derive(self._ranges)
        tokens = candidates.prompt_size // BYTES_PER_TOKEN
        return group.where(unlabelled | ((low <= tokens) & (tokens <= high)))

    def score(self, candidates: Candidates) -> Column:
        unlabelled, low, high = candidates.group.derive(self._ranges)
        tokens = candidates.prompt_size // BYTES_PER_TOKEN
        width = high - low
        distance = np.maximum(low - tokens, tokens - high)
        # Inside a range, a narrow one with room to spare is best.
        fit = 0.7 / (1 + width / 10_000) + 0.3 * (high - tokens) / np.maximum(width, 1.0)
        return np.select(
            [unlabelled, np.isnan(width), distance > 0, width == 0],
            [0.5, 0.0, 0.3 / (1 + np.abs(distance) / 1000), 1.0],
            0.3 + 0.7 * fit,
        )
