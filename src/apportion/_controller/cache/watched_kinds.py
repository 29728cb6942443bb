"""The resources that each stage follows."""

from collections.abc import Mapping

from msgspec import Struct

from apportion._kube.client import Selection
from apportion._kube.resources import ApiResource
from apportion._manifests import kinds
from apportion._manifests.jobs.adapters import JOB, REPLICA_SET, STATEFUL_SET
from apportion._manifests.objects import GroupKind

OWNERS = (JOB, REPLICA_SET, STATEFUL_SET)

CRDS: Mapping[str, Mapping[GroupKind, str]] = {
    "admit": {
        kinds.CLUSTER_QUEUE: "clusterqueues",
        kinds.LOCAL_QUEUE: "localqueues",
        kinds.FLAVOR: "resourceflavors",
        kinds.WORKLOAD: "workloads",
    },
    "place": {kinds.CLUSTER: "clusters", kinds.BINDINGS[0]: "resourcebindings"},
    "pack": {},
}
_PODS_ON_NODES = (kinds.NAMESPACE, kinds.NODE, kinds.POD, kinds.VOLUME, kinds.VOLUME_CLAIM)
WATCHED = {
    "admit": (
        *(*kinds.QUEUE_SETTINGS, kinds.WORKLOAD, kinds.WORKLOAD_PRIORITY_CLASS, kinds.CONFIG_MAP),
        *(*_PODS_ON_NODES, kinds.LIMIT_RANGE, kinds.RUNTIME_CLASS, kinds.PRIORITY_CLASS, JOB),
    ),
    "place": (kinds.CLUSTER, *kinds.BINDINGS),
    "pack": (*_PODS_ON_NODES, *OWNERS),
}


class WatchedKinds(Struct, frozen=True):
    stages: tuple[str, ...]
    resources: Mapping[GroupKind, ApiResource]
    selections: Mapping[GroupKind, Selection]  # of the kinds that are not followed whole
