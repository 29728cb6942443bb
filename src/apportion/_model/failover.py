"""Karmada's rules for tainting a cluster that fails, and for evicting work from it."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.clusters import Binding, Cluster, ClusterAffinity, Placement, PurgeMode
from apportion._model.durations import format_duration
from apportion._model.reasons import Reason
from apportion._model.selectors import Taint

# For each status of a cluster's Ready condition, the taint that Karmada always gives it.
READY_TAINTS = {
    "False": Taint("cluster.karmada.io/not-ready"),
    "Unknown": Taint("cluster.karmada.io/unreachable"),
}
# The kinds that Karmada calls healthy only once all their pods are available.
_JUDGED_BY_PODS = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet")),
    *(("apps.kruise.io", k) for k in ("CloneSet", "StatefulSet", "UnitedDeployment", "DaemonSet")),
    ("", "Pod"),
}


class TaintUntolerated(Reason, frozen=True, tag="taint-untolerated"):
    HEADING = "evicted by a cluster's taint"
    cluster: str
    taint: Taint
    toleration_seconds: int | None = None

    def __str__(self) -> str:
        why = f"it does not tolerate the taint {self.taint}"
        if self.toleration_seconds is not None:
            seconds = format_duration(max(self.toleration_seconds, 0))
            why = f"it tolerates the taint {self.taint} for only {seconds}"
        return f"evicted from {self.cluster}: {why}"


class ApplicationFailure(Reason, frozen=True, tag="application-failure"):
    HEADING = "evicted from a cluster where it is unhealthy"
    cluster: str
    toleration_seconds: int
    waited_for: str

    def __str__(self) -> str:
        seconds = format_duration(self.toleration_seconds)
        return f"evicted from {self.cluster} once unhealthy for {seconds}: {self.waited_for}"


class ClusterDown(Reason, frozen=True, tag="cluster-down"):
    HEADING = "its cluster is down"
    MESSAGE = "its cluster {cluster} is down, and Karmada has not evicted it from there"
    cluster: str


class ConditionMatch(Struct, frozen=True):
    type: str
    is_in: bool
    statuses: tuple[str, ...]

    def matches(self, conditions: Mapping[str, str]) -> bool:
        status = conditions.get(self.type)
        return status is not None and (status in self.statuses) == self.is_in


class TaintPolicy(Struct, frozen=True):
    """A ClusterTaintPolicy."""

    clusters: ClusterAffinity
    add_on: tuple[ConditionMatch, ...]
    remove_on: tuple[ConditionMatch, ...]
    taints: tuple[Taint, ...]


class Member(Struct, frozen=True):
    """A cluster, with what decides when it is tainted and when work leaves it."""

    cluster: Cluster
    conditions: Mapping[str, str]  # the status of each type
    added: Mapping[Taint, float]  # `timeAdded`, which a taint that has yet to be applied lacks
    is_pulled: bool = False  # an agent reports its status, so a failure shows as silence

    def eviction(self, placement: Placement, now: float) -> tuple[float, TaintUntolerated] | None:
        """When work must leave it, and why. A taint without a time counts as added `now`."""
        taints = [each for each in self.cluster.taints if each.effect == "NoExecute"]
        found: list[tuple[float, TaintUntolerated]] = []
        for taint in taints:
            matching = (at for at, t in enumerate(placement.tolerations) if t.tolerates(taint))
            if (index := next(matching, None)) is None:
                found.append((-inf, TaintUntolerated(self.cluster.name, taint)))
            elif placement.toleration_seconds:
                # The first toleration that matches a taint then limits every taint that it matches.
                seconds = placement.toleration_seconds[index]
                for each in filter(placement.tolerations[index].tolerates, taints):
                    if seconds is not None:
                        cause = TaintUntolerated(self.cluster.name, each, seconds)
                        found.append((self.added.get(each, now) + seconds, cause))
        return min(found, key=lambda each: each[0], default=None)

    def under(self, policies: tuple[TaintPolicy, ...]) -> "Member":
        """With the taints that its conditions call for. The last policy has the last word."""
        taints = {(each.key, each.effect): each for each in self.cluster.taints}
        for policy in (each for each in policies if each.clusters.matches(self.cluster)):
            adds, removes = map(self._meets, (policy.add_on, policy.remove_on))
            for taint in policy.taints:
                if removes:
                    taints.pop((taint.key, taint.effect), None)
                elif adds:
                    taints.setdefault((taint.key, taint.effect), taint)
        return self.with_taints(tuple(taints.values()))

    def with_ready(self, status: str) -> "Member":
        taints = [each for each in self.cluster.taints if each not in READY_TAINTS.values()]
        taints += [READY_TAINTS[status]] if status in READY_TAINTS else []
        changed = replace(self, conditions={**self.conditions, "Ready": status})
        return changed.with_taints(tuple(taints))

    def with_taints(self, taints: tuple[Taint, ...]) -> "Member":
        added = {taint: time for taint, time in self.added.items() if taint in taints}
        return replace(self, cluster=replace(self.cluster, taints=taints), added=added)

    def _meets(self, wanted: tuple[ConditionMatch, ...]) -> bool:
        return bool(wanted) and all(each.matches(self.conditions) for each in wanted)


class FailoverSettings(Struct, frozen=True):
    """The members, and how karmada-controller-manager runs. The defaults are those of its flags."""

    members: Mapping[str, Member]
    policies: tuple[TaintPolicy, ...] = ()  # oldest first
    evicts: bool = False  # whether NoExecute taints evict
    models_outages: bool = False  # whether the input shows what follows a member's failure
    purge: PurgeMode = "Gracefully"
    graceful_timeout: float = 600
    eviction_rate: float = 0.5
    failure_threshold: float = 30
    success_threshold: float = 30
    monitor_grace_period: float = 40

    def probed(self, member: Member, *, is_reachable: bool) -> tuple[float, Member]:
        """How long Karmada takes to see a member fail or return, and the member as it then is."""
        if is_reachable:
            status, delay = "True", self.success_threshold
        elif member.is_pulled:
            status, delay = "Unknown", self.monitor_grace_period
        else:
            status, delay = "False", self.failure_threshold
        return delay, member.with_ready(status).under(self.policies)

    def leaves_after(self, binding: Binding, member: str) -> float | None:
        """The seconds from a member's failure until a binding is evicted from it. None if never."""
        if not self.evicts or member not in self.members:
            return None
        delay, failed = self.probed(self.members[member], is_reachable=False)
        found = replace(failed, added={}).eviction(binding.placement, delay)
        return None if found is None else max(found[0], delay)


def is_judged_by_pods(binding: Binding) -> bool:
    """Whether Karmada calls it unhealthy while a pod waits. A Job is healthy once it is applied."""
    return (binding.api_version.rpartition("/")[0], binding.kind) in _JUDGED_BY_PODS
