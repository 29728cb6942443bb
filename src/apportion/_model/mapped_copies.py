"""Propagated work's copies in the members, with a change made to each of their Workloads."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from apportion._model.work import Copies
from apportion._model.workloads import Workload


class MappedCopies(Struct, frozen=True):
    copies: Copies
    change: Callable[[Workload], Workload]

    @property
    def queued(self) -> bool:
        return self.copies.queued

    @property
    def existing(self) -> Mapping[str, tuple[Workload, ...]]:
        return {name: tuple(map(self.change, each)) for name, each in self.copies.existing.items()}

    def workloads(self, cluster: str, replicas: int) -> tuple[Workload, ...]:
        return tuple(map(self.change, self.copies.workloads(cluster, replicas)))
