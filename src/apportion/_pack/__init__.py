"""The pack stage: which nodes, cores and devices.

`Packer` orders a gang's pod sets (`gangs`) and packs each one (`pod_set`, `fill_each`): the node
table and `filters` say where a pod may go, one of the `strategies` chooses, and `cache` reserves.
The strategy `kube-scheduler` is `pod_by_pod`, with `scoring` and `pod_preemption`.
"""

from apportion._pack.cache import OwnScorer, Reservations
from apportion._pack.facts import NodeFacts, PodSetNodeFacts
from apportion._pack.packer import Packer
from apportion._pack.usage import GpuTotals, NodeUsage, ResourceTotals

__all__ = [
    "GpuTotals",
    "NodeFacts",
    "NodeUsage",
    "OwnScorer",
    "Packer",
    "PodSetNodeFacts",
    "Reservations",
    "ResourceTotals",
]
