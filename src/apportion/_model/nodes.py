"""Nodes, and the cores that they offer for pinning."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from apportion._model.devices import Device
from apportion._model.frozen import EMPTY, FrozenMap, Labels
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import Amounts
from apportion._model.selectors import Taint

# The prefixes of the taints that tell of a node's state, and not of what it is for.
STATE_TAINTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler")
CORDON = Taint("node.kubernetes.io/unschedulable")
GPU_MEMORY_LABEL = "nvidia.com/gpu.memory"
_TIB = 1 << 20  # in MiB


def gpu_memory(labels: Mapping[str, str]) -> int:
    """The MiB of each of a node's GPUs, in whole hundreds as KAI Scheduler has it. 0 if unknown."""
    text = labels.get(GPU_MEMORY_LABEL, "")
    size = int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0
    size = size if size < _TIB else size >> 20  # some device plugins give bytes
    return size - size % 100


def share_of_gpu(memory: int, size: int) -> int:
    """The thousandths of a device that some memory takes. Above a whole one, it does not fit."""
    return -(-memory * WHOLE_GPU // size) if size else WHOLE_GPU + 1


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
    devices: tuple[Device, ...] = ()  # of DRA, in the order in which kube-scheduler tries them

    @property
    def gpus(self) -> list[Device]:
        """Its own GPUs that DRA hands out, unless a device plugin offers them too."""
        own = (each for each in self.devices if each.gpu and each.is_local)
        return [each for each in own if not self.allocatable.get(each.gpu)]

    @property
    def offered(self) -> Amounts:
        """What is allocatable, with `gpus` as if a device plugin offered them."""
        if not self.devices:
            return self.allocatable
        return Amounts(self.allocatable | Counter(each.gpu for each in self.gpus))


def is_in_service(node: Node) -> bool:
    """Whether it is neither cordoned nor tainted for its state, as when it is not ready."""
    return not (node.unschedulable or any(t.key.startswith(STATE_TAINTS) for t in node.taints))
