"""The data of a table that static/listing.js draws, searches, filters and sorts."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from apportion._model.text import printable
from apportion._report.html.page import Tone

Detail = tuple[str, str]  # a label and its text


class Column(Struct, frozen=True):
    title: str
    kind: Literal["name", "text", "number", "state"] = "text"
    filters: bool = False  # it gets a menu of its values
    minor: bool = False  # a narrow screen shows it only in the opened row, or when sorted by it


class Number(NamedTuple):
    """A cell that is shown as `text` and sorted by `value`."""

    text: str
    value: float


class HtmlRow(NamedTuple):
    """A cell that is a list has several values. `details` are shown when the row is opened."""

    cells: Sequence[str | Number | list[str]]
    details: Sequence[Detail]
    tone: Tone = ""


class DataTable(Struct):
    """Rows hold indexes into `texts`, since most texts repeat."""

    nouns: tuple[str, str]  # for one row, and for several
    columns: list[Column]
    texts: list[str]
    # Each row's tone, its cells, their values where they are numbers, and its details, flattened.
    rows: list[tuple[Tone, list[int | list[int]], list[float], list[int]]]


def data_table(
    nouns: tuple[str, str], columns: Sequence[Column], rows: Iterable[HtmlRow]
) -> DataTable:
    """The table, without the columns that are empty in every row."""
    rows = list(rows)
    shown = [[each.text if isinstance(each, Number) else each for each in r.cells] for r in rows]
    kept = [at for at in range(len(columns)) if at == 0 or any(cells[at] for cells in shown)]
    places: dict[str, int] = {}

    def place(text: str) -> int:
        return places.setdefault(text, len(places))

    packed = []
    for row, cells in zip(rows, shown, strict=True):
        texts: list[int | list[int]] = [
            place(cell) if isinstance(cell := cells[at], str) else list(map(place, cell))
            for at in kept
        ]
        values = [number.value for at in kept if isinstance(number := row.cells[at], Number)]
        details = [place(text) for detail in row.details for text in detail]
        packed.append((row.tone, texts, values, details))
    return DataTable(nouns, [columns[at] for at in kept], list(map(printable, places)), packed)
