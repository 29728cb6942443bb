"""What atomic admission asks of the clusters and nodes behind the quota."""

from collections.abc import Hashable
from typing import Protocol

from apportion._model.reasons import Reason
from apportion._model.workloads import Assignment, Workload


class Room(Protocol):
    """Its changes go through the journal, so a transaction tries and undoes them."""

    def take(self, workload: Workload, assignments: tuple[Assignment, ...]) -> Reason | None:
        """Take clusters and nodes for all the pods, or take nothing and say why."""

    def vacate(self, key: str) -> None:
        """Free the room of a workload."""

    def order(
        self, workload: Workload, assignments: tuple[Assignment, ...], candidates: list[Workload]
    ) -> list[Workload]:
        """The candidates, in the order of eviction that gives the workload a fit soonest."""


def likeness(room: Room, workload: Workload) -> Hashable:
    """Equal for workloads that the room accepts or refuses alike, given equal assignments.

    A room may say so with a method `likeness`. Without one, each workload is tried on its own.
    """
    method = getattr(room, "likeness", None)
    return (method(workload),) if method else workload.key
