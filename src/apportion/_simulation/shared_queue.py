"""The one ClusterQueue that a trace's jobs share when the input has no queues.

Its quota is all that the nodes have. Kueue charges nothing for a share of a GPU, which would leave
such work unqueued, so where there are shares this queue counts GPUs in thousandths.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from apportion._model.clusters import Cluster
from apportion._model.errors import InputError
from apportion._model.events import Put
from apportion._model.frozen import FrozenMap
from apportion._model.nodes import Node
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import CPU, GPU, MEMORY, Amounts, total
from apportion._model.queues import (
    AdmitSettings,
    ClusterQueue,
    Flavor,
    FlavorQuotas,
    Quota,
    ResourceGroup,
)
from apportion._model.selectors import Selector
from apportion._model.work import Work
from apportion._model.workloads import PodSet

NAME = "default"
GPU_THOUSANDTHS = "gpu-thousandths"


def add_to(events: Sequence[Put], *, may_be_empty: bool) -> list[Put]:
    values = [event.value for event in events]
    capacity = total(each.allocatable for each in values if isinstance(each, Node)) or total(
        each.allocatable or {} for each in values if isinstance(each, Cluster)
    )
    if not (capacity or may_be_empty):
        raise InputError("the jobs have nothing to run on; name a list of nodes, or manifests, too")
    quotas = {name: capacity.get(name, 0) for name in (CPU, MEMORY, GPU)}
    pod_sets = (s for each in values if isinstance(each, Work) for s in each.pod_sets)
    if any(pod_set.template.requirements.gpu_share for pod_set in pod_sets):
        quotas[GPU_THOUSANDTHS] = quotas.pop(GPU) * WHOLE_GPU
        events = [
            replace(each, value=_charged_in_thousandths(each.value))
            if isinstance(each.value, Work)
            else each
            for each in events
        ]
    flavor = FlavorQuotas(NAME, FrozenMap({name: Quota(most) for name, most in quotas.items()}))
    groups = (ResourceGroup(tuple(quotas), (flavor,)),)
    queue = ClusterQueue(NAME, groups, namespace_selector=Selector())
    # No Kueue runs there to evict work for its Pods, unless a Configuration among the events does.
    return [Put(AdmitSettings(pods_ready=None)), Put(Flavor(NAME)), Put(queue), *events]


def _charged_in_thousandths(work: Work) -> Work:
    workloads = (
        replace(each, pod_sets=tuple(map(_in_thousandths, each.pod_sets)))
        for each in work.workloads
    )
    return replace(work, workloads=tuple(workloads))


def _in_thousandths(pod_set: PodSet) -> PodSet:
    charge = dict(pod_set.charge)
    if wanted := charge.pop(GPU, 0) * WHOLE_GPU + pod_set.template.requirements.gpu_share:
        charge[GPU_THOUSANDTHS] = wanted
    return replace(pod_set, charge=Amounts(sorted(charge.items())))
