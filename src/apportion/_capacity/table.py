"""The room on one cluster's nodes.

Each node's room lives in a `Row`. Writes change a row and mark it; reads first copy the marked
rows into the columns and log them. An answer over all nodes, such as a shape's fit counts, is
cached with the length of that log, and the next ask recomputes only the rows logged since.
Rows are in name order, so the first of equal scores is the first by name. Adding, changing or
removing a Node lays the columns out again, once, at the next read.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from apportion._capacity.arrays import ALL, MOST_PODS, Ints, Mask, remember
from apportion._capacity.columns import Columns
from apportion._capacity.masks import Masks
from apportion._capacity.node_info import ANYWHERE, Row, Spot
from apportion._model.journal import Journal
from apportion._model.nodes import Node
from apportion._model.pods import Pod, PodRequirements

_FEW_ROWS = 8  # up to here, plain integers are quicker than NumPy's overhead


class _Fits:
    __slots__ = ("accepted", "counts", "total", "version")

    def __init__(self, accepted: Mask, counts: Ints, version: int) -> None:
        self.accepted = accepted
        self.counts = counts * accepted
        self.total = int(self.counts.sum())
        self.version = version


class NodeTable:
    """Nodes, bound pods and taken room may come and go in any order. Every write can be undone.

    Arrays that it returns have one entry for each of `nodes`. They are the table's own: do not
    change them, and ask again after a write.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_name: dict[str, Row] = {}
        self._pods: dict[str, Pod] = {}
        self._spots: dict[str, Spot] = {}  # of the counted pods that have a share or cores
        self._size = 0
        self._marked: set[Row] = set()
        self._log: list[int] = []
        self._log_start = 0
        self._lay_out()

    def __len__(self) -> int:
        return self._size

    # Writing

    def put_node(self, node: Node) -> None:
        self._set_node(node.name, node)

    def remove_node(self, name: str) -> None:
        """Forget a node. Its pods and taken room count again if it returns."""
        self._set_node(name, None)

    def put_pod(self, pod: Pod) -> None:
        """Count a bound pod, in place of any with the same key."""
        old = self._pods.get(pod.key)
        if old is None:
            self._set_pod(pod.key, pod)
        elif old != pod:
            same = (old.node, old.template.requirements, old.device, old.cores)
            stays = same == (pod.node, pod.template.requirements, pod.device, pod.cores)
            self._set_pod(pod.key, pod, self._spots.get(pod.key) if stays else None)

    def remove_pod(self, key: str) -> None:
        if key in self._pods:
            self._set_pod(key, None)

    def reserve(self, node: str, shape: PodRequirements, count: int, spot: Spot = ANYWHERE) -> None:
        """Use the room of pods that are not bound, whether or not they fit.

        A GPU share and pinned cores are taken only if `spot` says where.
        """
        row = self._row(node)
        if row.arrivals and row.node:
            self._count_arrivals(row)
        row.add(shape, count, spot)
        self._marked.add(row)
        self._journal.on_undo(self.reserve, node, shape, -count, spot)

    def unreserve(
        self, node: str, shape: PodRequirements, count: int, spot: Spot = ANYWHERE
    ) -> None:
        self.reserve(node, shape, -count, spot)

    # Reading

    @property
    def nodes(self) -> list[Node]:
        """The nodes, by name. It is the same list until a Node is added, changed or removed."""
        self.sync()
        return self._nodes

    @property
    def rows(self) -> list[Row]:
        self.sync()
        return self._rows

    @property
    def masks(self) -> Masks:
        self.sync()
        return self._masks

    @property
    def columns(self) -> Columns:
        self.sync()
        return self._columns

    def row(self, name: str) -> Row | None:
        """A known node's room. Its `index` is its place in `nodes`."""
        self.sync()
        row = self._by_name.get(name)
        return row if row and row.node else None

    def column(self, counts: Mapping[str, int]) -> Ints:
        """Counts by node name as a new array. Names of unknown nodes are left out."""
        self.sync()
        column = np.zeros(self._size, np.int64)
        for name, count in counts.items():
            if (row := self._by_name.get(name)) and row.node:
                column[row.index] = min(count, MOST_PODS)
        return column

    def pod(self, key: str) -> Pod | None:
        return self._pods.get(key)

    def pods(self) -> Iterator[Pod]:
        return iter(self._pods.values())

    def spot(self, key: str) -> Spot:
        """Where a bound pod's share and cores lie."""
        self.sync()
        return self._spots.get(key, ANYWHERE)

    def fits(self, shape: PodRequirements) -> Ints:
        """How many more pods each node has room for; 0 where the shape's claim bars the node."""
        return self._current(shape).counts

    def fit_count(self, shape: PodRequirements) -> int:
        """The sum of `fits`."""
        return self._current(shape).total

    def sync(self) -> int:
        """Bring the columns up to date, and return a version for `changed_since`."""
        if self._marked:
            self._copy_marked()
        return self._log_start + len(self._log)

    def changed_since(self, version: int) -> set[int] | None:
        """The rows that changed up to the last `sync`, or None if all should be read again."""
        start = version - self._log_start
        if start < 0 or len(self._log) - start > 2 * self._size + _FEW_ROWS:
            return None
        return set(self._log[start:])

    def _current(self, shape: PodRequirements) -> _Fits:
        version = self.sync()
        fits = self._fits.get(shape)
        if fits is not None and fits.version == version:
            return fits
        changed = self.changed_since(fits.version) if fits else None
        if fits is None or changed is None:
            fits = _Fits(self._masks.accepted(shape.claim), self._columns.fits(shape, ALL), version)
            return remember(self._fits, shape, fits, self._size)
        counts = fits.counts
        if len(changed) <= _FEW_ROWS:
            for index in changed:
                if fits.accepted[index]:
                    count = self._rows[index].fit(shape)
                    fits.total += count - counts.item(index)
                    counts[index] = count
        else:
            rows = np.fromiter(changed, np.int64, len(changed))
            fresh = self._columns.fits(shape, rows) * fits.accepted[rows]
            fits.total += sum((fresh - counts[rows]).tolist())
            counts[rows] = fresh
        fits.version = version
        return fits

    # Bookkeeping

    def _row(self, name: str) -> Row:
        row = self._by_name.get(name)
        if row is None:
            row = self._by_name[name] = Row(name)
        return row

    def _set_node(self, name: str, node: Node | None) -> None:
        row = self._row(name)
        if row.node != node:
            self._journal.on_undo(self._set_node, name, row.node)
            self._size += (node is not None) - (row.node is not None)
            row.set_node(node)
            self._is_laid_out = False
        self._marked.add(row)

    def _set_pod(self, key: str, pod: Pod | None, spot: Spot | None = None) -> None:
        old, old_spot = self._pods.get(key), None
        if self._journal.recording:
            # Where earlier pods lie must not depend on a change that may be undone.
            for row in [self._row(each.node) for each in (old, pod) if each]:
                if row.arrivals and row.node:
                    self._count_arrivals(row)
        if old is not None:
            del self._pods[key]
            row = self._row(old.node)
            if row.arrivals.pop(key, None) is None:
                old_spot = self._spots.pop(key, None)
                row.add(old.template.requirements, -1, old_spot or ANYWHERE)
            self._marked.add(row)
        if pod is not None:
            self._pods[key] = pod
            row = self._row(pod.node)
            if spot is None:
                row.arrivals[key] = pod
            else:
                self._spots[key] = spot
                row.add(pod.template.requirements, 1, spot)
            self._marked.add(row)
        if self._journal.recording:
            self._journal.on_undo(self._set_pod, key, old, old_spot)

    def _count_arrivals(self, row: Row) -> None:
        particular = []
        for pod in row.arrivals.values():
            shape = pod.template.requirements
            if shape.gpu_share or shape.pinned or pod.cores:
                particular.append(pod)
            else:
                row.add(shape, 1)
        row.arrivals = {}
        for pod in sorted(particular, key=_known_then_largest):
            spot = self._spots[pod.key] = row.locate(pod)
            row.add(pod.template.requirements, 1, spot)

    def _copy_marked(self) -> None:
        for row in self._marked:
            if row.node is None:
                if row.is_vacant:
                    del self._by_name[row.name]
                continue
            if row.arrivals:
                self._count_arrivals(row)
            if self._is_laid_out:
                self._columns.update(row)
                self._log.append(row.index)
        self._marked.clear()
        if not self._is_laid_out:
            self._lay_out()
        elif len(self._log) > 4 * self._size + 1024:
            dropped = len(self._log) // 2
            del self._log[:dropped]
            self._log_start += dropped

    def _lay_out(self) -> None:
        self._rows = [row for _, row in sorted(self._by_name.items()) if row.node]
        self._nodes = [row.node for row in self._rows if row.node]
        for index, row in enumerate(self._rows):
            row.index = index
        self._masks = Masks(self._nodes)
        self._columns = Columns(self._rows)
        self._fits: dict[PodRequirements, _Fits] = {}
        self._log_start += len(self._log) + 1
        self._log = []
        self._is_laid_out = True


def _known_then_largest(pod: Pod) -> tuple[bool, bool, int, str]:
    return pod.device is None, not pod.cores, -pod.template.requirements.gpu_share, pod.key
