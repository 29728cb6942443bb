"""What happens to a fleet. These are the engine's only inputs, apart from the time."""

from msgspec import Struct

from apportion._model.clusters import Cluster
from apportion._model.nodes import Node
from apportion._model.pods import Namespace, Pod
from apportion._model.queues import (
    AdmissionCheck,
    AdmitSettings,
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    Topology,
)
from apportion._model.work import Work

QueueSetting = (
    AdmissionCheck | AdmitSettings | ClusterQueue | Cohort | Flavor | LocalQueue | Topology
)
Value = QueueSetting | Cluster | Namespace | Node | Pod | Work
HUB = ""  # the cluster of objects that belong to no member


class Put(Struct, frozen=True):
    """A value appeared or changed."""

    value: Value
    cluster: str = HUB


class Remove(Struct, frozen=True):
    """A value was deleted, or work finished. Only its name or key is read."""

    value: Value
    cluster: str = HUB


class Release(Struct, frozen=True):
    """An evicted Workload has stopped, and let go of its quota and its room."""

    key: str
    cluster: str = HUB
    requeue: bool = True


Event = Put | Remove | Release
