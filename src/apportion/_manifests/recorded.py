"""What the schedulers have written about queues and Pods, which no decision reads."""

from collections.abc import Iterator

from apportion._files.schema import Count, Quantity, Schema
from apportion._manifests import kinds
from apportion._manifests.fleet_objects import FleetObjects
from apportion._manifests.join.objects import JoinedWork
from apportion._manifests.objects import Object
from apportion._manifests.values import Condition, read_amount

FlavorResource = tuple[str, str]


class _Total(Schema, frozen=True):
    name: str = ""
    total: Quantity = 0


class _FlavorTotals(Schema, frozen=True):
    name: str = ""
    resources: tuple[_Total, ...] = ()


class QueueStatus(Schema, frozen=True):
    pending_workloads: Count = 0
    reserving_workloads: Count | None = None
    flavors_reservation: tuple[_FlavorTotals, ...] = ()


class Requests(Schema, frozen=True):
    """An entry of a Workload's `status.resourceRequests`."""

    name: str = "main"
    resources: dict[str, Quantity] | None = None


def queue_status(obj: Object) -> QueueStatus:
    return obj.decode(QueueStatus, "status")


def reservation(obj: Object) -> dict[FlavorResource, int]:
    """The quota that a queue's status says is reserved."""
    field = "status.flavorsReservation"
    return {
        (flavor.name, each.name): read_amount(obj, field, each.name, each.total)
        for flavor in queue_status(obj).flavors_reservation
        for each in flavor.resources
    }


def current_condition(obj: Object, kind: str) -> Condition | None:
    """A condition, unless it was written for an earlier generation of the object."""
    status = obj.raw.get("status")
    given = status.get("conditions") if isinstance(status, dict) else None
    for index, each in enumerate(given if isinstance(given, list) else ()):
        if isinstance(each, dict) and each.get("type") == kind:
            seen = each.get("observedGeneration")
            if isinstance(seen, int) and 0 < seen < obj.meta.generation:
                return None
            return obj.convert(each, Condition, f"status.conditions[{index}]")
    return None


def quoted(condition: Condition) -> str:
    """Such as `Active=False (Stopped): Can't admit new workloads`."""
    reason = f" ({condition.reason})" if condition.reason else ""
    message = f": {condition.message}" if condition.message else ""
    return f"{condition.type}={condition.status}{reason}{message}"


def unschedulable_pods(
    joined: JoinedWork, fleet_objects: FleetObjects
) -> Iterator[tuple[str, Object, Condition]]:
    """The Pods for which a scheduler found no node, each after its scheduling unit's key."""
    for key, groups in joined.work.pods.items():
        cluster = key.rpartition(":")[0]
        for equal in groups:
            for name in equal.names:
                pod = fleet_objects.get(cluster, (*kinds.POD, equal.template.namespace, name))
                said = current_condition(pod, "PodScheduled") if pod else None
                if pod and said and (said.status, said.reason) == ("False", "Unschedulable"):
                    yield key, pod, said
