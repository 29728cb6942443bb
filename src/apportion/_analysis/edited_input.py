"""The input with some changes made, ready to be planned again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.clusters import Cluster
from apportion._model.events import Put
from apportion._model.nodes import Node
from apportion._model.pods import PodRequirements
from apportion._model.queues import ClusterQueue, LocalQueue
from apportion._model.work import Copies, Work
from apportion._model.workloads import PodSet, Workload

Editable = ClusterQueue | LocalQueue | Cluster | Work
E = TypeVar("E", bound=Editable)
Address = tuple[type, str, str]  # kind, cluster, name


class Original:
    """The input, with the position of each value that a change may edit."""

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


class Draft:
    def __init__(self, original: Original) -> None:
        self._original = original
        self._edited: dict[int, Put] = {}
        self._added: list[Put] = []

    def events(self) -> list[Put]:
        """The whole input."""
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
                copies=work.copies and _EditedCopies(work.copies, change),
            )
        )

    def edit_pod_sets(self, change: Callable[[PodSet], PodSet]) -> None:
        self.edit_work(lambda work: replace(work, pod_sets=tuple(map(change, work.pod_sets))))
        self.edit_workloads(lambda each: replace(each, pod_sets=tuple(map(change, each.pod_sets))))

    def edit_shapes(self, change: Callable[[PodRequirements], PodRequirements]) -> None:
        """Change what the work's pods ask of nodes, and the copy of it that its binding holds."""

        def in_pod_set(pod_set: PodSet) -> PodSet:
            template = pod_set.template
            return replace(
                pod_set, template=replace(template, requirements=change(template.requirements))
            )

        def in_binding(work: Work) -> Work:
            if work.binding is None or work.binding.requirements is None:
                return work
            requirements = change(work.binding.requirements)
            return replace(work, binding=replace(work.binding, requirements=requirements))

        self.edit_pod_sets(in_pod_set)
        self.edit_work(in_binding)


class _EditedCopies(Struct):
    copies: Copies
    change: Callable[[Workload], Workload]

    @property
    def queued(self) -> bool:
        return self.copies.queued

    @property
    def existing(self) -> Mapping[str, tuple[Workload, ...]]:
        return {name: tuple(map(self.change, each)) for name, each in self.copies.existing.items()}

    def workloads(self, cluster: str, replicas: int) -> tuple[Workload, ...]:
        return tuple(map(self.change, self.copies.workloads(cluster, replicas)))
