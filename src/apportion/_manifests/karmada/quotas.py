"""FederatedResourceQuotas: the limit over all members, and the ResourceQuota that each is given."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from apportion._files import Document
from apportion._files.schema import Quantity, Raw, Schema
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.conditions import condition
from apportion._manifests.fields.findings import REDACTED
from apportion._manifests.fleet_objects import FleetObjects, by_cluster
from apportion._manifests.karmada.bindings import read_binding
from apportion._manifests.karmada.programs import find_program, how_to_get
from apportion._manifests.objects import Object, Ref
from apportion._manifests.values import read_amounts
from apportion._model.clusters import FederatedQuota
from apportion._model.errors import InputWarning
from apportion._model.events import HUB
from apportion._model.frozen import FrozenMap
from apportion._model.quantities import Amounts, total

_GATE = "FederatedQuotaEnforcement"


class _Assignment(Schema, frozen=True):
    cluster_name: str
    hard: dict[str, Quantity] | None = None


class _Usage(Schema, frozen=True):
    cluster_name: str = ""
    used: dict[str, Quantity] | None = None


class _Spec(Schema, frozen=True):
    overall: dict[str, Quantity] | None = None
    static_assignments: tuple[_Assignment, ...] = ()


class _Status(Schema, frozen=True):
    overall_used: dict[str, Quantity] | None = None
    aggregated_status: tuple[_Usage, ...] = ()


class QuotaFields(Schema, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def with_static_assignments(fleet_objects: FleetObjects) -> FleetObjects:
    """The objects, with the ResourceQuota that Karmada keeps in a member for each assignment."""
    hub, made = fleet_objects.clusters[HUB], dict[tuple[str, Ref], Object]()
    for obj in hub.of(kinds.FEDERATED_QUOTA):
        fields = obj.decode(QuotaFields)
        used = {each.cluster_name: each.used for each in fields.status.aggregated_status}
        for index, (member, hard) in enumerate(
            (each.cluster_name, each.hard) for each in fields.spec.static_assignments
        ):
            read_amounts(obj, f"spec.staticAssignments[{index}].hard", hard)
            if hard and hub.get((*kinds.CLUSTER, "", member)):
                ref = (*kinds.RESOURCE_QUOTA, obj.namespace, obj.name)
                own = fleet_objects.get(member, ref) or _new_quota(obj, member, used.get(member))
                made.setdefault((member, ref), own.with_part("spec", hard=hard))
    if not made:
        return fleet_objects
    others = (obj for obj in fleet_objects if (obj.cluster, obj.ref) not in made)
    return replace(fleet_objects, clusters=by_cluster((*others, *made.values())))


def _new_quota(source: Object, member: str, used: Mapping[str, Quantity] | None) -> Object:
    metadata = {"namespace": source.namespace, "name": source.name}
    raw: Raw = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {}}
    return Object.of(Document(raw | {"status": {"used": used}}, source.document.file), member)


def read_quotas(
    fleet_objects: FleetObjects, keys: Mapping[Ref, str], warnings: list[InputWarning]
) -> Iterator[FederatedQuota]:
    """Those that are or may be enforced. `keys` has the key of each binding that is work."""
    hub = fleet_objects.clusters[HUB]
    given = (fleet_objects.before or fleet_objects).clusters[HUB]
    webhook = find_program(hub, "webhook")
    is_on = webhook.has_gate(_GATE) if webhook else _is_seen_enforced(given) or None
    now, before = _usage(hub), _usage(given)
    for obj in hub.of(kinds.FEDERATED_QUOTA):
        fields, on = obj.decode(QuotaFields), (*kinds.NAMESPACE, "", obj.namespace)
        overall = read_amounts(obj, "spec.overall", fields.spec.overall)
        if obj.at(f"spec.{REDACTED}"):
            message = "an older snapshot did not keep it"
            warnings.append(obj.undecided("spec", message, cause="not-dumped", stage="any", on=on))
        elif webhook and not is_on:
            message = f"limits nothing, since {webhook.obj.subject} does not turn on {_GATE}"
            if not fields.spec.static_assignments:
                warnings.append(obj.warning("spec.overall", message))
        else:
            if is_on is None:
                warnings.append(_doubt(obj, on))
            # The status also counts any bindings that the input lacks.
            recorded = read_amounts(obj, "status.overallUsed", fields.status.overall_used)
            unseen = Counter(recorded) - Counter(total(before.get(obj.namespace, {}).values()))
            own = now.get(obj.namespace, {})
            used_by = FrozenMap({keys[ref]: each for ref, each in own.items() if ref in keys})
            used = total((unseen, *own.values()))
            yield FederatedQuota(obj.namespace, obj.name, overall, used, used_by)


def _doubt(obj: Object, on: Ref) -> InputWarning:
    message = f"limits work only if karmada-webhook has the gate {_GATE}, which by default is off"
    get = how_to_get("webhook")
    return obj.undecided(
        "spec.overall", message, cause="not-dumped", stage="over-quota", on=on, get=get
    )


def _is_seen_enforced(hub: ClusterObjects) -> bool:
    """Whether a binding was refused, or a quota has usage that no member has reported."""
    quotas = (obj.decode(QuotaFields) for obj in hub.of(kinds.FEDERATED_QUOTA))
    return any(q.status.overall_used and not q.spec.static_assignments for q in quotas) or any(
        condition(obj, "Scheduled").get("reason") == "QuotaExceeded"
        for obj in hub.of(kinds.BINDINGS[0])
    )


def _usage(hub: ClusterObjects) -> dict[str, dict[Ref, Amounts]]:
    """What each ResourceBinding counts for as it is written, in the namespaces with a quota."""
    usage: dict[str, dict[Ref, Amounts]] = {o.namespace: {} for o in hub.of(kinds.FEDERATED_QUOTA)}
    for obj in hub.of(kinds.BINDINGS[0]):
        if obj.namespace in usage:
            binding = read_binding(obj, obj.key)
            usage[obj.namespace][obj.ref] = binding.usage(binding.previous)
    return usage
