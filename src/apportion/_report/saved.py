"""Reading a plan document back. Fields that a later release adds are passed over."""

from typing import Any

import msgspec
from msgspec import Struct

from apportion._model.errors import InputError
from apportion._model.quantities import parse_amount
from apportion._report.document import VERSION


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


class SavedBinding(_Entry):
    clusters: dict[str, int] = {}
    unschedulable: bool = False


class SavedPacking(_Entry):
    nodes: dict[str, int]
    unplaced: int
    running: int = 0


class SavedResource(Struct):
    name: str
    total: str
    borrowed: str = "0"

    def __post_init__(self) -> None:
        for quantity in (self.total, self.borrowed):
            parse_amount(self.name, quantity)


class SavedFlavor(Struct):
    name: str
    resources: list[SavedResource]


class SavedQueue(Struct, rename="camel"):
    flavors_reservation: list[SavedFlavor]


class SavedPlan(Struct, rename="camel"):
    workloads: dict[str, SavedWorkload] = {}
    bindings: dict[str, SavedBinding] = {}
    packing: dict[str, SavedPacking] = {}
    cluster_queues: dict[str, SavedQueue] = {}

    def keys(self) -> set[str]:
        return {*self.workloads, *self.bindings, *self.packing}


def is_plan(value: dict[str, Any]) -> bool:
    return "kind" not in value and "version" in value and "workloads" in value


def read_plan(value: dict[str, Any], file: str = "") -> SavedPlan:
    if value["version"] != VERSION:
        problem = f"this release reads plan documents of version {VERSION}"
        raise InputError(f"{problem}, got {value['version']!r}", file=file, field="version")
    try:
        return msgspec.convert(value, SavedPlan)
    except msgspec.ValidationError as error:
        raise InputError(str(error), file=file, subject="plan document") from None
