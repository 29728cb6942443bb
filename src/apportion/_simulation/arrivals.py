"""Work that is yet to arrive. Alike jobs share one pattern until their time comes."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.events import HUB
from apportion._model.work import Copies, Work
from apportion._model.workloads import Workload


class Arrival(Struct, frozen=True, gc=False):
    """Times are in seconds."""

    at: float
    key: str
    pattern: Work
    run_time: float | None  # None for work that never ends
    limit: float | None = None  # a maximum run time that its pattern does not declare
    cluster: str = HUB
    is_estimate: bool = False  # queues plan by `limit`, but the work is not stopped at it

    def work(self, created: float) -> Work:
        """The pattern under this arrival's key, created at a time."""
        pattern = self.pattern
        if self.key == pattern.key and created == pattern.created and self.limit is None:
            return pattern
        stamp = _Stamp(pattern.key, self.key, created, self.limit)
        binding = pattern.binding
        return replace(
            pattern,
            key=self.key,
            created=created,
            workloads=tuple([stamp.workload(each) for each in pattern.workloads]),
            binding=binding and replace(binding, key=stamp.key(binding.key)),
            copies=pattern.copies and _StampedCopies(pattern.copies, stamp),
        )


class Names:
    """Gives out each name once. One that is taken gets `~2`, `~3` and so on."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def take(self, name: str) -> str:
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}~{self._uses[name]}"
        self._uses[unique] = 1
        return unique


class _Stamp(Struct, frozen=True, gc=False):
    old: str
    new: str
    created: float
    limit: float | None

    def key(self, key: str) -> str:
        """The key of one of the work's parts, which may be named unlike the work itself."""
        if key == self.old:
            return self.new
        if key.endswith(f":{self.old}"):
            return key.removesuffix(self.old) + self.new
        return key if self.old == self.new else f"{key} of {self.new}"

    def workload(self, workload: Workload) -> Workload:
        key = self.key(workload.key)
        return replace(
            workload,
            key=key,
            name=workload.name if key == workload.key else key.rpartition("/")[2],
            created=self.created,
            queued_at=None,
            max_run_time=workload.max_run_time if self.limit is None else self.limit,
        )


class _StampedCopies(Struct, frozen=True):
    copies: Copies
    stamp: _Stamp

    @property
    def queued(self) -> bool:
        return self.copies.queued

    @property
    def existing(self) -> Mapping[str, tuple[Workload, ...]]:
        existing = self.copies.existing.items()
        return {cluster: tuple(map(self.stamp.workload, each)) for cluster, each in existing}

    def workloads(self, cluster: str, replicas: int) -> tuple[Workload, ...]:
        return tuple(map(self.stamp.workload, self.copies.workloads(cluster, replicas)))
