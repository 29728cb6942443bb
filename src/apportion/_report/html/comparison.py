"""Runs side by side: where they differ, each figure has a bar and the best is marked."""

from collections.abc import Iterable
from typing import NamedTuple

from apportion._report.simulation_figures import Figure


class Cell(NamedTuple):
    text: str
    bar: float  # percent of the row's largest
    best: bool = False


def compared(figures: Iterable[Figure]) -> list[tuple[str, list[Cell]]]:
    """Each figure's label, with a cell for each run."""
    return [(figure.label, _cells(figure)) for figure in figures]


def _cells(figure: Figure) -> list[Cell]:
    known = [value for value in figure.values if value is not None]
    texts, largest = figure.texts, max(known, default=0)
    if len(set(map(figure.show, known))) < 2:
        return [Cell(text, 0) for text in texts]
    best = None
    if figure.better:
        best = figure.show(min(known) if figure.better == "lower" else largest)
    return [
        Cell(text, round((value or 0) / largest * 100, 1), text == best)
        for value, text in zip(figure.values, texts, strict=True)
    ]
