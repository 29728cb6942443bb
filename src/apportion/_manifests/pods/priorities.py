"""A pod's priority and preemption policy, as the API server fills them in."""

from apportion._files.schema import Int32, Schema
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.pods.spec import PodSpec

_BUILT_IN = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClassFields(Schema, frozen=True):
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


class Priorities:
    """The PriorityClasses of one cluster. The default class is under the empty name too."""

    def __init__(self, cluster_objects: ClusterObjects) -> None:
        objects = cluster_objects.of(kinds.PRIORITY_CLASS)
        classes = {obj.name: obj.decode(PriorityClassFields) for obj in objects}
        defaults = (name for name, each in classes.items() if each.global_default)
        self.default_class = min(defaults, key=lambda name: classes[name].value, default="")
        classes[""] = classes.get(self.default_class, PriorityClassFields())
        self.values = _BUILT_IN | {name: each.value for name, each in classes.items()}
        self._policies = {name: each.preemption_policy for name, each in classes.items()}

    def of(self, spec: PodSpec) -> int:
        if spec.priority is not None:
            return spec.priority
        return self.values.get(spec.priority_class_name, 0)

    def preempts(self, spec: PodSpec) -> bool:
        return (spec.preemption_policy or self._policies.get(spec.priority_class_name)) != "Never"
