"""The PodGroups of other schedulers, whose pods get nodes only if enough of them do."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from apportion._files.schema import Count
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.objects import GroupKind, Ref
from apportion._model.pods import DEFAULT_SCHEDULER, OUR_SCHEDULER, PodGroup
from apportion._model.refusals import MissingPodGroup

_VOLCANO, _PLUGINS, _KAI, _OLD_PLUGINS = kinds.POD_GROUPS
VOLCANO_GROUP_NAME = "scheduling.k8s.io/group-name"
GROUP_ANNOTATIONS = {
    VOLCANO_GROUP_NAME: _VOLCANO,
    "scheduling.volcano.sh/group-name": _VOLCANO,
    "pod-group-name": _KAI,
}
# Coscheduling is a plugin of kube-scheduler, so it may run under the default name.
_GROUP_LABELS = {
    "scheduling.x-k8s.io/pod-group": _PLUGINS,
    "pod-group.scheduling.sigs.k8s.io": _OLD_PLUGINS,
}


class Membership(NamedTuple):
    group: PodGroup | None = None
    refusal: MissingPodGroup | None = None
    unknown: str = ""  # the field that names a group, if the input has none of that kind


class PodGroups:
    def __init__(self, objects: ClusterObjects) -> None:
        self._objects = objects

    def of(
        self,
        namespace: str,
        labels: Mapping[str, str],
        annotations: Mapping[str, str],
        scheduler: str,
    ) -> Membership | None:
        if scheduler == OUR_SCHEDULER:
            return None
        named = _named(labels, {} if scheduler == DEFAULT_SCHEDULER else annotations)
        for field, kind, name in named:
            if obj := self._objects.get((*kind, namespace, name)):
                least = obj.get(Count, "spec.minMember", 1)
                group = PodGroup(obj.path, least, self._placed[obj.ref])
                return Membership(group) if least > 1 else None
            if kind in self._objects.kinds:
                return Membership(refusal=MissingPodGroup(name))
            return Membership(unknown=field)
        return None

    @cached_property
    def _placed(self) -> Counter[Ref]:
        """By group, the Pods that have had a node and have not failed."""
        return Counter(
            (*kind, pod.namespace, name)
            for pod in self._objects.of(kinds.POD)
            for kind, name in {each[1:] for each in _named(pod.meta.labels, pod.meta.annotations)}
            if pod.at("spec.nodeName") and pod.at("status.phase") != "Failed"
            if not pod.meta.deletion_timestamp
        )


def _named(
    labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Iterator[tuple[str, GroupKind, str]]:
    for key, kind in GROUP_ANNOTATIONS.items() if annotations else ():
        if name := annotations.get(key):
            yield f"metadata.annotations.{key}", kind, name
    for key, kind in _GROUP_LABELS.items():
        if name := labels.get(key):
            yield f"metadata.labels.{key}", kind, name
