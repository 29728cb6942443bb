"""Settings that are modelled alone, but not together with a topology."""

from collections.abc import Iterator

from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.fields.table import features
from apportion._manifests.kueue.queues import read_queue_setting
from apportion._manifests.objects import KUEUE
from apportion._model.errors import InputWarning
from apportion._model.queues import ClusterQueue

_PROVISIONING = f"{KUEUE}/provisioning-request"


def check_combinations(env: Environment) -> Iterator[InputWarning]:
    objects = env.cluster_objects
    with_topology = {obj.name for obj in objects.of(kinds.FLAVOR) if obj.at("spec.topologyName")}
    checks = objects.of(kinds.ADMISSION_CHECK)
    provisioning = {obj.name for obj in checks if obj.at("spec.controllerName") == _PROVISIONING}
    produced = {
        name for rule in env.configuration.transformations.values() for name in rule.outputs
    }
    for obj in (
        objects.of(kinds.CLUSTER_QUEUE) if with_topology and (provisioning or produced) else ()
    ):
        queue = read_queue_setting(obj, [])
        assert isinstance(queue, ClusterQueue)
        groups = [({each.name for each in g.flavors}, g.resources) for g in queue.resource_groups]
        if not any(flavors & with_topology for flavors, _ in groups):
            continue
        if any(rule.name in provisioning for rule in queue.checks):
            feature = features.PROVISIONED_TOPOLOGY
            yield obj.undecided("spec.admissionChecksStrategy", str(feature), stage=feature.stage)
        if any(flavors - with_topology and produced.intersection(each) for flavors, each in groups):
            feature = features.TRANSFORMED_TOPOLOGY
            yield obj.undecided("spec.resourceGroups", str(feature), stage=feature.stage)
