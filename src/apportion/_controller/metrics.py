"""What /metrics shows."""

from collections.abc import Awaitable, Callable
from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        # While a leader admits: the `kueue_*` families, as text.
        self.kueue: Callable[[], Awaitable[bytes]] | None = None
        ProcessCollector(registry=self.registry)
        gauge = partial(Gauge, namespace="apportion", registry=self.registry)
        counter = partial(Counter, namespace="apportion", registry=self.registry)
        histogram = partial(Histogram, namespace="apportion", registry=self.registry)
        self.deciding = gauge("deciding", "1 while this replica is the one that decides.")
        self._decisions = counter("decisions", "Decisions that took effect.", ["decision"])
        judged = "Other schedulers' decisions that a dry run judged."
        self.verdicts = counter("dry_run_decisions", judged, ["decision", "verdict"])
        self.backlog = gauge("write_backlog", "Objects that wait to be written.")
        waiting = "Workloads that wait for quota."
        self.pending = gauge("pending_workloads", waiting, ["cluster_queue"])
        self.malformed = gauge("malformed_objects", "Objects that cannot be read.")
        self.rounds = histogram("round_seconds", "The time of one round of decisions.")
        written = "Writes other than Events and the Lease."
        self._writes = counter("writes", written, ["kind", "result"])

    async def text(self) -> bytes:
        return (await self.kueue() if self.kueue else b"") + generate_latest(self.registry)

    def reset_gauges(self) -> None:
        self.kueue = None
        self.deciding.set(0)
        self.pending.clear()
        for gauge in (self.backlog, self.malformed):
            gauge.set_function(float)

    def decided(self, decision: str) -> None:
        self._decisions.labels(decision).inc()

    def wrote(self, kind: str, result: str) -> None:
        self._writes.labels(kind, result).inc()
