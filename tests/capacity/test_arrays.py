import gc
import weakref

from apportion._capacity.arrays import FreeColumns, lru_method


class Squares:
    def __init__(self):
        self.computed = []
        self.of = lru_method(self._of, cells=10**9)

    def _of(self, number):
        self.computed.append(number)
        return number * number


def test_a_full_cache_drops_only_what_was_used_longest_ago():
    squares = Squares()
    for number in range(1000):
        assert (squares.of(-1), squares.of(number)) == (1, number * number)
    squares.computed.clear()
    assert [squares.of(number) for number in (-1, 999, 0)] == [1, 999 * 999, 0]
    assert squares.computed == [0]


def test_an_object_with_a_cached_method_is_freed_without_a_collection():
    gc.disable()
    try:
        reference = weakref.ref(Squares())
        assert reference() is None
    finally:
        gc.enable()


def test_columns_stay_current_when_there_are_more_resources_than_are_kept():
    free = {f"r{number}": number for number in range(200)}
    columns = FreeColumns(lambda name: [free[name], 0])
    for _ in range(2):
        assert [columns.column(name).tolist() for name in free] == [[n, 0] for n in free.values()]
        free = {name: amount + 2**64 for name, amount in reversed(free.items())}
        columns.update(0, free.get)
