"""What one endpoint has served of one model. prometheus-client's own counters are too slow."""

from bisect import bisect_left

from msgspec import Struct, field

BUCKET_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 600.0)


class Histogram(Struct, gc=False):
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKET_SECONDS) + 1))
    total: float = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.total += seconds


class ReplyStats(Struct, gc=False):
    queue: Histogram = field(default_factory=Histogram)
    first_token: Histogram = field(default_factory=Histogram)
    duration: Histogram = field(default_factory=Histogram)
    prompt_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int | None = None  # until the server reports any
    expected_cached_tokens: float = 0.0
