"""The clusters that propagated work can be placed on, before and after."""

from collections.abc import Iterator
from math import inf

from apportion._audit.policies import PolicyScope, scopes_of
from apportion._audit.setup import FleetSetup, policy_subject, some
from apportion._manifests.karmada.bindings import OUR_SCHEDULERS
from apportion._manifests.karmada.policies import Policy
from apportion._model.clusters import Cluster, ClusterAffinity, Placement
from apportion._model.events import HUB
from apportion._model.quantities import Amounts, readable_amount
from apportion._model.text import counted
from apportion._review.changes import AccessChange


def changes(old: FleetSetup, new: FleetSetup) -> Iterator[AccessChange]:
    """Each resource selector of either side is followed to the policy that wins it on both."""
    sides = old.fleet.policies, new.fleet.policies
    for scope in {scope for side in sides for policy in side for scope in scopes_of(policy)}:
        example = scope.example()
        before, after = (side.policy_for(example) for side in sides)
        if before and after:
            for message, harm in _between(old, new, scope, before, after):
                yield AccessChange(policy_subject(after), "clusters", f"{scope} {message}", harm)
        elif before:
            message = f"{scope} is no longer propagated"
            yield AccessChange(policy_subject(before), "clusters", message, True)
        elif after:
            yield AccessChange(policy_subject(after), "clusters", f"{scope} is now propagated")
    yield from _of_summaries(old, new)


def _between(
    old: FleetSetup, new: FleetSetup, scope: PolicyScope, before: Policy, after: Policy
) -> Iterator[tuple[str, bool]]:
    if before.id != after.id:
        yield f"now follows it, and not {policy_subject(before)}", False
    was = _clusters(old, before, scope) if old.clusters else set[str]()
    usable = [cluster for cluster in old.clusters if cluster.name in was]
    yield from _of_spread(before.placement.value, after.placement.value, usable)
    yield from _of_dispatching(before, after)
    if old.clusters:
        now = _clusters(new, after, scope)
        if was - now:
            yield f"can no longer go to {some(was - now)}", True
        if now - was:
            yield f"can now go to {some(now - was)}", False
    elif not _is_as_wide(after.placement.value, before.placement.value):
        yield "may have fewer clusters; the input has no Cluster to tell by", True


def _of_dispatching(old: Policy, new: Policy) -> Iterator[tuple[str, bool]]:
    if old.spec.scheduler_name in OUR_SCHEDULERS and new.spec.scheduler_name not in OUR_SCHEDULERS:
        yield f"now waits for the scheduler {new.spec.scheduler_name}", True
    was, now = old.spec.suspension, new.spec.suspension
    if not was.dispatching:
        named = [set(each.dispatching_on_clusters.cluster_names) for each in (was, now)]
        if now.dispatching or named[1] - named[0]:
            clusters = "any cluster" if now.dispatching else some(named[1] - named[0])
            yield f"is no longer dispatched to {clusters}", True


def _of_spread(old: Placement, new: Placement, usable: list[Cluster]) -> Iterator[tuple[str, bool]]:
    """`usable` has the clusters that the old placement allows, as far as they are known."""
    groups = {"cluster": len(usable), "region": len({each.region for each in usable})}
    for field, count in groups.items():
        was, now = (min(_max_groups(each, field), count or inf) for each in (old, new))
        if now < was:
            yield f"can now go to at most {counted(int(now), field)}", True


def _max_groups(placement: Placement, field: str) -> float:
    """Karmada ignores spread constraints under static weights."""
    spread = () if placement.division == "static" else placement.spread
    return min((each.max_groups for each in spread if each.field == field), default=inf)


def _clusters(fleet: FleetSetup, policy: Policy, scope: PolicyScope) -> set[str]:
    filters = fleet.cluster_filters
    groups = fleet.cluster_failures(policy, scope.api_version, scope.kind)
    names = {name for failed in groups for name in filters.names if name not in failed}
    weighted = {
        name
        for affinity, weight in policy.placement.value.weights
        for name, matches in zip(filters.names, filters.matching(affinity), strict=True)
        if matches and weight
    }
    return names & weighted or names  # if no cluster has a weight, all get the same


def _is_as_wide(new: Placement, old: Placement) -> bool:
    """Whether it allows every cluster that the old one does, whatever clusters there are."""

    def tiers(placement: Placement) -> list[ClusterAffinity]:
        groups = placement.affinities or (ClusterAffinity(),)
        return [tier for group in groups for tier in (group, *group.overflow)]

    def weighted(placement: Placement) -> list[ClusterAffinity]:
        return [each for each, weight in placement.weights if weight] or [ClusterAffinity()]

    return set(old.tolerations) <= set(new.tolerations) and all(
        any(_includes(wider, each, name) for wider in affinities(new))
        for affinities in (tiers, weighted)
        for each in affinities(old)
        for name in set(each.names) - set(each.exclude) or [None]
    )


def _includes(new: ClusterAffinity, old: ClusterAffinity, name: str | None) -> bool:
    """For the old one's cluster of that name or, with None, for all of its clusters."""
    if name is None:
        by_name = not new.names and set(new.exclude) <= set(old.exclude)
    else:
        by_name = name in (new.names or (name,)) and name not in new.exclude
    return by_name and new.labels.includes(old.labels) and new.fields.includes(old.fields)


def _of_summaries(old: FleetSetup, new: FleetSetup) -> Iterator[AccessChange]:
    after = {cluster.name: cluster.allocatable for cluster in new.clusters}
    for cluster in old.queues[HUB].summarised:
        was, now = cluster.allocatable or Amounts(), after.get(cluster.name)
        if now is not None and (less := [r for r, n in was.items() if now.get(r, 0) < n]):
            amounts = (f"{readable_amount(r, was[r] - now.get(r, 0))} {r}" for r in less)
            yield AccessChange(
                f"Cluster {cluster.name}", "hardware", f"loses {some(amounts)}", True
            )
