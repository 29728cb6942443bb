"""What has to be looked at before the admit stage is at rest. Events only leave notes here."""

from apportion._admit.cache.cluster_queue import Queue, Tree
from apportion._admit.cache.workload import Entry
from apportion._model.journal import Journal


class Agenda:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.busy: dict[Tree, None] = {}  # those that take part in the next cycle
        self.unreviewed: dict[Tree, None] = {}  # those to look over once no tree is busy
        self.holders: dict[Entry, None] = {}  # work that may have to stop, or may start at last
        self.preemptors: dict[Entry, None] = {}  # waiting work that has chosen victims
        self.short_of_room: dict[Queue, None] = {}
        self.room_grew = False
        self.short_of_nodes: dict[Queue, None] = {}  # in a topology
        self.nodes_grew = False

    def __bool__(self) -> bool:
        return bool(
            self.busy or self.unreviewed or self.holders or self.room_grew or self.nodes_grew
        )

    def resume(self, tree: Tree) -> None:
        """Give the tree's heads another turn."""
        if tree not in self.busy:
            self._journal.put(self.busy, tree, None)
        if tree not in self.unreviewed:
            self._journal.put(self.unreviewed, tree, None)
        if tree.idle:
            self._journal.assign(tree, "idle", ())

    def note_admission(self, tree: Tree) -> None:
        self._journal.assign(tree, "admissions", tree.admissions + 1)
        if tree not in self.unreviewed:
            self._journal.put(self.unreviewed, tree, None)

    def stir(self, queue: Queue) -> None:
        """The queue has a new head."""
        self._journal.put(queue.tree.awake, queue, None)
        self.resume(queue.tree)

    def wake(self, tree: Tree) -> None:
        """Give all the tree's waiting work another turn."""
        if not tree.woken:
            self._journal.assign(tree, "woken", True)
        self.resume(tree)

    def drop(self, tree: Tree) -> None:
        self._journal.pop(self.busy, tree)
        self._journal.pop(self.unreviewed, tree)

    def inspect(self, entry: Entry) -> None:
        self._journal.put(self.holders, entry, None)

    def room_freed(self) -> None:
        if self.short_of_room and not self.room_grew:
            self._journal.assign(self, "room_grew", True)

    def nodes_freed(self) -> None:
        if self.short_of_nodes and not self.nodes_grew:
            self._journal.assign(self, "nodes_grew", True)
