"""The resources that each stage watches, and their informers."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec import Struct

from apportion._files.schema import Raw
from apportion._kube.client import EVERYTHING, KubeClient, Selection
from apportion._kube.informer import Informer
from apportion._kube.resources import ApiResource, Key
from apportion._manifests import kinds
from apportion._manifests.jobs.registry import BUILT_IN_OWNERS, LIVE_INTEGRATIONS, POD_GROUP_OWNERS
from apportion._manifests.objects import GroupKind, Ref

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
STORAGE = (kinds.STORAGE_CLASS, kinds.STORAGE_CAPACITY, kinds.CSI_DRIVER, kinds.CSI_NODE)
# A stage runs without those of these that it may not list, and leaves alone what needs them.
OPTIONAL = (
    *STORAGE,
    *(kind for kind in (*LIVE_INTEGRATIONS, *POD_GROUP_OWNERS) if kind not in BUILT_IN_OWNERS),
    *(kinds.TRAINING_RUNTIME, kinds.CLUSTER_TRAINING_RUNTIME),
)
FOR_DEVICES = (kinds.DEVICE_CLASS, kinds.RESOURCE_SLICE, kinds.CLAIM_TEMPLATE)
WATCHED = {
    "admit": (
        *(*kinds.QUEUE_SETTINGS, kinds.WORKLOAD, kinds.WORKLOAD_PRIORITY_CLASS, kinds.CONFIG_MAP),
        *(*_PODS_ON_NODES, kinds.LIMIT_RANGE, kinds.RUNTIME_CLASS, kinds.PRIORITY_CLASS),
        *(kinds.JOB, kinds.STATEFUL_SET, *OPTIONAL, *FOR_DEVICES),
    ),
    "place": (kinds.CLUSTER, *kinds.BINDINGS),
    "pack": (*_PODS_ON_NODES, *STORAGE, *BUILT_IN_OWNERS),
}


class WatchedKinds(Struct, frozen=True):
    stages: tuple[str, ...]
    resources: Mapping[GroupKind, ApiResource]
    selections: Mapping[GroupKind, Selection]  # of the kinds that are not watched whole

    def informers(
        self, client: KubeClient, on_watched: Callable[[Ref, Raw | None], None]
    ) -> list[Informer]:
        def tell(kind: GroupKind, key: Key, raw: Raw | None) -> None:
            on_watched((*kind, *key), raw)

        return [
            Informer(client, resource, partial(tell, kind), self.selections.get(kind, EVERYTHING))
            for kind, resource in self.resources.items()
        ]
