"""The views of what `explain --namespace` found."""

from typing import Any

import msgspec

from apportion._analysis.recorded_state import RecordedState
from apportion._report.terminal import Page

_MOST_EVIDENCE = 20


class RecordedReport:
    def __init__(self, found: RecordedState) -> None:
        self._found = found

    @property
    def passes(self) -> bool:
        return self._found.state == "running"

    def document(self) -> dict[str, Any]:
        found = self._found
        return {
            "version": 1,
            "key": found.key,
            "namespace": found.namespace,
            "state": found.state,
            "answer": found.answer,
            "evidence": msgspec.to_builtins(found.evidence),
            "forAnAdmin": found.for_an_admin,
        }

    def text(self, page: Page, everything: bool) -> str:
        found = self._found
        page.heading(found.answer)
        if found.evidence:
            page.heading(f"What the cluster has recorded in {found.namespace}")
            shown = found.evidence if everything else found.evidence[:_MOST_EVIDENCE]
            for each in shown:
                when = f", {each.time}" if each.time else ""
                page.text(f"{each.object} ({each.source}{when}): {each.text}", lead="- ")
            page.more(len(found.evidence) - len(shown), "line")
        if found.for_an_admin:
            page.heading("What only an admin could tell")
            for line in found.for_an_admin:
                page.text(line, lead="- ")
            page.text("With read access to the whole cluster, this says so:")
            page.line(f"apportion explain {found.key} --context CONTEXT", indent=4)
        return str(page)
