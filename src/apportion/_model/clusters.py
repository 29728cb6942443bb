"""Karmada's clusters, placements and bindings."""

from typing import Literal

from msgspec import Struct

from apportion._model.frozen import EMPTY, FrozenMap, Labels
from apportion._model.pods import PodRequirements
from apportion._model.quantities import Amounts, scaled, total
from apportion._model.reasons import Reason
from apportion._model.selectors import Requirement, Selector, Taint, Toleration


class Grade(Struct, frozen=True):
    """One grade of a cluster's resource models, and how many nodes are in it."""

    lower_bounds: Amounts
    nodes: int


class Cluster(Struct, frozen=True):
    name: str
    labels: Labels = EMPTY
    provider: str = ""
    region: str = ""
    zones: tuple[str, ...] = ()
    taints: tuple[Taint, ...] = ()
    deleting: bool = False
    apis: frozenset[tuple[str, str]] = frozenset()  # (apiVersion, kind)
    allocatable: Amounts | None = None  # None without a resource summary
    used: Amounts = EMPTY  # allocated and allocating
    grades: tuple[Grade, ...] = ()
    binary_units: frozenset[str] = frozenset()  # the resources that `allocatable` has in Ki, Mi...

    def has_fields(self, selector: Selector) -> bool:
        return all(map(self._has_field, selector.requirements))

    def _has_field(self, requirement: Requirement) -> bool:
        if requirement.key != "zone":
            value = {"provider": self.provider, "region": self.region}.get(requirement.key)
            return requirement.accepts(value or None)
        zones = map(requirement.accepts, self.zones or (None,))
        return all(zones) if requirement.operator == "NotIn" else any(zones)


class ClusterAffinity(Struct, frozen=True, cache_hash=True):
    name: str = ""
    labels: Selector = Selector()
    fields: Selector = Selector()
    names: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    overflow: tuple["ClusterAffinity", ...] = ()

    def matches(self, cluster: Cluster) -> bool:
        is_named = (
            cluster.name in (self.names or (cluster.name,)) and cluster.name not in self.exclude
        )
        return is_named and self.labels.matches(cluster.labels) and cluster.has_fields(self.fields)


class SpreadConstraint(Struct, frozen=True):
    field: str = "cluster"  # "" if it spreads by a label
    min_groups: int = 1
    max_groups: int = 0


class Placement(Struct, frozen=True, cache_hash=True):
    affinities: tuple[ClusterAffinity, ...] = ()  # tried in order; `clusterAffinity` has no name
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    division: Literal["duplicated", "static", "dynamic", "aggregated"] = "duplicated"
    weights: tuple[tuple[ClusterAffinity, int], ...] = ()
    toleration_seconds: tuple[int | None, ...] = ()  # of each toleration, if any has a limit


PurgeMode = Literal["Gracefully", "Directly", "Never"]


class ApplicationFailover(Struct, frozen=True):
    toleration_seconds: int
    purge: PurgeMode
    grace_period: int


class FailoverBehavior(Struct, frozen=True):
    """A policy's `failover`."""

    cluster_purge: PurgeMode | None = None
    application: ApplicationFailover | None = None


class EvictionTask(Struct, frozen=True):
    """One of a binding's `gracefulEvictionTasks`. While it lasts, the cluster is ruled out."""

    cluster: str
    since: float = 0
    purge: PurgeMode = "Gracefully"
    cause: Reason | None = None  # None if the input has the task already
    grace_period: int | None = None


# How Karmada cuts a member's copy down to its share: in its replicas, in the workers that follow
# its first pod set, or not at all.
Revision = Literal["replicas", "workers", "none"]


class Component(Struct, frozen=True):
    """One pod template of work that has several."""

    name: str
    replicas: int
    requirements: PodRequirements
    as_counted: Amounts  # its requests, in thousandths unless they are written in binary units


class Binding(Struct, frozen=True):
    """A ResourceBinding: what is to be placed, under which rules, and where it is now."""

    key: str  # as in the plan document
    api_version: str  # of the resource
    kind: str
    placement: Placement
    replicas: int = 0
    requirements: PodRequirements | None = None
    uid: str = ""  # of the resource
    previous: FrozenMap[int] = EMPTY  # spec.clusters, in its order
    eviction_tasks: tuple[EvictionTask, ...] = ()
    observed_affinity: str = ""
    fresh: bool = False
    # Why it is not scheduled again, and so stays on `previous`.
    skip_reason: Literal["settled", "suspended", "other-scheduler"] | None = None
    revision: Revision = "replicas"
    priority: int = 0  # its `schedulePriority`
    assumed: FrozenMap[int] = EMPTY  # those of `previous` that only an earlier plan has placed
    refusal: Reason | None = None  # why Karmada would not create it
    failover: FailoverBehavior | None = None
    components: tuple[Component, ...] = ()
    is_one_set: bool = False  # its components go to one cluster, which is chosen by their size

    def usage(self, clusters: FrozenMap[int]) -> Amounts:
        """What it counts against a FederatedResourceQuota while it is in these clusters."""
        if self.components:
            parts = (scaled(each.requirements.requests, each.replicas) for each in self.components)
            return scaled(total(parts), len(clusters))
        requests = self.requirements.requests if self.requirements else EMPTY
        return scaled(requests, sum(clusters.values()))

    @property
    def evicted_from(self) -> list[str]:
        return [task.cluster for task in self.eviction_tasks]

    @property
    def in_summaries(self) -> FrozenMap[int]:
        """Its replicas that the clusters' summaries count."""
        if not (assumed := self.assumed):
            return self.previous
        left = {name: count - assumed.get(name, 0) for name, count in self.previous.items()}
        return FrozenMap({name: n for name, n in left.items() if n > 0 or name not in assumed})

    @property
    def stays(self) -> bool:
        """Whether it has clusters that no estimate of their room will take from it."""
        return bool(self.previous and (self.skip_reason or self.placement.division == "duplicated"))


class ScheduleResult(Struct, frozen=True):
    """Where a binding's replicas go."""

    clusters: FrozenMap[int]  # sorted by name
    affinity: str = ""


class FederatedQuota(Struct, frozen=True):
    """The `overall` limit of a FederatedResourceQuota."""

    namespace: str
    name: str
    overall: Amounts
    used: Amounts
    used_by: FrozenMap[Amounts]  # the part of that which is each binding's, by its key
