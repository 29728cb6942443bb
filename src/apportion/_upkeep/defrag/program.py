"""A mixed-integer linear program, and what HiGHS finds for it."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from math import inf
from threading import Event

import highspy
import numpy as np
from msgspec import Struct

from apportion._capacity.arrays import Floats

Terms = Iterable[tuple[int, float]]  # (variable, coefficient); a variable may come once


class Solution(Struct, frozen=True):
    values: Floats
    cost: float
    bound: float  # no solution costs less

    def count(self, variable: int) -> int:
        return round(self.values.item(variable))


class LinearProgram:
    """Variables run from 0 to a limit, and the sum of their costs is made least."""

    def __init__(self) -> None:
        self._costs: list[float] = []
        self._limits: list[float] = []
        self._integers: list[bool] = []
        self._ranges: list[tuple[float, float]] = []
        self._starts, self._variables = [0], list[int]()
        self._coefficients: list[float] = []

    def __len__(self) -> int:
        return len(self._costs)

    def variable(self, most: float = 1, cost: float = 0, *, integer: bool = True) -> int:
        self._costs.append(cost)
        self._limits.append(most)
        self._integers.append(integer)
        return len(self._costs) - 1

    def require(self, terms: Terms, *, least: float = -inf, most: float = inf) -> None:
        for variable, coefficient in terms:
            if coefficient:
                self._variables.append(variable)
                self._coefficients.append(coefficient)
        self._starts.append(len(self._variables))
        self._ranges.append((least, most))

    def solve(self, branches: int, start: dict[int, int] | None = None) -> Solution | None:
        """The best that so many branches find, or None. With 0, variables may be fractions.

        The limit is not a time, so that every run gives the same answer.
        """
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        options = {"output_flag": False, "threads": 1, "mip_rel_gap": 0, "mip_max_nodes": branches}
        for name, value in options.items():
            highs.setOptionValue(name, value)
        highs.passModel(self._model(is_integer=branches > 0))
        if start:
            given = highspy.HighsSolution()
            given.col_value = [start.get(each, 0) for each in range(len(self))]
            highs.setSolution(given)
        _run(highs)
        info = highs.getInfo()
        if info.primal_solution_status != highspy.kSolutionStatusFeasible:
            return None
        cost = info.objective_function_value
        bound = info.mip_dual_bound if branches and any(self._integers) else cost
        return Solution(np.array(highs.getSolution().col_value), cost, bound)

    def _model(self, *, is_integer: bool) -> highspy.HighsLp:
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(self), len(self._ranges)
        model.col_cost_ = np.array(self._costs, np.float64)
        model.col_lower_, model.col_upper_ = [0] * len(self), self._limits
        model.row_lower_ = [least for least, _ in self._ranges]
        model.row_upper_ = [most for _, most in self._ranges]
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_ = self._starts, self._variables
        matrix.value_ = self._coefficients
        if is_integer:
            kinds = (highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger)
            model.integrality_ = [kinds[each] for each in self._integers]
        return model


def _run(highs: highspy.Highs) -> None:
    """Solve in another thread, since Python handles Ctrl-C only between calls of a library."""
    pool, abandoned = ThreadPoolExecutor(1), Event()
    highs.cbMipInterrupt.subscribe(lambda event: event.interrupt(abandoned.is_set()))
    try:
        pool.submit(highs.run).result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False)
