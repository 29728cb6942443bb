"""The fleet as the engine holds it: each cluster's stages, and how far each piece of work got.

Every change goes through the journal.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from apportion._admit import Admitter
from apportion._engine.decisions import Decision
from apportion._engine.options import Options
from apportion._engine.scheduling_queue import Backlog, Rank, Want
from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.errors import InputWarning
from apportion._model.events import HUB
from apportion._model.journal import Journal
from apportion._model.packing import Packing, PendingPods
from apportion._model.pods import PodRequirements
from apportion._model.reasons import Reason
from apportion._model.work import Work
from apportion._model.workloads import Assignment, Eviction, Workload
from apportion._pack import Packer
from apportion._place import Placer


@dataclass(slots=True, eq=False)
class Site:
    """The hub or one member cluster, with its own quota and nodes."""

    name: str
    admitter: Admitter
    packer: Packer
    # Stays true when the last node is lost: having no nodes is not the same as not knowing them.
    knows_nodes: bool = False
    parts: dict[str, "Part"] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Task:
    """A Work and its progress."""

    work: Work
    home: Site
    binding: Binding | None  # the work's, until it loses the clusters that it was on
    parts: tuple["Part", ...] = ()  # in its own cluster
    copies: tuple["Part", ...] = ()  # in the clusters that it is propagated to
    asked: Binding | None = None  # the binding as last decided, sized to what was admitted
    division: ScheduleResult | None = None
    refusal: Reason | None = None
    notices: tuple[InputWarning, ...] = ()

    @property
    def queues_in_members(self) -> bool:
        return self.work.copies is not None and self.work.copies.queued


@dataclass(slots=True, eq=False)
class Part:
    """Pods of one task in one cluster that are admitted and packed together."""

    key: str  # its Workload's, or else its Work's
    task: Task
    site: Site
    workload: Workload | None = None
    share: tuple[PendingPods, ...] = ()  # its pods, if there is no Workload to list them
    granted: tuple[Assignment, ...] | None = None
    rank: Rank | None = None  # its turn for room, once it is admitted
    eviction: Eviction | None = None
    packing: Packing | None = None

    @property
    def may_start(self) -> bool:
        return self.workload is None or self.granted is not None


class State:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.journal = Journal()
        self.placer = Placer(self.journal, self._node_room)
        self.backlog: Backlog[Task | Part] = Backlog(self.journal, self._may_fit)
        self.sites: dict[str, Site] = {}
        self.sites_with_queues: tuple[Site, ...] = ()  # by name, so the hub is first
        self.tasks: dict[str, Task] = {}
        self.mix: Mapping[PodRequirements, int] = {}
        self.decisions: list[Decision] = []
        self.decided = 0  # a measure of effort, so it counts what was undone too
        self.hub = self.site(HUB)

    def site(self, name: str) -> Site:
        site = self.sites.get(name)
        if site is None:
            site = Site(name, Admitter(self.journal), Packer(self.journal))
            self.journal.put(self.sites, name, site)
        return site

    def sites_with_nodes(self) -> Iterator[Site]:
        return (site for _, site in sorted(self.sites.items()) if site.knows_nodes)

    def report(self, decision: Decision) -> None:
        self.decided += 1
        self.decisions.append(decision)
        self.journal.on_undo(self.decisions.pop)

    def room_grew(self) -> None:
        self.backlog.wake()
        if self.options.atomic:
            for site in self.sites_with_queues:
                site.admitter.capacity_freed()

    def is_propagated(self, task: Task) -> bool:
        """Without the place stage, nodes in the hub take work that would have left it."""
        return task.binding is not None and (self.options.runs("place") or not self.hub.knows_nodes)

    def _may_fit(self, want: Want) -> bool:
        packer = self.sites[want.cluster].packer
        return all(packer.fit_count(shape) >= pods for shape, pods in want.least)

    def _node_room(self, cluster: str, shape: PodRequirements) -> int | None:
        site = self.sites.get(cluster)
        return site.packer.fit_count(shape) if site and site.knows_nodes else None
