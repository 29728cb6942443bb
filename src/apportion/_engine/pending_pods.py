"""Which pods a piece of work needs nodes for, given what admission and placement decided."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from apportion._engine.state import Part, Task
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.frozen import Labels
from apportion._model.packing import PendingPods
from apportion._model.pods import PodRequirements
from apportion._model.quantities import Amounts
from apportion._model.queues import Flavor
from apportion._model.workloads import Assignment, PodSet


def wanted(pod_sets: Iterable[PodSet]) -> tuple[PendingPods, ...]:
    return tuple(PendingPods(s.name, max(s.count - s.reclaimable, 0), s.template) for s in pod_sets)


def of_part(part: Part) -> tuple[PendingPods, ...]:
    """All of a part's pods, running or not, held to the flavors and domains it was given."""
    if part.workload is None:
        return part.share
    return as_granted(part, part.granted or ())


def as_granted(part: Part, assignments: Iterable[Assignment]) -> tuple[PendingPods, ...]:
    """A Workload's pods, were it given these flavors and domains."""
    assert part.workload is not None
    granted = {assignment.pod_set: assignment for assignment in assignments}
    return tuple(
        _assigned(demand, granted[demand.pod_set], part) if demand.pod_set in granted else demand
        for demand in wanted(part.workload.pod_sets)
    )


def missing(demands: Iterable[PendingPods], running: Mapping[str, int]) -> tuple[PendingPods, ...]:
    return tuple(
        replace(demand, count=demand.count - present) if present else demand
        for demand in demands
        if (present := running.get(demand.pod_set, 0)) < demand.count
    )


def of_task(task: Task) -> tuple[PendingPods, ...]:
    """The pods of propagated work that the hub lets start."""
    if not task.parts:
        return wanted(task.work.pod_sets)
    merged: dict[str, PendingPods] = {}
    for part in task.parts:
        for demand in of_part(part) if part.may_start else ():
            earlier = merged[demand.pod_set].count if demand.pod_set in merged else 0
            merged[demand.pod_set] = PendingPods(
                demand.pod_set, earlier + demand.count, demand.template
            )
    return tuple(merged.values())


def sized_binding(task: Task, binding: Binding, demands: Sequence[PendingPods]) -> Binding:
    """The binding as it is once admission has cut the job's size and added its flavor."""
    if not task.parts or binding.skip_reason or not binding.replicas:
        return binding
    if any(not part.may_start or _was_cut(part) for part in task.parts):
        binding = replace(binding, replicas=min(binding.replicas, sum(d.count for d in demands)))
    if binding.requirements and demands:
        claim = max(demands, key=lambda each: each.count).template.requirements.claim
        if claim != binding.requirements.claim:
            binding = replace(binding, requirements=replace(binding.requirements, claim=claim))
    return binding


def condensed(binding: Binding, demands: Sequence[PendingPods]) -> Binding | None:
    """Pods that a binding does not count, as equal replicas that add up to their requests.

    These are as many as the pods with devices, which cannot be shared out.
    """
    if binding.replicas or not demands:
        return None
    most: dict[str, int] = {}
    for each in demands:
        for name, amount in each.template.requirements.requests.items() if each.count else ():
            most[name] = max(most.get(name, 0), amount)
    totals = {
        name: sum(each.count * each.template.requirements.requests.get(name, 0) for each in demands)
        for name in most
    }
    devices = [name for name in most if "/" in name]
    replicas = max((-(-totals[name] // most[name]) for name in devices or most), default=0)
    if not replicas:
        return None
    requests = Amounts({name: -(-total // replicas) for name, total in totals.items() if total})
    return replace(binding, replicas=replicas, requirements=PodRequirements(requests))


def shares(
    demands: Sequence[PendingPods], binding: Binding, division: ScheduleResult
) -> Iterator[tuple[str, tuple[PendingPods, ...]]]:
    """Each cluster's pods. Where replicas are divided, the pod sets are dealt out in order."""
    dealt = 0
    for cluster, replicas in division.clusters.items():
        if not binding.replicas or replicas == binding.replicas or binding.revision == "none":
            yield cluster, tuple(demands)
        elif len(demands) == 1:
            yield cluster, (replace(demands[0], count=min(replicas, demands[0].count)),)
        elif binding.revision == "workers" and demands and binding.replicas > 1:
            yield cluster, (demands[0], *_scaled(demands[1:], replicas - 1, binding.replicas - 1))
        else:
            yield cluster, tuple(_slice(demands, dealt, dealt + replicas))
            dealt += replicas


def first(demands: Sequence[PendingPods], replicas: int) -> tuple[PendingPods, ...]:
    return tuple(_slice(demands, 0, replicas))


def beyond(demands: Sequence[PendingPods], replicas: int) -> tuple[PendingPods, ...]:
    """The pods after the first `replicas`."""
    return tuple(_slice(demands, replicas, sum(demand.count for demand in demands)))


def _slice(demands: Iterable[PendingPods], start: int, stop: int) -> Iterator[PendingPods]:
    offset = 0
    for demand in demands:
        count = min(stop, offset + demand.count) - max(start, offset)
        if count > 0:
            yield replace(demand, count=count)
        offset += demand.count


def _scaled(demands: Iterable[PendingPods], part: int, whole: int) -> Iterator[PendingPods]:
    """That part of each, rounded so that the errors do not add up."""
    total = given = 0
    for demand in demands:
        total += demand.count
        count = (2 * total * part + whole) // (2 * whole) - given
        given += count
        yield replace(demand, count=count)


def _was_cut(part: Part) -> bool:
    counts = {assignment.pod_set: assignment.count for assignment in part.granted or ()}
    pod_sets = part.workload.pod_sets if part.workload else ()
    return any(s.min_count is not None and counts.get(s.name, s.count) < s.count for s in pod_sets)


def _assigned(demand: PendingPods, assignment: Assignment, part: Part) -> PendingPods:
    template = demand.template
    for name in sorted(set(assignment.flavors.values())):
        flavor = part.site.admitter.flavor(name)
        if flavor and (flavor.node_labels or flavor.tolerations):
            template = replace(template, requirements=_on_flavor(template.requirements, flavor))
    count = min(demand.count, assignment.count)
    return PendingPods(demand.pod_set, count, template, assignment.domains)


def _on_flavor(shape: PodRequirements, flavor: Flavor) -> PodRequirements:
    claim = shape.claim
    added = tuple(each for each in flavor.tolerations if each not in claim.tolerations)
    selector = Labels(claim.selector | flavor.node_labels)
    return replace(
        shape, claim=replace(claim, selector=selector, tolerations=claim.tolerations + added)
    )
