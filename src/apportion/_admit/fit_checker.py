"""What atomic admission asks of the clusters and nodes behind the quota."""

from collections.abc import Hashable
from typing import Protocol

from apportion._model.pauses import Pausing
from apportion._model.reasons import Reason
from apportion._model.workloads import Assignment, Workload


class FitChecker(Protocol):
    """Its changes go through the journal, so a transaction tries and undoes them."""

    def reserve(self, workload: Workload, assignments: tuple[Assignment, ...]) -> Reason | None:
        """Take clusters and nodes for all the pods, or take nothing and say why."""

    def may_fit(self, workload: Workload, assignments: tuple[Assignment, ...]) -> bool:
        """A quick test that changes nothing. False only if `reserve` would refuse."""

    def release(self, key: str) -> None:
        """Free the room of a workload."""

    def order_victims(
        self, workload: Workload, assignments: tuple[Assignment, ...], candidates: list[Workload]
    ) -> Pausing[list[Workload]]:
        """The candidates, in the order of eviction that gives the workload a fit soonest."""

    def equivalence_key(self, workload: Workload) -> Hashable:
        """Equal for workloads that `reserve` accepts or refuses alike, given equal assignments."""
