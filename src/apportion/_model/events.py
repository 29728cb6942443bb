"""The engine's events. They are its only inputs, apart from the time."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from apportion._model.clusters import Binding, Cluster, FederatedQuota, ScheduleResult
from apportion._model.failover import FailoverSettings
from apportion._model.kube_scheduler import SchedulerSettings
from apportion._model.multikueue import MultiKueueSettings
from apportion._model.nodes import Node
from apportion._model.pods import Namespace, Pod, PodRequirements
from apportion._model.queues import QueueSetting
from apportion._model.resource_quotas import ResourceQuota
from apportion._model.work import Work

Value = QueueSetting | Cluster | SchedulerSettings | Namespace | Node | Pod | ResourceQuota | Work
# These are put only offline, once, and before any work.
Settings = FailoverSettings | FederatedQuota | MultiKueueSettings
HUB = ""  # the cluster of objects that belong to no member


class Put(Struct, frozen=True):
    """A value appeared or changed. What the status of a piece of work says is adopted."""

    value: Value | Settings
    cluster: str = HUB
    admitted_only: bool = False  # of new work, add only the Workloads that have quota reserved


class Remove(Struct, frozen=True):
    """A value was deleted, or work finished. Only its name or key is read."""

    value: Value
    cluster: str = HUB
    in_summaries: bool = False  # the members' summaries count this work, and will not be updated


class Release(Struct, frozen=True):
    """A Workload has stopped. It gives up its quota and its nodes, and queues again."""

    key: str
    cluster: str = HUB
    quota_only: bool = False  # its Pods and its placement will go by their own events


class NodesFailed(Struct, frozen=True):
    """A Workload has lost nodes of its topology assignment. Live, its status says so instead."""

    key: str
    nodes: tuple[str, ...]
    cluster: str = HUB


class Assume(Struct, frozen=True):
    """An earlier leader made this placement, which the members' summaries may not show yet."""

    binding: Binding
    result: ScheduleResult
    at: float


class Forget(Struct, frozen=True):
    """Take back a binding's assumed placement, or a scheduling unit's node reservations."""

    what: Literal["placement", "nodes"]
    key: str
    cluster: str = HUB


class SetReachable(Struct, frozen=True):
    """A member has failed or returned. It stays a member, and its controllers take it from here."""

    cluster: str
    is_reachable: bool


class ExpectPods(Struct, frozen=True):
    """How many pods with each set of requirements `least-fragment` should expect."""

    counts: Mapping[PodRequirements, int]


Event = Put | Remove | Release | NodesFailed | Assume | Forget | SetReachable | ExpectPods
