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
    minor: bool = False  # a narrow screen shows it only in the opened row


class Number(NamedTuple):
    """A cell that is shown as `text` and sorted by `value`."""

    text: str
    value: float


class HtmlRow(NamedTuple):
    """Its `details` are shown when the reader opens the row."""

    cells: Sequence[str | Number]
    details: Sequence[Detail]
    tone: Tone = ""


class DataTable(Struct):
    """Rows hold indexes into `texts`, since most texts repeat."""

    noun: str
    columns: list[Column]
    texts: list[str]
    # Each row's tone, its cells, their values where they are numbers, and its details, flattened.
    rows: list[tuple[Tone, list[int], list[float], list[int]]]


def data_table(noun: str, columns: Sequence[Column], rows: Iterable[HtmlRow]) -> DataTable:
    """The table, without the columns that are empty in every row. `noun` names a row."""
    rows = list(rows)
    kept = [at for at in range(len(columns)) if at == 0 or any(row.cells[at] for row in rows)]
    places: dict[str, int] = {}

    def place(text: str) -> int:
        return places.setdefault(text, len(places))

    packed = []
    for row in rows:
        cells = [row.cells[at] for at in kept]
        texts = [place(cell.text if isinstance(cell, Number) else cell) for cell in cells]
        values = [cell.value for cell in cells if isinstance(cell, Number)]
        details = [place(text) for detail in row.details for text in detail]
        packed.append((row.tone, texts, values, details))
    return DataTable(noun, [columns[at] for at in kept], list(map(printable, places)), packed)
