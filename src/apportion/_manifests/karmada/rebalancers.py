"""WorkloadRebalancers, which ask for bindings to be scheduled from scratch."""

from apportion._files.schema import Schema
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.karmada.bindings import (
    BindingSpec,
    ObjectReference,
    binding_name,
    triggered_at,
)
from apportion._manifests.objects import Object
from apportion._manifests.values import format_time


class _Spec(Schema, frozen=True):
    workloads: tuple[ObjectReference, ...] = ()


class _Observed(Schema, frozen=True):
    workload: ObjectReference
    result: str = ""


class _Status(Schema, frozen=True):
    observed_workloads: tuple[_Observed, ...] = ()


class RebalancerFields(Schema, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class Rebalancers:
    """The triggers that Karmada has yet to write to bindings."""

    def __init__(self, env: Environment) -> None:
        self._times: dict[tuple[str, str], float] = {}  # by a binding's namespace and name
        for obj in env.cluster_objects.of(kinds.REBALANCER):
            read = obj.decode(RebalancerFields)
            done = {each.workload for each in read.status.observed_workloads if each.result}
            for each in set(read.spec.workloads) - done:
                key = (each.namespace, binding_name(each.kind, each.name))
                self._times[key] = max(env.created(obj), self._times.get(key, 0))

    def __bool__(self) -> bool:
        return bool(self._times)

    def triggered(self, binding: Object) -> Object:
        """The binding object with its `rescheduleTriggeredAt` brought up to date."""
        time = self._times.get((binding.namespace, binding.name))
        if time is None or time <= triggered_at(binding, binding.decode(BindingSpec, "spec")):
            return binding
        return binding.with_part("spec", rescheduleTriggeredAt=format_time(time))
