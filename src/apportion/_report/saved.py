"""Reading a plan document back. Fields that a later release adds are ignored."""

from collections import Counter
from typing import Any

from msgspec import Struct

from apportion._files import Document
from apportion._files.schema import FieldError, convert
from apportion._model.quantities import parse_amount
from apportion._report.disruptions import DisruptedEntry
from apportion._report.document import VERSION
from apportion._report.settled import as_settled
from apportion._report.undecided import UndecidedEntry


class _Entry(Struct, rename="camel", kw_only=True):
    reason: str = ""
    message: str = ""


class SavedPodSet(Struct):
    count: int
    flavors: dict[str, str] = {}
    nodes: dict[str, int] = {}


class SavedWorkload(_Entry):
    state: str
    cluster_queue: str = ""
    pod_sets: dict[str, SavedPodSet] = {}
    work: str = ""
    restarted_after: str = ""
    worker: str = ""
    deleted: bool = False
    loop: str = ""
    replaces: str = ""


class SavedBinding(_Entry):
    clusters: dict[str, int] = {}
    unschedulable: bool = False


class SavedPacking(_Entry):
    nodes: dict[str, int]
    unplaced: int
    running: int = 0
    preempts: list[str] = []


class SavedResource(Struct):
    name: str
    total: str
    borrowed: str = "0"


class SavedFlavor(Struct):
    name: str
    resources: list[SavedResource]


class SavedQueue(Struct, rename="camel"):
    flavors_reservation: list[SavedFlavor]

    def usage(self) -> dict[tuple[str, str], tuple[int, int]]:
        """The total and the borrowed amount, by flavor and resource."""
        return {
            (flavor.name, row.name): (
                parse_amount(row.name, row.total),
                parse_amount(row.name, row.borrowed),
            )
            for flavor in self.flavors_reservation
            for row in flavor.resources
        }


class SavedPlan(Struct, rename="camel"):
    """The parts of a plan document that `diff` compares."""

    workloads: dict[str, SavedWorkload] = {}
    bindings: dict[str, SavedBinding] = {}
    packing: dict[str, SavedPacking] = {}
    cluster_queues: dict[str, SavedQueue] = {}
    undecided: dict[str, UndecidedEntry] = {}
    disrupted: dict[str, DisruptedEntry] = {}
    warnings: list[str] = []
    members_with_nodes: frozenset[str] = frozenset()  # no document says; `diff` fills it in

    def __post_init__(self) -> None:
        """An elastic job's slice that has replaced another is compared as that one, grown."""
        for key, later in [each for each in self.workloads.items() if each[1].replaces]:
            if later.replaces not in self.workloads and later.state != "pending":
                self.workloads[later.replaces] = self.workloads.pop(key)
                if added := self.packing.pop(key, None):
                    had = self.packing.get(later.replaces, SavedPacking({}, 0))
                    added.nodes = dict(Counter(had.nodes) + Counter(added.nodes))
                    added.unplaced, added.running = had.unplaced + added.unplaced, had.running
                    self.packing[later.replaces] = added

    def keys(self) -> set[str]:
        return {*self.workloads, *self.bindings, *self.packing, *self.undecided, *self.disrupted}

    def preemptors(self) -> dict[str, str]:
        """By each Pod that kube-scheduler preempts, the work that takes its place."""
        return {pod: key for key, each in self.packing.items() for pod in each.preempts}

    def undecided_for(self, key: str) -> UndecidedEntry | None:
        """Why a key's entries are only a guess, if they are."""
        workload = self.workloads.get(key)
        return self.undecided.get(key) or self.undecided.get(workload.work if workload else "")


def is_plan(value: dict[str, Any]) -> bool:
    return "kind" not in value and "version" in value and "workloads" in value


def read_plan(document: Document) -> SavedPlan:
    if (version := document.value["version"]) != VERSION:
        problem = f"this release reads plan documents of version {VERSION}, got {version!r}"
        raise document.error("version", problem)
    try:
        plan = convert(as_settled(document.value), SavedPlan, "")
    except FieldError as error:
        raise document.error(error.field, error.problem) from None
    for name, queue in plan.cluster_queues.items():
        try:
            queue.usage()
        except ValueError as error:
            raise document.error(f"clusterQueues.{name}.flavorsReservation", str(error)) from None
    return plan
