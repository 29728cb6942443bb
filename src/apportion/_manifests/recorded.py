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


class PodSetRequests(Schema, frozen=True):
    """An entry of a Workload's `status.resourceRequests`."""

    name: str = "main"
    resources: dict[str, Quantity] | None = None


class CheckState(Schema, frozen=True):
    """An entry of a Workload's `status.admissionChecks`."""

    name: str = ""
    state: str = ""


class _Named(Schema, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Series(Schema, frozen=True):
    last_observed_time: str = ""


class Event(Schema, frozen=True):
    involved_object: _Named = _Named()
    reason: str = ""
    message: str = ""
    last_timestamp: str = ""
    event_time: str = ""
    series: _Series = _Series()

    @property
    def time(self) -> str:
        """When it last happened. Older and newer writers use different fields."""
        return self.series.last_observed_time or self.last_timestamp or self.event_time


class _PendingWorkload(Schema, frozen=True):
    metadata: _Named = _Named()
    position_in_cluster_queue: Count = 0
    position_in_local_queue: Count = 0


class PendingWorkloads(Schema, frozen=True):
    """What Kueue's visibility API says of a LocalQueue."""

    items: tuple[_PendingWorkload, ...] = ()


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
