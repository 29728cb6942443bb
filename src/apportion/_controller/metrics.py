"""What /metrics shows."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class ControllerMetrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.deciding = Gauge(
            "apportion_deciding", "1 while this replica is the one that decides.", registry=registry
        )
        self._decisions = Counter(
            "apportion_decisions", "Decisions that took effect.", ["decision"], registry=registry
        )
        self.verdicts = Counter(
            "apportion_dry_run_decisions",
            "Other schedulers' decisions that a dry run judged.",
            ["decision", "verdict"],
            registry=registry,
        )
        self.backlog = Gauge(
            "apportion_write_backlog", "Objects that wait to be written.", registry=registry
        )
        self.pending = Gauge(
            "apportion_pending_workloads",
            "Workloads that wait for quota.",
            ["cluster_queue"],
            registry=registry,
        )
        self.malformed = Gauge(
            "apportion_malformed_objects", "Objects that cannot be read.", registry=registry
        )
        self.rounds = Histogram(
            "apportion_round_seconds", "The time of one round of decisions.", registry=registry
        )
        self._writes = Counter(
            "apportion_writes",
            "Writes other than Events and the Lease.",
            ["kind", "result"],
            registry=registry,
        )

    def reset_gauges(self) -> None:
        self.deciding.set(0)
        self.pending.clear()
        for gauge in (self.backlog, self.malformed):
            gauge.set_function(float)

    def decided(self, decision: str) -> None:
        self._decisions.labels(decision).inc()

    def wrote(self, kind: str, result: str) -> None:
        self._writes.labels(kind, result).inc()
