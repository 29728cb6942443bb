"""The findings among the objects that the controller watches."""

from collections.abc import Iterator
from itertools import chain

from apportion._controller.cache.records import WorkRecord
from apportion._controller.cache.sync import EngineSync
from apportion._controller.cache.waiting_pods import why_unbindable
from apportion._controller.preflight.findings import PreflightFinding
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.fields.checks import check_objects
from apportion._manifests.jobs.job import has_ended
from apportion._manifests.jobs.registry import INTEGRATIONS, driven_kinds
from apportion._manifests.kueue import names
from apportion._manifests.kueue.configuration import read_configuration
from apportion._manifests.kueue.queueing import DEFAULT
from apportion._manifests.kueue.webhooks.defaults import GUARDED, is_enabled, suspending_parent
from apportion._manifests.objects import KUEUE, Object

_KUEUES_CHECKS = (f"{KUEUE}/provisioning-request", f"{KUEUE}/multikueue")
_ONLY_LIVE = "blockAdmission"  # which a plan cannot follow, but the controller does


def in_settings(sync: EngineSync) -> Iterator[PreflightFinding]:
    for ref, problem in sync.invalid.problems.items():
        if obj := sync.store.get(ref):
            yield PreflightFinding("malformed", obj.subject, problem)
    if "admit" not in sync.watched.stages:
        return
    env = sync.config.env
    driven = {each.framework for each in driven_kinds(env.configuration).values()}
    for framework in (env.configuration.frameworks or set()) - driven:
        message = "Kueue's configuration enables it, but the controller cannot queue it"
        yield PreflightFinding("kind", framework, message)
    for obj in sync.store.of(kinds.ADMISSION_CHECK):
        if obj.at("spec.controllerName") in _KUEUES_CHECKS:
            message = "Kueue itself answers this check, so work would wait for it for ever"
            yield PreflightFinding("admission-check", obj.subject, message)
    queues = (o for o in sync.store.of(*kinds.QUEUE_SETTINGS) if not sync.invalid.problem(o.ref))
    warnings = [each for obj in queues for each in check_objects([obj])]
    if env.configured_by:
        read_configuration(env.configured_by, warnings)
    for each in warnings:
        if each.cause == "not-modelled" and not each.field.endswith(_ONLY_LIVE):
            yield PreflightFinding("not-modelled", each.subject, f"{each.field}: {each.message}")


def in_work(sync: EngineSync, work: WorkRecord) -> Iterator[PreflightFinding]:
    root = work.objects.root
    for group in chain.from_iterable(work.joined.work.pods.values()) if work.joined else ():
        if (why := why_unbindable(group.template)) and work.waiting.keys() & group.names:
            pod = work.waiting[min(work.waiting.keys() & group.names)].obj
            yield PreflightFinding(
                "not-driven", (root or pod).subject, f"a Pod is never bound: {why}"
            )
    if "admit" not in sync.watched.stages:
        return
    # A Workload whose owner has gone is about to go too.
    for record in () if work.unseen_owner else work.workloads:
        if record.workload and (why := sync.workloads.why_unmanaged(record, record.workload)):
            yield PreflightFinding(
                "not-driven", record.obj.subject, f"never admitted or evicted: {why}"
            )
    if not work.workloads:
        yield from _without_workload(work, sync.config.env)


def _without_workload(work: WorkRecord, env: Environment) -> Iterator[PreflightFinding]:
    root = work.objects.root
    if root and root.group_kind in GUARDED and not has_ended(root):
        if names.QUEUE in root.meta.labels:
            if why := _why_ignored(root, env):
                yield PreflightFinding(
                    "outside-quota", root.subject, f"its queue is ignored: {why}"
                )
                return
            kind = INTEGRATIONS[root.group_kind]
            if kind.is_live:
                for each in kind.unknowns(root, env):
                    yield PreflightFinding("not-driven", root.subject, each.message)
                return
        elif _has_missed_default_queue(root, env):
            message = "it was created without the webhook, so it did not get the default queue"
            yield PreflightFinding("outside-quota", root.subject, message)
            return
    for pod in (each.obj for each in work.objects.pods.values() if not each.leaving):
        is_queued = names.QUEUE in pod.meta.labels or suspending_parent(pod)
        if is_queued and names.ROLE_HASH not in pod.meta.annotations:
            why = _why_ignored(pod, env) or "it was created without the webhook; delete it"
            yield PreflightFinding("outside-quota", pod.subject, f"it is not gated: {why}")


def _why_ignored(obj: Object, env: Environment) -> str:
    if not env.manages(obj.namespace):
        return "Kueue's managedJobsNamespaceSelector leaves out its namespace"
    if is_enabled(obj.group_kind, env.configuration) or suspending_parent(obj):
        return ""
    return f"Kueue's configuration does not enable {INTEGRATIONS[obj.group_kind].framework}"


def _has_missed_default_queue(root: Object, env: Environment) -> bool:
    queue = env.cluster_objects.get((*kinds.LOCAL_QUEUE, root.namespace, DEFAULT))
    if queue is None or root.meta.owner_references or _why_ignored(root, env):
        return False
    return root.meta.creation_timestamp > queue.meta.creation_timestamp
