"""A plain Pod, and the kinds that keep a number of Pods running."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import (
    MAIN,
    Integration,
    PodSetSpec,
    by_state,
    replicas,
    under,
)
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._manifests.patches import with_value
from apportion._manifests.pods.spec import ClaimSpec
from apportion._manifests.pods.storage import storage_in

POD_RANKS = {"podIndexLabel": names.POD_INDEX}
ORDINAL = "apps.kubernetes.io/pod-index"


def _pod(obj: Object, field: str, _: Environment) -> Sequence[PodSetSpec]:
    whole = field.removesuffix("spec").rstrip(".")
    return (PodSetSpec(MAIN, 1, obj.at(whole), whole, ranks=POD_RANKS),)


def _stateful_set(obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    return [replace(each, ranks={"podIndexLabel": ORDINAL}) for each in replicas(obj, field, env)]


def claim_templates(obj: Object) -> dict[str, Raw]:
    """A StatefulSet's, by the name of their volume."""
    field = "spec.volumeClaimTemplates"
    found = {}
    for index in range(len(obj.get(list[Raw], field, list[Raw]()))):
        spec = obj.decode(ClaimSpec, f"{field}[{index}].spec")
        storage_in(obj, f"{field}[{index}].spec.resources.requests", spec.resources.requests)
        name = obj.get(str, f"{field}[{index}].metadata.name", "")
        found[name] = obj.decode(Raw, f"{field}[{index}].spec")
    return found


def with_claims(obj: Object, template: Raw, existing: Mapping[str, str]) -> Raw:
    """A StatefulSet's template with its own volumes: the claims that exist, and new ones."""
    if not (claims := claim_templates(obj)):
        return template
    given = obj.get(list[Raw], "spec.template.spec.volumes", list[Raw]())
    own = [
        {"persistentVolumeClaim": {"claimName": existing[name]}}
        if name in existing
        else {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
        for name, spec in claims.items()
    ]
    others = [each for each in given if str(each.get("name")) not in claims]
    return with_value(template, "spec.volumes", others + own)


_FIELDS = ("spec.replicas", "spec.template", "spec.selector", "status.replicas")
INTEGRATIONS = {
    kinds.POD: Integration(
        "pod",
        _pod,
        ("spec",),
        finished=by_state("status.phase", "Succeeded", "Failed"),
        deadline="spec.activeDeadlineSeconds",
    ),
    kinds.DEPLOYMENT: Integration(
        "deployment",
        replicas,
        (*_FIELDS, "spec.strategy", "spec.paused"),
        unit="pod",
        allows_partial=True,
    ),
    kinds.REPLICA_SET: Integration("pod", replicas, _FIELDS, unit="pod", allows_partial=True),
    kinds.STATEFUL_SET: Integration(
        "statefulset",
        _stateful_set,
        (
            *_FIELDS,
            *under("spec", "volumeClaimTemplates", "podManagementPolicy", "updateStrategy"),
            *("spec.ordinals.start", "status.updateRevision"),
        ),
        as_created=lambda obj, template, _: with_claims(obj, template, {}),
        on_hold=lambda obj: obj.at("spec.replicas") == 0,
        sequential=lambda obj: obj.at("spec.podManagementPolicy") != "Parallel",
        allows_partial=True,
    ),
}
