"""An autoscaler brings its target within its bounds before it reads any metric."""

from msgspec.structs import replace

from apportion._files.schema import Count, Schema
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.fleet_objects import FleetObjects
from apportion._manifests.objects import Object, Ref, group_of

_KEDA_MOST = 100


class _Target(Schema, frozen=True):
    name: str = ""
    kind: str = "Deployment"
    api_version: str = "apps/v1"


class AutoscalerSpec(Schema, frozen=True):
    scale_target_ref: _Target = _Target()
    min_replicas: Count = 1
    max_replicas: Count = 2**31 - 1
    # KEDA's names for them.
    min_replica_count: Count = 0
    max_replica_count: Count = _KEDA_MOST
    idle_replica_count: Count | None = None


def within_bounds(fleet_objects: FleetObjects) -> FleetObjects:
    """The objects with the replicas that their autoscalers set, as if a what-if had set them."""
    clusters, replaced = dict(fleet_objects.clusters), dict(fleet_objects.replaced)
    for name, objects in fleet_objects.clusters.items():
        scaled: dict[Ref, Object] = {}
        for autoscaler in objects.of(*kinds.AUTOSCALERS):
            spec = autoscaler.decode(AutoscalerSpec, "spec")
            to = spec.scale_target_ref
            ref = (group_of(to.api_version), to.kind, autoscaler.namespace, to.name)
            if target := scaled.get(ref) or objects.get(ref):
                replicas = target.get(Count, "spec.replicas", 1)
                if (bounded := _bounded(replicas, spec, autoscaler.kind)) != replicas:
                    replaced.setdefault((name, ref), target)
                    scaled[ref] = target.with_part("spec", replicas=bounded)
        if scaled:
            clusters[name] = ClusterObjects(scaled.get(obj.ref, obj) for obj in objects)
    return replace(fleet_objects, clusters=clusters, replaced=replaced)


def _bounded(replicas: int, spec: AutoscalerSpec, kind: str) -> int:
    if kind != kinds.SCALED_OBJECT[1]:
        # Scaling the target to zero is how a HorizontalPodAutoscaler is switched off.
        return replicas and max(min(replicas, spec.max_replicas), spec.min_replicas)
    if replicas == spec.idle_replica_count:
        return replicas
    return max(min(replicas, spec.max_replica_count), spec.min_replica_count)
