"""An elastic job's workload slices: it is scaled down in place, and up by a slice that queues."""

from collections.abc import Sequence

from msgspec.structs import replace

from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job, sized
from apportion._manifests.kueue import names
from apportion._manifests.kueue.workloads import ELASTIC_GATE
from apportion._model.quantities import Amounts
from apportion._model.workloads import PodSetAssignment, Workload


def is_elastic(job: Job, env: Environment) -> bool:
    is_on = job.integration.unit == "job" and ELASTIC_GATE in env.configuration.gates
    return is_on and names.is_elastic(job.obj)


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


def resized(latest: Workload, job: Job) -> Workload:
    """The slice with the job's counts, and with no more quota than those need."""
    wanted = {each.name: each.count for each in job.charged_pod_sets}
    if all(wanted.get(each.name, each.count) == each.count for each in latest.pod_sets):
        return latest
    pod_sets = tuple(sized(each, wanted.get(each.name, each.count)) for each in latest.pod_sets)
    if (admission := latest.admission) is not None:
        given = (_at_most(each, wanted.get(each.pod_set)) for each in admission.assignments)
        admission = replace(admission, assignments=tuple(given))
    return replace(latest, pod_sets=pod_sets, admission=admission)


def _at_most(assignment: PodSetAssignment, count: int | None) -> PodSetAssignment:
    if count is None or count >= assignment.count:
        return assignment
    usage = Amounts({name: n // assignment.count * count for name, n in assignment.usage.items()})
    return replace(assignment, count=count, usage=usage)
