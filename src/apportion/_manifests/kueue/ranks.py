"""Which domain of a topology assignment each gated Pod goes to.

Ranks fill the domains in the order that the assignment lists them. If the Pods have no ranks, or
one that runs is not where its rank says, each takes the first domain that has room.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from apportion._files.schema import Raw
from apportion._manifests.jobs.queued_pods import has_gate
from apportion._manifests.kueue import names
from apportion._manifests.kueue.topology import AssignmentSpec, read_assignment
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject

_HOSTNAME = "kubernetes.io/hostname"
_Domain = tuple[str, ...]


def by_pod_set(workload: Object, pods: Iterable[PodObject]) -> dict[str, list[PodObject]]:
    """The Pods of a Workload, or of its earlier slices, that are not leaving."""
    first = workload.meta.annotations.get(names.FIRST_SLICE)
    link, name = (names.FIRST_SLICE, first) if first else (names.WORKLOAD, workload.name)
    found: dict[str, list[PodObject]] = {}
    for pod in pods:
        meta = pod.obj.meta
        if not pod.leaving and meta.annotations.get(link) == name:
            found.setdefault(meta.labels.get(names.POD_SET, ""), []).append(pod)
    return found


def ungated_pods(workload: Object, pods: Iterable[PodObject]) -> Iterator[tuple[Object, Raw]]:
    """The Pods of an admitted Workload that can be given a domain now, each with its patch."""
    started = by_pod_set(workload, pods)
    status = workload.raw["status"]
    unhealthy = {each["name"] for each in status.get("unhealthyNodes", ())}
    for index, assignment in enumerate(status["admission"]["podSetAssignments"]):
        name = assignment.get("name", "main")
        if not (assignment.get("topologyAssignment") and (own := started.get(name))):
            continue
        field = f"status.admission.podSetAssignments[{index}].topologyAssignment"
        spec = workload.decode(AssignmentSpec, field)
        domains = read_assignment(workload, field, spec).counts
        slots = [each for each, count in domains for _ in range(count)]
        ranks = _ranks(own, *_request_and_offset(workload, name), len(slots))
        for pod, domain in _assign(own, ranks, slots, spec.levels):
            selector = dict(zip(spec.levels, domain, strict=True))
            if selector.get(_HOSTNAME) not in unhealthy:
                gates = pod.obj.raw["spec"]["schedulingGates"]
                kept = [each for each in gates if each["name"] != names.TOPOLOGY_GATE]
                yield pod.obj, {"spec": {"nodeSelector": selector, "schedulingGates": kept}}


def _assign(
    pods: list[PodObject], ranks: list[int] | None, slots: list[_Domain], levels: tuple[str, ...]
) -> Iterable[tuple[PodObject, _Domain]]:
    placed = {
        pod: tuple(pod.obj.raw["spec"].get("nodeSelector", {}).get(level) for level in levels)
        for pod in pods
        if not has_gate(pod, names.TOPOLOGY_GATE)
    }
    if ranks is not None:
        wanted = {pod: slots[rank] for pod, rank in zip(pods, ranks, strict=True)}
        if all(wanted[pod] == domain for pod, domain in placed.items()):
            return [(pod, domain) for pod, domain in wanted.items() if pod not in placed]
    free = Counter(slots) - Counter(placed.values())
    return zip((pod for pod in pods if pod not in placed), free.elements(), strict=False)


def _request_and_offset(workload: Object, name: str) -> tuple[Raw, int]:
    """In a group of two pod sets, the larger one's indexes come after the smaller one's."""
    pod_sets = workload.raw["spec"]["podSets"]
    own = next(each for each in pod_sets if each.get("name", "main") == name)
    request = own.get("topologyRequest", {})
    if not (group := request.get("podSetGroupName")):
        return request, 0
    alike = [s for s in pod_sets if s.get("topologyRequest", {}).get("podSetGroupName") == group]
    smaller = min(alike, key=lambda each: each.get("count", 1))
    return request, 0 if smaller is own else smaller.get("count", 1)


def _ranks(pods: list[PodObject], request: Raw, offset: int, size: int) -> list[int] | None:
    """None unless each Pod has a rank of its own."""
    offset += _number(pods[0].obj.meta.annotations, names.POD_INDEX_OFFSET) or 0
    group_label = request.get("subGroupIndexLabel")
    group_size = size // max(request.get("subGroupCount", 0), 1)
    ranks = []
    for pod in pods:
        index = _number(pod.obj.meta.labels, request.get("podIndexLabel", ""))
        group = _number(pod.obj.meta.labels, group_label) if group_label else 0
        if index is None or group is None or (group_label and index >= group_size):
            return None
        ranks.append(group * group_size + index - offset)
    is_sound = len(set(ranks)) == len(ranks) and min(ranks) >= 0 and max(ranks) < size
    return ranks if is_sound else None


def _number(values: Mapping[str, str], name: str) -> int | None:
    text = values.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None
