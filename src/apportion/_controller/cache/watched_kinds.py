"""The resources that each stage watches."""

from collections.abc import Mapping

from msgspec import Struct

from apportion._kube.client import Selection
from apportion._kube.resources import ApiResource
from apportion._manifests import kinds
from apportion._manifests.jobs.registry import LIVE_INTEGRATIONS, LIVE_OWNERS
from apportion._manifests.objects import GroupKind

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
        *(*_PODS_ON_NODES, kinds.LIMIT_RANGE, kinds.RUNTIME_CLASS, kinds.PRIORITY_CLASS),
        *LIVE_INTEGRATIONS,
    ),
    "place": (kinds.CLUSTER, *kinds.BINDINGS),
    "pack": (*_PODS_ON_NODES, *LIVE_OWNERS),
}


class WatchedKinds(Struct, frozen=True):
    stages: tuple[str, ...]
    resources: Mapping[GroupKind, ApiResource]
    selections: Mapping[GroupKind, Selection]  # of the kinds that are not watched whole
