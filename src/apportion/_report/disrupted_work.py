"""The result of `apportion explain` for work whose Pods or members a what-if has taken away."""

from msgspec import to_builtins

from apportion._analysis.explanation import WorkExplanation
from apportion._report.disruptions import DisruptedEntry
from apportion._report.document import Json
from apportion._report.explanation import WorkReport
from apportion._report.terminal import Page

_PREDICATES = {"lost": "would be lost", "blocked": "cannot be evicted"}


class DisruptedReport:
    def __init__(self, explanation: WorkExplanation, entry: DisruptedEntry) -> None:
        self._report, self._entry = WorkReport(explanation), entry
        self._answer = ""  # unless the stages give it
        if predicate := _PREDICATES.get(entry.word):
            self._answer = f"{explanation.target.key} {predicate}: {entry.message}."

    @property
    def passes(self) -> bool:
        return not self._answer and self._report.passes

    def document(self) -> Json:
        document = self._report.document() | {"disrupted": to_builtins(self._entry)}
        if self._answer:
            document |= {"state": self._entry.outcome, "answer": self._answer}
        return document

    def text(self, page: Page, everything: bool) -> str:
        entry = self._entry
        if self._answer:
            page.heading(self._answer)
        else:
            self._report.text(page, everything)
        notes = list(entry.notes)
        if entry.gpu_hours_lost:
            notes.append(f"it loses the {entry.gpu_hours_lost:,g} GPU hours that it has run")
        if notes:
            page.heading("What the disruption costs it")
        for note in notes:
            page.text(note, lead="- ")
        return str(page)
