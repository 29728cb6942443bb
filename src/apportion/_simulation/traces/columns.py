"""Readers of the cells that the CSV traces have in common."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from apportion._files.tables import CsvRow, Table
from apportion._model.durations import LONGEST, LOOSE_SYNTAX, parse_duration
from apportion._model.quantities import parse_amount

T = TypeVar("T")
_SERIALS = (36_526, 54_789)  # the years 2000 to 2049, as a spreadsheet counts days
_NO_TIME = ("", "none", "unknown", "n/a", "na", "nan", "nat", "null", "-")
_CLOCK_CHANGE = 3600  # seconds by which local time may go back


def cached_by_columns(columns: Sequence[str], read: Callable[[CsvRow], T]) -> Callable[[CsvRow], T]:
    """`read`, called only once for all the rows that have the same text in these columns."""
    results: dict[tuple[str, ...], T] = {}

    def shared(row: CsvRow) -> T:
        cells = tuple(map(row.text, columns))
        if cells not in results:
            results[cells] = read(row)
        return results[cells]

    return shared


def amount(row: CsvRow, resource: str, column: str, unit: str = "") -> int:
    """A quantity, or 0 for an empty cell."""
    text = row.text(column)
    # A bare number is read as the table writes numbers, such as 0,5.
    quantity = text if not text or text[-1].isalpha() else f"{row.number(column):f}{unit}"
    return row.parsed(column, lambda _: parse_amount(resource, quantity), 0)


def duration(row: CsvRow, column: str, unit: str = "") -> float | None:
    """Seconds, or None for an empty cell."""
    text = row.text(column)
    if not text:
        return None
    if text[-1].isalpha() or ":" in text:
        return row.parsed(column, parse_duration)
    seconds = float(text if text.isascii() and text.isdigit() else row.number(column))
    seconds *= LOOSE_SYNTAX.units[unit or "s"]
    if not 0 <= seconds <= LONGEST:
        raise row.error(column, f"expected 0 to {LONGEST:,.0f} seconds, found {text[:40]}")
    return seconds


def elapsed(row: CsvRow, column: str, since: float, until: float) -> float:
    """The seconds up to the time in `column`."""
    if until < since - _CLOCK_CHANGE:
        raise row.error(column, "expected a job to arrive, start and end in that order")
    return max(until - since, 0)


def optional_times(table: Table, column: str, unit: str = "") -> dict[int, float]:
    """By line, the seconds of each row that has a time in this column."""
    rows = [r for r in table if r.text(column).lower() not in _NO_TIME] if table.has(column) else []
    return dict(zip((row.line for row in rows), _times(table, rows, column, unit), strict=True))


def read_times(table: Table, column: str, unit: str = "") -> list[float]:
    """Seconds for each row, from dates, from numbers, or from durations since the start."""
    rows = list(table)
    times = _times(table, rows, column, unit)
    if unit or any(_has_unit(row.text(column)) for row in rows):
        return times
    if times and max(map(abs, times)) > LONGEST:
        row = next(row for row, at in zip(table, times, strict=True) if abs(at) > LONGEST)
        raise row.error(column, "is too large to be a time in seconds; is it in milliseconds?")
    is_in_days = times and _SERIALS[0] <= min(times) and max(times) < _SERIALS[1]
    if is_in_days and ("arrival" not in column.lower() or any(at % 1 for at in times)):
        problem = "these may be a spreadsheet's day numbers; save the column as dates, or if they"
        raise next(iter(table)).error(column, f"{problem} are seconds, write s after one")
    return times


def _times(table: Table, rows: list[CsvRow], column: str, unit: str) -> list[float]:
    if unit:
        return [float(row.number(column)) * LOOSE_SYNTAX.units[unit] for row in rows]
    if any(_has_unit(row.text(column)) for row in rows):
        return [row.parsed(column, parse_duration) for row in rows]
    return table.times(column, rows)


def _has_unit(text: str) -> bool:
    if not text or (text[-1].isdigit() and text.count(":") != 2):
        return False
    try:
        parse_duration(text)
    except ValueError:
        return False
    return True
