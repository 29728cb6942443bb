"""What kube-scheduler scores a pod by, beside its requests."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256

from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.memo import CACHE_SIZE
from apportion._manifests.objects import Object, group_of
from apportion._manifests.pods import constraints
from apportion._manifests.pods.spec import NodeAffinity, PodSpec
from apportion._manifests.values import LabelSelector, NodeSelector, read_node_terms, read_selector
from apportion._model.pods import PodTerm
from apportion._model.selectors import NodeTerm, Selector

_DIGEST = "redacted-"
# A Deployment stands for the ReplicaSet that it would make.
_SPREADING = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.REPLICATION_CONTROLLER)
_STATEFUL_SETS_OWN = (
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
)


@lru_cache(CACHE_SIZE)
def image_digest(name: str) -> str:
    """What stands for an image's name, in a snapshot too."""
    if name.startswith(_DIGEST):
        return name
    return _DIGEST + sha256(name.encode(errors="replace")).hexdigest()[:16]


def image_id(image: str) -> str:
    """The digest of the name that a Node lists a container's image under."""
    is_whole = ":" in image.rpartition("/")[2] or image.startswith(_DIGEST)
    return image_digest(image if is_whole else f"{image}:latest")


def images(spec: PodSpec) -> tuple[str, ...]:
    return tuple([image_id(each.image) for each in (*spec.init_containers, *spec.containers)])


def node_terms(affinity: NodeAffinity) -> tuple[tuple[int, NodeTerm], ...]:
    terms = read_node_terms(NodeSelector(tuple(each.preference for each in affinity.preferred)))
    return tuple(zip((each.weight for each in affinity.preferred), terms, strict=True))


def pod_terms(
    spec: PodSpec, namespace: str, labels: Mapping[str, str]
) -> tuple[tuple[int, PodTerm], ...]:
    """The preferred terms. Those of anti-affinity have negative weights."""
    if not (affinity := spec.affinity):
        return ()
    return tuple(
        (sign * each.weight, term)
        for sign, terms in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity))
        for each in terms.preferred
        for term in constraints.pod_terms([each.pod_affinity_term], namespace, labels)
    )


def controller_of(obj: Object, cluster_objects: ClusterObjects) -> Object | None:
    """The controller whose selector the default spread reads. A Pod stands for an absent one."""
    if (kind := obj.group_kind) != kinds.POD:
        return obj if kind in _SPREADING else None
    for owner in obj.meta.owner_references:
        kind = group_of(owner.api_version), owner.kind
        if owner.controller and kind in _SPREADING[1:]:
            return cluster_objects.get((*kind, obj.namespace, owner.name)) or obj
    return None


def selector_of(controller: Object) -> Selector:
    if controller.group_kind == kinds.POD:
        labels = controller.meta.labels.items()
        return Selector.of({key: text for key, text in labels if key not in _STATEFUL_SETS_OWN})
    if controller.group_kind == kinds.REPLICATION_CONTROLLER:
        return Selector.of(controller.get(dict[str, str], "spec.selector", {}))
    return read_selector(controller.decode(LabelSelector, "spec.selector"))
