"""What one endpoint has served of one model. prometheus-client's own counters are too slow."""

from bisect import bisect_left

BUCKET_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 600.0)


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKET_SECONDS) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.total += seconds


class ReplyStats:
    def __init__(self) -> None:
        self.first_token = Histogram()
        self.duration = Histogram()
        self.waits = Histogram()  # only of the requests that waited, which are few
        self.prompt_tokens = 0
        self.output_tokens = 0
        self.cached_tokens: int | None = None  # until the server reports any
        self.expected_cached_tokens = 0.0

    @property
    def queue(self) -> Histogram:
        """The wait of every request."""
        every = Histogram()
        every.counts, every.total = list(self.waits.counts), self.waits.total
        every.counts[0] += sum(self.duration.counts) - sum(self.waits.counts)
        return every
