"""A dry run's verdicts, and the report that it ends with."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from apportion._model.text import counted

AGREED, TIMING, DIFFERED, NOT_COMPARED = VERDICTS = ("agreed", "timing", "differed", "not_compared")
_MOST_LISTED = 10  # for each cause
# The causes of timing and of differences, as the report words them.
CAUSES = {
    "batched-requeue": "work that it passed over was yet to be requeued",
    "earlier-state": "it was decided before a recent change",
    "preemptor-first": "a preemptor kept its place at the head of its queue",
    "quota": "apportion would not admit it, even if nothing else waited",
    "assignment": "apportion would choose other flavors or counts",
    "order": "apportion would serve other work first",
    "victims": "apportion would not evict it",
    "left-waiting": "apportion would admit it or preempt for it, and the other scheduler does not",
    "clusters": "apportion would choose other clusters or replicas",
    "node": "the Pod does not fit its node",
}


class Verdict(NamedTuple):
    name: str  # one of VERDICTS
    message: str = "apportion would do the same"
    cause: str = ""  # one of CAUSES


UNSEEN = Verdict(NOT_COMPARED, "the state just before it was not seen")


class DryRunReport:
    """Its size does not depend on the length of the run."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)  # by decision and verdict
        self._causes: dict[str, Counter[str]] = {TIMING: Counter(), DIFFERED: Counter()}
        self._listed: dict[str, list[str]] = defaultdict(list)

    def add(self, decision: str, subject: str, verdict: Verdict) -> None:
        self._counts[decision][verdict.name] += 1
        if verdict.cause:
            self._causes[verdict.name][verdict.cause] += 1
        if verdict.name == DIFFERED and len(listed := self._listed[verdict.cause]) < _MOST_LISTED:
            listed.append(f"{subject}: {verdict.message}")

    def totals(self) -> dict[str, int]:
        return {name: sum(each[name] for each in self._counts.values()) for name in VERDICTS}

    def lines(self) -> Iterator[str]:
        if not self._counts:
            yield "The dry run saw no decision to judge."
            return
        yield f"{'':10}" + "".join(f"{name.replace('_', ' '):>14}" for name in VERDICTS)
        for decision, counts in sorted(self._counts.items()):
            yield f"{decision:10}" + "".join(f"{counts[name]:14,}" for name in VERDICTS)
        if self._causes[TIMING]:
            yield from ("", "Timing:")
        for cause, count in sorted(self._causes[TIMING].items()):
            yield f"  {count:,} because {CAUSES[cause]}"
        if not self._causes[DIFFERED]:
            yield from ("", "Nothing differed.")
        for cause, count in sorted(self._causes[DIFFERED].items()):
            yield from ("", f"{counted(count, 'difference')} where {CAUSES[cause]}:")
            yield from (f"  {line}" for line in self._listed[cause])
            if count > _MOST_LISTED:
                yield f"  and {count - _MOST_LISTED:,} more, which are in the log"
