"""The input with some changes made, ready to be planned again."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from apportion._model.clusters import Cluster
from apportion._model.events import Put
from apportion._model.frozen import FrozenMap
from apportion._model.nodes import Node
from apportion._model.pods import Pod, PodRequirements, PodTemplate, UnboundPods
from apportion._model.queues import ClusterQueue, LocalQueue
from apportion._model.work import MappedCopies, Work
from apportion._model.workloads import PodSet, Workload

E = TypeVar("E", bound=ClusterQueue | LocalQueue | Cluster | Work)
P = TypeVar("P", PodSet, UnboundPods)
PodGroups = Iterable[UnboundPods]
Address = tuple[type, str, str]  # kind, cluster, name


class IndexedInput:
    """The input, with the position of each queue and cluster, and of the work to be explained."""

    def __init__(self, events: Sequence[Put], key: str) -> None:
        self.events = events
        self.positions: dict[Address, int] = {}
        for position, event in enumerate(events):
            value = event.value
            if isinstance(value, ClusterQueue | Cluster):
                self.positions[type(value), event.cluster, value.name] = position
            elif isinstance(value, LocalQueue):
                name = f"{value.namespace}/{value.name}"
                self.positions[LocalQueue, event.cluster, name] = position
            elif isinstance(value, Work) and value.key == key:
                self.work: Address = (Work, event.cluster, key)
                self.positions[self.work] = position

    def get(self, kind: type[E], cluster: str, name: str) -> E | None:
        position = self.positions.get((kind, cluster, name))
        value = None if position is None else self.events[position].value
        return value if isinstance(value, kind) else None


class EditedInput:
    """The input plus edits. The original events are not changed."""

    def __init__(self, original: IndexedInput) -> None:
        self._original = original
        self._edited: dict[int, Put] = {}  # by position
        self._added: list[Put] = []

    def events(self) -> list[Put]:
        """The whole input. New nodes come before the first piece of work."""
        events = list(self._original.events)
        for position, event in self._edited.items():
            events[position] = event
        first_work = next(i for i, event in enumerate(events) if isinstance(event.value, Work))
        events[first_work:first_work] = self._added
        return events

    def differences(self) -> list[Put]:
        """Only the events that were edited or added."""
        return [*self._edited.values(), *self._added]

    def add(self, node: Node, cluster: str) -> None:
        self._added.append(Put(node, cluster))

    def edit(self, kind: type[E], cluster: str, name: str, change: Callable[[E], E]) -> None:
        """Change a value, if the input has it."""
        position = self._original.positions.get((kind, cluster, name))
        if position is not None:
            value = self._edited.get(position, self._original.events[position]).value
            assert isinstance(value, kind)
            self._edited[position] = Put(change(value), cluster)

    def edit_work(self, change: Callable[[Work], Work]) -> None:
        _, cluster, key = self._original.work
        self.edit(Work, cluster, key, change)

    def edit_workloads(self, change: Callable[[Workload], Workload]) -> None:
        """Change the work's Workloads, in its own cluster and in the members."""

        def in_work(work: Work) -> Work:
            copies = work.copies and MappedCopies(work.copies, change)
            return replace(work, workloads=tuple(map(change, work.workloads)), copies=copies)

        self.edit_work(in_work)

    def edit_pod_sets(self, change: Callable[[PodSet], PodSet]) -> None:
        self.edit_work(lambda work: replace(work, pod_sets=tuple(map(change, work.pod_sets))))
        self.edit_workloads(lambda each: replace(each, pod_sets=tuple(map(change, each.pod_sets))))

    def limit_pods(self, pod_set: str, count: int) -> None:
        """Delete the pending Pods beyond a count, of one pod set or, for "", of the only one."""

        def kept(owner: str, groups: PodGroups) -> PodGroups:
            left = count - sum(
                pod.owner == owner and pod_set in ("", pod.pod_set) and not pod.terminating
                for event in self._original.events
                if isinstance(pod := event.value, Pod)
            )
            for group in groups:
                if pod_set in ("", group.pod_set):
                    group = replace(group, names=group.names[: max(left, 0)])
                    left -= len(group.names)
                yield group

        self._edit_pods(kept)

    def edit_templates(self, change: Callable[[PodTemplate], PodTemplate]) -> None:
        """Change the work's pod sets, and its pending Pods."""

        def in_template(pods: P) -> P:
            return replace(pods, template=change(pods.template))

        self.edit_pod_sets(in_template)
        self._edit_pods(lambda _, groups: map(in_template, groups))

    def edit_requirements(self, change: Callable[[PodRequirements], PodRequirements]) -> None:
        """Change what the work's pods require of nodes, in its pod sets, Pods and binding."""

        def in_binding(work: Work) -> Work:
            if work.binding is None or work.binding.requirements is None:
                return work
            requirements = change(work.binding.requirements)
            return replace(work, binding=replace(work.binding, requirements=requirements))

        self.edit_templates(lambda each: replace(each, requirements=change(each.requirements)))
        self.edit_work(in_binding)

    def _edit_pods(self, change: Callable[[str, PodGroups], PodGroups]) -> None:
        def in_work(work: Work) -> Work:
            pods = {owner: tuple(change(owner, groups)) for owner, groups in work.pods.items()}
            return replace(work, pods=FrozenMap(pods))

        self.edit_work(in_work)
