"""The pack stage: which nodes, cores and devices."""

from apportion._pack.facts import Choice, Lack, NearMiss, NodeFacts, PodSetNodeFacts
from apportion._pack.packer import Packer
from apportion._pack.reasons import Cause, in_cluster
from apportion._pack.usage import GpuTotals, NodeUse, Totals

__all__ = [
    "Cause",
    "Choice",
    "GpuTotals",
    "Lack",
    "NearMiss",
    "NodeFacts",
    "NodeUse",
    "Packer",
    "PodSetNodeFacts",
    "Totals",
    "in_cluster",
]
