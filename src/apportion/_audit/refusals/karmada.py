"""What Karmada refuses in a propagation policy."""

from apportion._manifests.karmada.placements import FIELD, PlacementSpec, read_placement
from apportion._manifests.karmada.policies import PolicySpec
from apportion._manifests.objects import Object
from apportion._manifests.syntax import Refusals, distinct, label_key
from apportion._model.clusters import ClusterAffinity, Placement
from apportion._model.errors import InputError

_CORRECT = "correct the placement"


def policy(obj: Object) -> Refusals:
    spec = obj.decode(PolicySpec, "spec")
    if not spec.resource_selectors:
        yield "spec.resourceSelectors", "is empty", "add a selector"
    for index, each in enumerate(spec.resource_selectors):
        field = f"spec.resourceSelectors[{index}]"
        if obj.namespace and each.namespace not in ("", obj.namespace):
            fix = "remove it, or use a ClusterPropagationPolicy"
            yield f"{field}.namespace", f"is not the policy's own, {obj.namespace}", fix
        if spec.preemption == "Always" and not each.name:
            yield field, "needs a name when preemption is Always", "name the resource"
    if obj.at("spec.suspension.dispatching") and obj.at(
        "spec.suspension.dispatchingOnClusters.clusterNames"
    ):
        yield "spec.suspension", "has both dispatching and dispatchingOnClusters", "keep one"
    yield from _failover(obj, spec)
    obj.decode(PlacementSpec, FIELD)  # a value of the wrong type is bad input
    try:
        placement = read_placement(obj, spec.placement)
    except InputError as error:
        yield error.field, error.problem, _CORRECT
    else:
        for field, problem, *_ in placement.findings:
            if problem.startswith("Karmada refuses"):
                yield field, problem.partition(";")[0], _CORRECT
        yield from _affinities(placement.value)


def _failover(obj: Object, spec: PolicySpec) -> Refusals:
    field = "spec.failover.application"
    if obj.at(field) is None:
        return
    if not spec.propagate_deps:
        yield field, "needs propagateDeps", "set spec.propagateDeps to true"
    if obj.get(int, f"{field}.decisionConditions.tolerationSeconds", 0) < 0:
        yield f"{field}.decisionConditions.tolerationSeconds", "is negative", "use 0 or more"
    seconds: int | None = obj.get(int, f"{field}.gracePeriodSeconds", None)
    is_graceful = obj.get(str, f"{field}.purgeMode", "Gracefully") in ("Gracefully", "Graciously")
    if seconds is not None and (seconds <= 0 or not is_graceful):
        problem = "must be above 0, and needs the purgeMode Gracefully"
        yield f"{field}.gracePeriodSeconds", problem, "correct or remove it"


def _affinities(placement: Placement) -> Refusals:
    for index, group in enumerate(placement.affinities):
        field = f"{FIELD}.clusterAffinit{f'ies[{index}]' if group.name else 'y'}"
        tiers = (group, *group.overflow)
        yield from distinct(field, (tier.name for tier in tiers))
        if group.overflow and group == ClusterAffinity(group.name, overflow=group.overflow):
            yield field, "has overflowAffinities, and no affinity of its own", "name its clusters"
        for tier in tiers:
            yield from label_key(f"{field}.affinityName", tier.name) if tier.name else ()
            for each in tier.fields.requirements:
                if each.operator not in ("In", "NotIn"):
                    yield f"{field}.fieldSelector", f"cannot use {each.operator}", "use In or NotIn"
