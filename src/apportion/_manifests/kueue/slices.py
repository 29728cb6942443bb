"""An elastic job's workload slices: it is scaled down in place, and up by a slice that queues."""

from collections.abc import Container, Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job, sized
from apportion._manifests.kueue import names
from apportion._manifests.kueue.construct import construct_workloads
from apportion._manifests.kueue.queueing import Queueing
from apportion._manifests.kueue.workloads import ELASTIC_GATE, REPLACEMENT_FOR
from apportion._manifests.objects import Object
from apportion._model.outcome import scoped
from apportion._model.quantities import Amounts
from apportion._model.workloads import PodSetAssignment, Workload


def is_elastic(job: Job, env: Environment) -> bool:
    is_on = job.integration.unit == "job" and ELASTIC_GATE in env.configuration.gates
    return is_on and names.is_elastic(job.obj)


def scaled_slices(
    job: Job, slices: Sequence[Workload], queueing: Queueing, env: Environment, key: str
) -> tuple[Workload, ...]:
    """Its slices once Kueue has seen the job's size. The first takes the job's key."""
    *earlier, latest = current_slices(slices)
    if needs_new_slice(job, latest):
        name = slice_name(job, taken=[each.name for each in slices])
        own_key = scoped(job.obj.cluster, f"{job.obj.namespace}/{name}")
        (new,) = construct_workloads(job, queueing, env, own_key)
        earlier, latest = [latest], replace(new, name=name, created=env.now)
    if not earlier:
        return (replace(resized(latest, job), key=key, replaces=""),)
    running = _with_counts(earlier[0], {each.name: each.count for each in earlier[0].pod_sets})
    return replace(running, key=key, replaces=""), replace(resized(latest, job), replaces=key)


def slice_name(job: Job, taken: Container[str]) -> str:
    """Kueue names a slice after its job's generation."""
    generations = count(job.obj.meta.generation)
    return next(
        n for each in generations if (n := names.workload_name(job.obj, extra=each)) not in taken
    )


def current_slices(slices: Sequence[Workload]) -> list[Workload]:
    """Those that Kueue does not finish: the latest with quota, and any that is to replace it."""
    ordered = sorted(slices, key=lambda each: (each.created, each.uid, each.name))
    live = [each for each in ordered if not each.evicting]
    replaced = {each.replaces for each in live if each.admission}
    running = [each for each in live if each.admission and each.key not in replaced][-1:]
    if not running:
        return (live or ordered)[-1:]
    waiting = [each for each in live if each.replaces == running[0].key and not each.admission]
    return running + waiting[:1]


def needs_new_slice(job: Job, latest: Workload) -> bool:
    """Whether the job has outgrown a slice that has quota. One without is simply resized."""
    had = {each.name: each.count for each in latest.pod_sets}
    has_grown = any(each.count > had.get(each.name, each.count) for each in job.charged_pod_sets)
    return has_grown and latest.admission is not None and not latest.evicting


def pod_sets_for(job: Job, workload: Object) -> list[Raw] | None:
    """A slice's pod sets with the job's counts. None if the job has other pod sets."""
    wanted, given = {s.name: s.count for s in job.charged_pod_sets}, workload.raw["spec"]["podSets"]
    if wanted.keys() != {each["name"] for each in given}:
        return None
    return [each | {"count": wanted[each["name"]]} for each in given]


def next_slice(job: Job, manifest: Object, earlier: Object, taken: Container[str]) -> Object:
    """The job's `manifest`, made to replace a slice, whose templates predate the job's start."""
    named = manifest.with_part("metadata", name=slice_name(job, taken))
    return replacing(named, earlier).with_part("spec", podSets=pod_sets_for(job, earlier))


def replacing(manifest: Object, earlier: Object) -> Object:
    """A new slice, with its links to the one before it and to the first."""
    first = earlier.meta.annotations.get(names.FIRST_SLICE, earlier.name)
    links = {names.FIRST_SLICE: first, REPLACEMENT_FOR: earlier.path}
    return manifest.with_part("metadata", annotations={**manifest.meta.annotations, **links})


def with_planned_counts(obj: Object, workload: Workload) -> Object:
    """A slice that a plan has resized in place."""
    pairs = zip(obj.raw["spec"]["podSets"], workload.pod_sets, strict=True)
    return obj.with_part("spec", podSets=[raw | {"count": each.count} for raw, each in pairs])


def resized(latest: Workload, job: Job) -> Workload:
    """The slice with the job's counts."""
    return _with_counts(latest, {each.name: each.count for each in job.charged_pod_sets})


def _with_counts(latest: Workload, wanted: Mapping[str, int]) -> Workload:
    """It keeps no more quota than those need."""
    pod_sets = tuple(sized(each, wanted.get(each.name, each.count)) for each in latest.pod_sets)
    if (admission := latest.admission) is not None:
        given = (_at_most(each, wanted.get(each.pod_set)) for each in admission.assignments)
        admission = replace(admission, assignments=tuple(given))
    return replace(latest, pod_sets=pod_sets, admission=admission)


def _at_most(assignment: PodSetAssignment, pods: int | None) -> PodSetAssignment:
    if pods is None or pods >= assignment.count:
        return assignment
    usage = Amounts({name: n // assignment.count * pods for name, n in assignment.usage.items()})
    return replace(assignment, count=pods, usage=usage)
