"""CSV as people and spreadsheets save it.

    table = parse_table(text, {"azure": ("TIMESTAMP", "ContextTokens"), "jobs": ("name", "cpu")})
    for row in table:
        row.integer("ContextTokens")
    table.times("TIMESTAMP")

Column names match whatever their case, spaces and punctuation.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import TypeVar

from msgspec import Struct

from apportion._files.cells import DateOrder, date_order_shown, parse_number, parse_time
from apportion._model.errors import InputError

T = TypeVar("T")
Layouts = Mapping[str, Collection[str]]

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30  # rows
_SAMPLE = 1 << 16  # characters
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
# A cell in which the mark cannot be grouping thousands.
_DECIMAL = r"""(?m)(^|[;\t|"]) *[-+]?(0MARK\d+|\d+MARK(\d\d?|\d{4,})) *([;\t|"\r]|$)"""
_DECIMAL_COMMA, _DECIMAL_POINT = (re.compile(_DECIMAL.replace("MARK", m)) for m in (",", r"\."))
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|average|mean|avg", re.IGNORECASE)
# Units that a bare number has anyway, and those that it has not.
_PLAIN_UNITS = re.compile(
    r"s|secs?|seconds?|cores?|v?cpus?|gpus?|pods?|bytes?|tokens?|count|number|text|date|utc|"
)
_OTHER_UNITS = re.compile(
    r"[mµu]s|m|mins?|minutes?|h|hrs?|hours?|d|days?|[kmgt](i|i?b)|millicores?"
)
_NOT_IN_A_NAME = re.compile(r"[\W_]+")


def parse_table(text: str, layouts: Layouts, file: str = "") -> "Table":
    """The table under the first row that has all the columns of one of the named layouts."""
    nearest, most = "" if text.strip() else ", but the file is empty", 0
    for separator in _SEPARATORS:
        for line, cells in _leading_records(text, separator):
            names = set(map(_normal, cells))
            for layout, columns in layouts.items():
                missing = [column for column in columns if _normal(column) not in names]
                if not missing:
                    return Table(text, file, layout, separator, line, cells, columns)
                if len(columns) - len(missing) > most:
                    most = len(columns) - len(missing)
                    nearest = f"; line {line} lacks {', '.join(missing)}"
    expected = " or ".join(f"({', '.join(columns)})" for columns in layouts.values())
    raise InputError(f"expected a CSV header with the columns {expected}{nearest}", file=file)


def has_header(text: str, layouts: Layouts) -> bool:
    """Whether the text starts with a table of one of the layouts. Its rows are not read."""
    try:
        parse_table(text[:_SAMPLE], layouts)
    except InputError:
        return False
    return True


class Table(Struct):
    """A CSV table. Its rows are parsed anew each time that it is iterated over."""

    _text: str
    file: str
    layout: str
    separator: str
    _header_line: int
    _header: list[str]
    _required: Collection[str]
    _positions: dict[str, int | None] = {}
    _may_group_by_points: bool | None = None

    @property
    def columns(self) -> list[str]:
        """The header's names, as the file spells them."""
        return [cell for cell in self._header if cell]

    def has(self, column: str) -> bool:
        return self.position(column) is not None

    def position(self, column: str) -> int | None:
        if column not in self._positions:
            found = [at for at, cell in enumerate(self._header) if _normal(cell) == _normal(column)]
            if len(found) > 1:
                header = CsvRow(self, self._header_line, self._header)
                raise header.error(column, "two columns have this name")
            self._positions[column] = found[0] if found else None
        return self._positions[column]

    def __iter__(self) -> Iterator["CsvRow"]:
        width, is_first = len(self._header), True
        for line, cells in _records(self._text, self.separator, self.file, self._header_line):
            # Joined files repeat their header, and one from Markdown ends in a fence.
            if line == self._header_line or cells == self._header or cells == ["```"]:
                continue
            if any(cells[width:]):
                problem = f"the row has {len(cells)} cells, but the header has {width}"
                hint = f"quote a cell that holds {self.separator!r}"
                raise InputError(f"{problem}; {hint}", file=self.file, line=line)
            row = CsvRow(self, line, cells)
            is_units, is_first = is_first and self._is_units(row, cells), False
            if not (is_units or self._is_summary(row, cells)):
                yield row

    def _is_units(self, row: "CsvRow", cells: list[str]) -> bool:
        """Whether a row gives each column's unit. Raises if numbers are not in the usual ones."""
        units = [_normal(cell) for cell in cells]
        if not all(_PLAIN_UNITS.fullmatch(each) or _OTHER_UNITS.fullmatch(each) for each in units):
            return False
        for column, cell, unit in zip(self._header, cells, units, strict=False):
            if not _PLAIN_UNITS.fullmatch(unit):
                problem = f"this is a row of units, and {cell!r} is not applied to the column"
                raise row.error(column, f"{problem}; write it in each cell, and delete the row")
        return True

    def _is_summary(self, row: "CsvRow", cells: list[str]) -> bool:
        """Whether it is a spreadsheet's row of totals, and not a row that has such a name."""
        label = cells[0] or next(filter(None, cells))
        if not _SUMMARY.fullmatch(label.rstrip(": ")):
            return False
        if any(row.text(column) in ("", label) for column in self._required):
            return True
        problem = f"{label!r} looks like a row of totals; delete it, or give it another name"
        if "total" in label.lower():
            raise InputError(problem, file=self.file, line=row.line)
        return False

    def check_points(self, text: str) -> None:
        """Raise a ValueError for a cell such as 3.600, if the point may be grouping thousands."""
        if not _MAYBE_THOUSANDS.fullmatch(text):
            return
        if self._may_group_by_points is None:
            is_likely = self.separator == ";" and not _DECIMAL_POINT.search(self._text)
            self._may_group_by_points = is_likely or bool(_DECIMAL_COMMA.search(self._text))
        if self._may_group_by_points:
            raise ValueError(f"{text!r} is ambiguous; write {text.replace('.', '')} or {text}0")

    def times(self, column: str, rows: list["CsvRow"] | None = None) -> list[float]:
        """Each row's seconds: a number as it is, a date since 1970 (in UTC if it has no zone).

        This takes a whole column, since one date such as 16/11/2023 settles how to read the rest.
        """
        rows = list(self) if rows is None else rows
        orders: dict[DateOrder, int] = {}
        for row in rows:
            if shown := date_order_shown(row.text(column)):
                orders.setdefault(shown, row.line)
            if len(orders) > 1:
                first = min(orders.values())
                raise row.error(column, f"day and month are in another order than on line {first}")
        order = next(iter(orders), None)
        comma = self.separator != ","
        return [row.parsed(column, lambda text: parse_time(text, order, comma)) for row in rows]


class CsvRow(Struct):
    """One row. An empty cell or an absent column gives the default, or without one an error."""

    _table: Table
    line: int
    _cells: list[str]

    def text(self, column: str) -> str:
        """The cell without surrounding spaces; empty if it is absent."""
        at = self._table.position(column)
        return self._cells[at] if at is not None and at < len(self._cells) else ""

    def number(self, column: str, default: Decimal | None = None) -> Decimal:
        comma = self._table.separator != ","
        return self.parsed(column, lambda text: parse_number(text, comma), default)

    def integer(self, column: str, default: int | None = None) -> int:
        text = self.text(column)
        if text.isascii() and text.isdigit() and len(text) < 20:
            return int(text)
        if self._table.separator != "," and _MAYBE_THOUSANDS.fullmatch(text):
            whole = text.replace(".", "")
            raise self.error(column, f"{text!r} is ambiguous; if the point groups, write {whole}")
        number = self.number(column, None if default is None else Decimal(default))
        if number != int(number):
            raise self.error(column, f"expected a whole number, found {text!r}")
        return int(number)

    def count(
        self, column: str, default: int | None = None, *, least: int = 0, most: int = 2**31 - 1
    ) -> int:
        """An integer within bounds."""
        number = self.integer(column, default)
        if not least <= number <= most:
            found = self.text(column)[:40]
            raise self.error(column, f"expected {least:,} to {most:,}, found {found}")
        return number

    def parsed(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """The cell as `parse` reads it. A ValueError becomes an error that names the cell."""
        if text := self.text(column):
            try:
                self._table.check_points(text)
                return parse(text)
            except ValueError as error:
                raise self.error(column, str(error)) from None
        if default is None:
            raise self.error(column, "expected a value, but the cell is empty or missing")
        return default

    def error(self, column: str, problem: str) -> InputError:
        return InputError(problem, file=self._table.file, line=self.line, field=f"column {column}")


def _normal(name: str) -> str:
    return _NOT_IN_A_NAME.sub("", name).casefold()


def _records(
    text: str, separator: str, file: str = "", first_line: int = 1, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its first line."""
    lines = islice(io.StringIO(text, newline=""), first_line - 1, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        problem = f"invalid CSV ({error}); a quote is misplaced, or the file is truncated"
        raise InputError(problem, file=file, line=line) from None


def _leading_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The first rows, up to any invalid one: a title or a wrong separator may give such a row."""
    with suppress(InputError):
        yield from islice(_records(text[: 1 << 20], separator, strict=False), _HEADER_WITHIN)
