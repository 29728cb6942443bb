"""What a simulation of jobs can be told, beyond its input and the engine's options."""

from typing import Literal, get_args

from msgspec import Struct

from apportion._model.durations import parse_duration

Queueing = Literal["strict", "best-effort", "backfill"]
QUEUEINGS: tuple[Queueing, ...] = get_args(Queueing)

_RANGES = {
    "load": (0.001, 1_000_000),
    "copies": (1, 100_000),
    "estimates": (1, 1000),
    "seeds": (1, 1000),
}


class Outage(Struct, frozen=True):
    kind: Literal["node", "cluster"]
    name: str
    start: float
    end: float | None = None


class SimulationSettings(Struct, frozen=True, rename="camel"):
    """Times are in seconds from the first arrival."""

    load: float = 1.0  # how many times as fast work arrives
    copies: int = 1  # how often each job arrives
    seed: int = 0
    seeds: int = 1  # how many to run with, counting up from `seed`
    jitter: float | None = None  # each job arrives later by a random time up to this
    queueing: Queueing | None = None  # for every ClusterQueue, in place of its own
    run_time: float | None = None  # of jobs that state none
    estimates: float | None = None  # jobs with no maximum run time declare this multiple of theirs
    checkpoint: float | None = None  # how often running work saves its progress
    outages: tuple[Outage, ...] = ()
    until: float | None = None
    patience: float = 86_400.0  # work that waits longer counts as starved

    @property
    def is_random(self) -> bool:
        return self.copies > 1 or bool(self.jitter)

    def check(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise ValueError(f"expected {low:,} to {high:,}, got {value}")


def parse_queueing(text: str) -> Queueing:
    if text not in QUEUEINGS:
        raise ValueError(f"expected one of {', '.join(QUEUEINGS)}, got {text[:40]!r}")
    return text


def parse_outage(text: str) -> Outage:
    """From `node/NAME@2h..3h`, or `cluster/NAME@2h` for one that lasts. Raises ValueError."""
    target, _, times = text.rpartition("@")
    kind, _, name = target.partition("/")
    if kind.lower() not in ("node", "cluster") or not name:
        raise ValueError(f"expected node/NAME@FROM..TO or cluster/NAME@FROM..TO, got {text[:60]!r}")
    first, _, last = times.partition("..")
    start, end = parse_duration(first), parse_duration(last) if last else None
    if end is not None and end <= start:
        raise ValueError(f"the outage {text[:60]!r} must end after it starts")
    return Outage("node" if kind.lower() == "node" else "cluster", name, start, end)
