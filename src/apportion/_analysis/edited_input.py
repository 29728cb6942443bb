"""The input with some changes made, ready to be planned again."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from apportion._model.clusters import Cluster
from apportion._model.events import Put
from apportion._model.mapped_copies import MappedCopies
from apportion._model.nodes import Node
from apportion._model.pods import PodRequirements
from apportion._model.queues import ClusterQueue, LocalQueue
from apportion._model.work import Work
from apportion._model.workloads import PodSet, Workload

E = TypeVar("E", bound=ClusterQueue | LocalQueue | Cluster | Work)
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

    def differences(self) -> Iterator[Put]:
        yield from self._edited.values()
        yield from self._added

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
        self.edit_work(
            lambda work: replace(
                work,
                workloads=tuple(map(change, work.workloads)),
                copies=work.copies and MappedCopies(work.copies, change),
            )
        )

    def edit_pod_sets(self, change: Callable[[PodSet], PodSet]) -> None:
        self.edit_work(lambda work: replace(work, pod_sets=tuple(map(change, work.pod_sets))))
        self.edit_workloads(lambda each: replace(each, pod_sets=tuple(map(change, each.pod_sets))))

    def edit_requirements(self, change: Callable[[PodRequirements], PodRequirements]) -> None:
        """Change what the work's pods require of nodes, in its pod sets and in its binding."""

        def in_pod_set(pod_set: PodSet) -> PodSet:
            requirements = change(pod_set.template.requirements)
            return replace(pod_set, template=replace(pod_set.template, requirements=requirements))

        def in_binding(work: Work) -> Work:
            if work.binding is None or work.binding.requirements is None:
                return work
            requirements = change(work.binding.requirements)
            return replace(work, binding=replace(work.binding, requirements=requirements))

        self.edit_pod_sets(in_pod_set)
        self.edit_work(in_binding)
