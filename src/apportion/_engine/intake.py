"""Events changing the fleet's state. Nothing is decided here: work is only lined up."""

from collections.abc import Iterable

from msgspec.structs import replace

from apportion._engine import demands
from apportion._engine.backlog import Tier
from apportion._engine.decisions import Interrupted
from apportion._engine.placing import Placing
from apportion._engine.roster import Roster, rank_by_priority
from apportion._engine.seating import Seating
from apportion._engine.state import Site, State, Task
from apportion._model.clusters import Cluster
from apportion._model.events import Put, QueueSetting, Remove
from apportion._model.nodes import Node
from apportion._model.pods import Namespace, Pod
from apportion._model.work import Work
from apportion._model.workloads import Workload


class Intake:
    def __init__(self, state: State, roster: Roster, seating: Seating, placing: Placing) -> None:
        self._state = state
        self._roster = roster
        self._seating = seating
        self._placing = placing
        self._admits = state.options.runs("admit")

    def put(self, event: Put) -> None:
        value = event.value
        if isinstance(value, Cluster):
            self._put_cluster(value)
            return
        site = self._state.site(event.cluster)
        if isinstance(value, Work):
            self._put_work(site, value)
        elif isinstance(value, Pod):
            self._change_pod(site, value, gone=False)
        elif isinstance(value, Node):
            self._put_node(site, value)
        else:
            self._change_setting(site, value, gone=False)

    def remove(self, event: Remove) -> None:
        value = event.value
        if isinstance(value, Cluster):
            self._lose_cluster(value)
            return
        site = self._state.site(event.cluster)
        if isinstance(value, Work):
            self._end_work(value)
        elif isinstance(value, Pod):
            self._change_pod(site, value, gone=True)
        elif isinstance(value, Node):
            self._lose_node(site, value)
        else:
            self._change_setting(site, value, gone=True)

    def adopt(self, work: Work, cluster: str) -> None:
        """Count only what a piece of work was already admitted to. A later Put adds the rest."""
        state = self._state
        if work.binding:
            self._free_stopped(Task(work, state.site(cluster), work.binding))
        at_home = self._holding(cluster, work.workloads)
        existing = sorted(work.copies.existing.items()) if work.copies else []
        abroad = [each for name, copy in existing for each in self._holding(name, copy)]
        if not at_home and not abroad:
            return
        task = Task(work, state.site(cluster), work.binding)
        state.journal.put(state.tasks, work.key, task)
        task.parts, task.copies = (
            tuple(self._roster.enrol(task, state.site(name), each) for name, each in admitted)
            for admitted in (at_home, abroad)
        )
        if task.binding and not task.binding.left_alone:
            state.backlog.discard(task)

    def _holding(self, cluster: str, workloads: Iterable[Workload]) -> list[tuple[str, Workload]]:
        """Those that keep their quota. One that was told to yield frees its room, and waits."""
        holding = []
        for each in workloads:
            if each.evicting and self._admits:
                self._state.site(cluster).packer.release(each.key)
            elif each.admission:
                holding.append((cluster, each))
        return holding

    def _put_work(self, site: Site, work: Work) -> None:
        state, journal = self._state, self._state.journal
        task = state.tasks.get(work.key)
        if task is None:
            task = Task(work, site, work.binding)
            journal.put(state.tasks, work.key, task)
        else:
            self._update(task, work)
        if work.workloads:
            parts = tuple([self._roster.enrol(task, site, each) for each in work.workloads])
        elif state.is_propagated(task):
            parts = ()
        else:
            parts = (self._roster.enlist(task, site, demands.wanted(work.pod_sets)),)
        for part in set(task.parts).difference(parts) if task.parts else ():
            self._roster.dismiss(part)
        journal.assign(task, "parts", parts)
        if work.copies and not task.copies:
            self._adopt_copies(task)
        if work.binding:
            self._free_stopped(task)
        if not work.workloads:
            self._line_up_unqueued(task)

    def _free_stopped(self, task: Task) -> None:
        """Members' summaries and nodes still show replicas that have been told to stop."""
        work, state = task.work, self._state
        if work.replaces:
            state.placer.vacate(work.replaces)
        stops_at_once = self._admits and state.options.victims != "linger"
        if stops_at_once and work.workloads and all(each.evicting for each in work.workloads):
            self._placing.unplace(task)

    def _update(self, task: Task, work: Work) -> None:
        """Drop what was decided from the parts of the work that have changed."""
        state, old = self._state, task.work
        state.journal.assign(task, "work", work)
        if old.binding != work.binding:
            # Its hold stays: a binding that comes back scheduled is not yet in any summary.
            state.journal.assign(task, "binding", work.binding)
            for decided in ("asked", "division", "refusal"):
                state.journal.assign(task, decided, None)
            state.backlog.discard(task)
        if old.binding and (work.binding is None or work.binding.key != old.binding.key):
            state.placer.forget(old.binding.key)
            state.room_grew()
        # Work that gains a binding no longer needs nodes here.
        is_redirected = (old.binding is None) != (work.binding is None)
        before, after = ([each.template for each in w.pod_sets] for w in (old, work))
        if is_redirected or old.packs != work.packs or before != after:
            for part in (*task.parts, *task.copies):
                self._seating.unseat(part)
                state.backlog.discard(part)

    def _adopt_copies(self, task: Task) -> None:
        """Workloads that members already have hold quota there from the start."""
        assert task.work.copies is not None
        parts = tuple(
            self._roster.enrol(task, self._state.site(cluster), workload)
            for cluster, workloads in sorted(task.work.copies.existing.items())
            for workload in workloads
        )
        self._state.journal.assign(task, "copies", parts)

    def _line_up_unqueued(self, task: Task) -> None:
        work = task.work
        tier = Tier.LOOSE if work.loose else Tier.UNQUEUED
        if task.queues_in_members:
            tier = Tier.QUEUED_IN_MEMBERS
        rank = rank_by_priority(tier, task, work.key, task.home)
        if task.parts:
            self._roster.line_up(task.parts[0], rank)
        else:
            self._state.backlog.add(task, rank)

    def _line_up_again(self, task: Task) -> None:
        if not task.work.workloads:
            self._line_up_unqueued(task)
        for part in (*task.parts, *task.copies):
            if part.may_start and part.rank:
                self._roster.line_up(part, part.rank)

    def _end_work(self, work: Work) -> None:
        state = self._state
        if (task := state.journal.pop(state.tasks, work.key)) is None:
            return
        for part in (*task.parts, *task.copies):
            self._roster.dismiss(part)
        # Parts point back at their task, and commands run without the cycle collector.
        state.journal.assign(task, "parts", ())
        state.journal.assign(task, "copies", ())
        if task.binding:
            state.placer.forget(task.binding.key)
        state.backlog.discard(task)
        state.room_grew()

    def _change_setting(self, site: Site, value: QueueSetting | Namespace, *, gone: bool) -> None:
        state = self._state
        (site.admitter.remove if gone else site.admitter.put)(value)
        if isinstance(value, Namespace):
            (site.packer.remove if gone else site.packer.put)(value)
            state.backlog.pods_arrived()
        elif site not in state.sites_with_queues:
            sites = sorted((*state.sites_with_queues, site), key=lambda each: each.name)
            state.journal.assign(state, "sites_with_queues", tuple(sites))

    def _change_pod(self, site: Site, pod: Pod, *, gone: bool) -> None:
        if self._admits:
            (site.admitter.remove if gone else site.admitter.put)(pod)
        if gone:
            site.packer.remove(pod)
            self._state.room_grew()
        else:
            site.packer.put(pod)
            self._state.backlog.pods_arrived()
        part = site.parts.get(pod.owner)
        if part and part.may_start and part.rank:
            self._roster.line_up(part, part.rank)

    def _put_node(self, site: Site, node: Node) -> None:
        state = self._state
        site.admitter.put(node)
        site.packer.put(node)
        state.room_grew()
        if not site.knows_nodes:
            state.journal.assign(site, "knows_nodes", True)
            state.placer.has_nodes(site.name, True)
            site.packer.set_mix(state.mix)
            for task in state.tasks.values():
                self._line_up_again(task)

    def _lose_node(self, site: Site, node: Node) -> None:
        site.admitter.remove(node)
        for owner in sorted(site.packer.remove(node) or ()):
            part = site.parts[owner]
            if part.task.work.elastic and part.packing:
                kept = tuple(seat for seat in part.packing.seats if seat.node != node.name)
                self._state.journal.assign(part, "packing", replace(part.packing, seats=kept))
            else:
                self._seating.unseat(part)
            self._interrupt(part.task)
        self._state.room_grew()

    def _put_cluster(self, cluster: Cluster) -> None:
        self._state.placer.put(cluster)
        self._state.room_grew()

    def _lose_cluster(self, cluster: Cluster) -> None:
        state = self._state
        state.placer.remove(cluster)
        for _, task in sorted(state.tasks.items()):
            if task.binding and task.division and cluster.name in task.division.clusters:
                self._placing.leave(task, cluster.name)
                self._interrupt(task)

    def _interrupt(self, task: Task) -> None:
        self._state.report(Interrupted(task.work.key))
        self._line_up_again(task)
