"""How a plan compares with the cluster's own verdicts, for a terminal."""

from collections.abc import Sequence

from apportion._model.verdicts import Disagreement
from apportion._report.terminal import Page

DISAGREEMENTS_TITLE = "The cluster says otherwise"
_ROWS = 10


def agreement(agreed: int, differing: int) -> str:
    """One sentence, or "" if the input records no verdict."""
    total = agreed + differing
    return f"Agrees with {agreed:,} of the cluster's {total:,} recorded verdicts." if total else ""


def write_disagreements(page: Page, found: Sequence[Disagreement], *, everything: bool) -> None:
    if found:
        page.heading(DISAGREEMENTS_TITLE)
    shown = found if everything else found[:_ROWS]
    for each in shown:
        page.text(f"{each}.", lead="- ")
    page.more(len(found) - len(shown), "verdict")
