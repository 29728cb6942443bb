"""Queues that admit nothing, and borrowing or preemption settings that can have no effect."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from apportion._admit.cache.cluster_queue import ClusterQueueState, CohortTree
from apportion._audit.findings import Finding, Rule
from apportion._audit.references import not_in_input
from apportion._audit.setup import FlavorResource, FleetSetup, QueueSetup, quotas_in, some
from apportion._files.schema import likely
from apportion._manifests import kinds

_Borrowers = dict[FlavorResource, list[str]]  # the queues of one tree that can borrow each
_NO_WORK = "none of its work is admitted"


def find(fleet: FleetSetup) -> Iterator[Finding]:
    for setup in fleet.queues.values():
        yield from _inactive(setup)
        yield from _namespaces(setup)
        yield from _unused(setup)
        if fleet.is_whole and (cluster := fleet.fleet.join.clusters.get(setup.name)):
            is_configured = bool(cluster.env.configured_by)
            yield from _without_effect(setup, is_configured=is_configured)
            yield from _unused_cohort_quota(setup)


def borrowable(queue: ClusterQueueState) -> list[FlavorResource]:
    """What a queue can get more of than its nominal quota."""
    return [fr for fr, q in queue.node.declared if q.potential_available > q.subtree_quota]


def _inactive(setup: QueueSetup) -> Iterator[Finding]:
    hierarchy, inactive = setup.hierarchy, partial(Finding, "queue-inactive")
    stoppable = [
        *((kinds.CLUSTER_QUEUE, name, q.stop_policy) for name, q in hierarchy.queue_specs.items()),
        *((kinds.LOCAL_QUEUE, name, q.stop_policy) for name, q in setup.local_queues.items()),
    ]
    for kind, name, policy in stoppable:
        if policy != "None":
            effect = _NO_WORK + (", and what runs is evicted" if policy == "HoldAndDrain" else "")
            message, fix = f"is stopped ({policy})", "remove spec.stopPolicy"
            yield inactive("warning", setup.subject(kind, name), message, effect, fix, policy)
    for queue in hierarchy.queue_specs.values():
        subject = setup.subject(kinds.CLUSTER_QUEUE, queue.name)
        for rule in queue.checks:
            if (check := hierarchy.checks.get(rule.name)) and not check.active:
                message = f"needs the AdmissionCheck {rule.name}, which is not active"
                fix = "repair the check's controller or parameters, or remove the check"
                yield inactive("error", subject, message, _NO_WORK, fix, rule.name)
        if invalid := hierarchy.invalid_cohorts.get(queue.cohort):
            message = f"is under the Cohort {invalid.cohort}, and {invalid.message}"
            fix = "correct the cohorts' spec.parentName"
            yield inactive("error", subject, message, _NO_WORK, fix, invalid.condition)


def _namespaces(setup: QueueSetup) -> Iterator[Finding]:
    queues, unchecked = setup.hierarchy.queue_specs, []
    selects_none = set()
    for queue in queues.values():
        subject, selector = setup.subject(kinds.CLUSTER_QUEUE, queue.name), queue.namespace_selector
        if selector is None:
            message = "has no namespaceSelector, and so selects no namespace"
            fix = "set spec.namespaceSelector; {} selects every namespace"
        elif not selector.requirements:
            continue
        elif not setup.knows(kinds.NAMESPACE):
            unchecked.append(queue.name)
            continue
        elif any(setup.selects(queue, name) for name in _namespace_names(setup)):
            continue
        else:
            message = f"its namespaceSelector ({selector}) matches no Namespace"
            fix = "label a namespace, or correct the selector"
        selects_none.add(queue.name)
        yield Finding("queue-selects-no-namespace", "error", subject, message, _NO_WORK, fix)
    for path, local in setup.local_queues.items():
        spec = queues.get(local.cluster_queue)
        if spec and spec.name not in selects_none and setup.selects(spec, local.namespace) is False:
            yield Finding(
                "namespace-not-selected",
                "error",
                setup.subject(kinds.LOCAL_QUEUE, path),
                f"the namespaceSelector of ClusterQueue {spec.name} ({spec.namespace_selector})"
                f" does not match the namespace {local.namespace}",
                _NO_WORK,
                "label the namespace, or widen the selector",
            )
    if unchecked:
        effect = f"the namespaceSelector of {some(unchecked)} could not be checked"
        yield not_in_input(setup, kinds.NAMESPACE, effect)


def _namespace_names(setup: QueueSetup) -> Iterator[str]:
    yield from setup.namespaces
    yield from (local.namespace for local in setup.local_queues.values())


def _unused(setup: QueueSetup) -> Iterator[Finding]:
    used = {local.cluster_queue for local in setup.local_queues.values()}
    for name in setup.hierarchy.queue_specs.keys() - used if used else ():
        subject, effect = setup.subject(kinds.CLUSTER_QUEUE, name), "it can only lend its quota"
        message, fix = "no LocalQueue leads to it", "create a LocalQueue, or delete it"
        yield Finding("queue-unused", "note", subject, message, effect, fix)


def _without_effect(setup: QueueSetup, *, is_configured: bool) -> Iterator[Finding]:
    hierarchy = setup.hierarchy
    borrowers: dict[CohortTree, _Borrowers] = defaultdict(lambda: defaultdict(list))
    for queue in hierarchy.queues.values():
        for fr in borrowable(queue):
            borrowers[queue.tree][fr].append(queue.name)
    is_fair = hierarchy.settings.fair_sharing if is_configured else None
    for queue in hierarchy.queues.values():
        if len(queue.tree.active_queues) < len(queue.tree.queues):
            continue  # an inactive queue is the cause, and has a finding of its own
        subject, cohort = setup.subject(kinds.CLUSTER_QUEUE, queue.name), queue.spec.cohort
        is_alone = bool(cohort) and len(queue.tree.queues) == 1
        for rule, field, why, fix in (
            *_idle_borrowing(queue, borrowers[queue.tree]),
            *_idle_preemption(queue, borrowers[queue.tree], is_fair=is_fair),
        ):
            if is_alone:
                why += f", as it is the only queue in the cohort {cohort}"
                fix += likely(cohort, hierarchy.cohorts.keys() - {cohort})
            message, effect = f"sets {field}, but {why}", "the setting changes nothing"
            yield Finding(rule, "warning", subject, message, effect, fix, field.split()[0])


_Idle = Iterator[tuple[Rule, str, str, str]]  # a rule, the setting, why it is idle, and the fix


def _idle_borrowing(queue: ClusterQueueState, borrowers: _Borrowers) -> _Idle:
    """A limit is reported only if it is idle for every resource that has one."""
    quotas = quotas_in(queue.spec) if queue.spec.cohort else {}
    limited = {fr for fr, quota in quotas.items() if quota.borrowing_limit}
    if limited and limited.isdisjoint(borrowable(queue)):
        why = f"nothing in its cohort lends {_named(limited)}"
        fix = "have another queue or the Cohort lend it, or remove the limit"
        yield "borrowing-without-effect", "borrowingLimit", why, fix
    limited = {fr for fr, quota in quotas.items() if quota.lending_limit}
    if limited and not any(_others(queue, borrowers[fr]) for fr in limited):
        why = f"no other queue can borrow {_named(limited)}"
        fix = "let another queue of the cohort borrow it, or remove the limit"
        yield "borrowing-without-effect", "lendingLimit", why, fix


def _idle_preemption(
    queue: ClusterQueueState, borrowers: _Borrowers, *, is_fair: bool | None
) -> _Idle:
    spec, policy = queue.spec, queue.spec.preemption
    rule: Rule = "preemption-without-effect"
    if policy.reclaim != "Never":
        field = f"reclaimWithinCohort to {policy.reclaim}"
        if not spec.cohort:
            yield rule, field, "is in no cohort", "set spec.cohortName, or remove the setting"
        elif not any(_others(queue, borrowers[fr]) for fr in quotas_in(spec)):
            fix = "check its cohort and the others' limits, or remove the setting"
            yield rule, field, "no other queue can borrow any of its resources", fix
    if policy.while_borrowing != "Never":
        field = f"borrowWithinCohort to {policy.while_borrowing}"
        if is_fair:
            yield rule, field, "fair sharing is on, which does not read it", "remove the setting"
        elif not borrowable(queue):
            yield rule, field, "it can borrow nothing", "let it borrow, or remove the setting"
    elif policy.max_priority_while_borrowing is not None:
        fix = "set the policy to LowerPriority, or remove the threshold"
        yield rule, "maxPriorityThreshold", "the policy of borrowWithinCohort is Never", fix
    if spec.weight != 1 and is_fair is False:
        fix = "set fairSharing in Kueue's Configuration, or remove the weight"
        yield "borrowing-without-effect", "fairSharing.weight", "fair sharing is off", fix


def _others(queue: ClusterQueueState, names: list[str]) -> bool:
    return any(name != queue.name for name in names[:2])


def _unused_cohort_quota(setup: QueueSetup) -> Iterator[Finding]:
    hierarchy = setup.hierarchy
    listed = {fr for queue in hierarchy.queue_specs.values() for fr in quotas_in(queue)}
    for cohort in hierarchy.cohort_specs.values() if listed else ():
        given = {fr for fr, quota in quotas_in(cohort).items() if quota.nominal}
        if idle := {fr for fr in given - listed if fr[0] in hierarchy.flavors}:
            yield Finding(
                "borrowing-without-effect",
                "warning",
                setup.subject(kinds.COHORT, cohort.name),
                f"has quota for {_named(idle)}, which no ClusterQueue lists",
                "no queue can borrow it",
                "list it in the queues that may borrow it, with a nominalQuota of 0",
                "nominalQuota",
            )


def _named(pairs: set[FlavorResource]) -> str:
    return some(f"{resource} of flavor {flavor}" for flavor, resource in pairs)
