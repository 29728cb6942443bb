"""Nodes, and the cores that they offer for pinning."""

from msgspec import Struct

from apportion._model.frozen import EMPTY, FrozenMap, Labels
from apportion._model.quantities import Amounts
from apportion._model.selectors import Taint

CORDON = Taint("node.kubernetes.io/unschedulable")


class CpuLayout(Struct, frozen=True):
    """The cores that pods can be pinned to."""

    cores: FrozenMap[int]  # shares by core
    numa: FrozenMap[str] = EMPTY  # zone by core
    numa_memory: FrozenMap[int] = EMPTY  # bytes by zone
    share_base: int = 100
    max_share: int = -1


class Node(Struct, frozen=True):
    name: str
    allocatable: Amounts
    labels: Labels = EMPTY
    taints: tuple[Taint, ...] = ()  # includes CORDON if the node is unschedulable
    unschedulable: bool = False
    ready: bool = True  # only topology admission reads this
    cpus: CpuLayout | None = None
