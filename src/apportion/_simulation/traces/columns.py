"""Readers of the cells that the CSV traces have in common."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from apportion._files.tables import CsvRow, Table
from apportion._model.durations import LONGEST, parse_duration

T = TypeVar("T")
_SERIALS = (36_526, 54_789)  # the years 2000 to 2049, as a spreadsheet counts days


def cached_by_columns(columns: Sequence[str], read: Callable[[CsvRow], T]) -> Callable[[CsvRow], T]:
    """`read`, called only once for all the rows that have the same text in these columns."""
    results: dict[tuple[str, ...], T] = {}

    def shared(row: CsvRow) -> T:
        cells = tuple(map(row.text, columns))
        if cells not in results:
            results[cells] = read(row)
        return results[cells]

    return shared


def duration(row: CsvRow, column: str) -> float | None:
    """Seconds, or None for an empty cell."""
    text = row.text(column)
    if not text:
        return None
    if text[-1].isalpha() or ":" in text:
        return row.parsed(column, parse_duration)
    seconds = float(text if text.isascii() and text.isdigit() else row.number(column))
    if not 0 <= seconds <= LONGEST:
        raise row.error(column, f"expected 0 to {LONGEST:,.0f} seconds, found {text[:40]}")
    return seconds


def read_times(table: Table, column: str) -> list[float]:
    """Seconds for each row, from dates, from numbers, or from durations since the start."""
    if any(_has_unit(row.text(column)) for row in table):
        return [row.parsed(column, parse_duration) for row in table]
    times = table.times(column)
    if times and max(map(abs, times)) > LONGEST:
        row = next(row for row, at in zip(table, times, strict=True) if abs(at) > LONGEST)
        raise row.error(column, "is too large to be a time in seconds; is it in milliseconds?")
    is_in_days = times and _SERIALS[0] <= min(times) and max(times) < _SERIALS[1]
    if is_in_days and ("arrival" not in column.lower() or any(at % 1 for at in times)):
        problem = "these may be a spreadsheet's day numbers; save the column as dates, or if they"
        raise next(iter(table)).error(column, f"{problem} are seconds, write s after one")
    return times


def _has_unit(text: str) -> bool:
    if not text or (text[-1].isdigit() and text.count(":") != 2):
        return False
    try:
        parse_duration(text)
    except ValueError:
        return False
    return True
