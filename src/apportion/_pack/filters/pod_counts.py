"""Counts of pods as columns, which are kept current from the pod index's log."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

from msgspec import Struct

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Ints, lru_method
from apportion._model.pods import PodTerm
from apportion._model.selectors import Selector
from apportion._pack.filters.pod_index import LabelGroup, PodIndex, WeightedTerm, spreads


class _Count(Struct, eq=False):
    everywhere: Callable[[], Mapping[str, int]]
    includes: Callable[[Hashable], bool]  # whether an entry of the log counts
    by_node: Ints | None = None
    version: int = -1


class PodCounts:
    """For one list of nodes. Do not change the arrays, and ask again after a write."""

    def __init__(self, table: NodeTable, index: PodIndex) -> None:
        self._table, self._index = table, index
        self._selected = lru_method(self._new_selected, len(table))
        self._spread = lru_method(self._new_spread, len(table))
        self._carrying = lru_method(self._new_carrying, len(table))

    def selected_by(self, term: PodTerm) -> Ints:
        return self._current(self._selected(term))

    def spread_by(self, selector: Selector | None, namespace: str) -> Ints:
        return self._current(self._spread(selector, namespace))

    def carrying(self, term: WeightedTerm) -> Ints:
        return self._current(self._carrying(term))

    def _new_selected(self, term: PodTerm) -> _Count:
        index = self._index
        selects = _of_groups(lambda group: index.selects(term, group.namespace, group.labels))
        return _Count(partial(index.matching, [term]), selects)

    def _new_spread(self, selector: Selector | None, namespace: str) -> _Count:
        everywhere = partial(self._index.spread_counts, selector, namespace)
        return _Count(everywhere, _of_groups(partial(spreads, selector, namespace)))

    def _new_carrying(self, term: WeightedTerm) -> _Count:
        return _Count(partial(self._index.carriers, term), lambda key: key == term)

    def _current(self, count: _Count) -> Ints:
        table = self._table
        changes, count.version = self._index.changes_since(count.version, len(table))
        if changes is None or count.by_node is None:
            count.by_node = table.column(count.everywhere())
        for key, node, change in changes or ():
            if count.includes(key) and (row := table.row(node)):
                count.by_node[row.index] += change
        return count.by_node


def _of_groups(test: Callable[[LabelGroup], bool]) -> Callable[[Hashable], bool]:
    return lambda key: isinstance(key, LabelGroup) and test(key)
