"""An audit's document, and its findings as text: for a terminal, or as Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from apportion._audit import Finding
from apportion._audit.findings import SEVERITIES
from apportion._model.outcome import Outcome
from apportion._model.text import counted
from apportion._report.markdown import Markdown, fitted
from apportion._report.terminal import Page, listed
from apportion._report.undecided import (
    UndecidedEntry,
    by_cause,
    commands_of,
    undecided_entries,
    write_undecided,
)

FINDING_HEADER = ("severity", "rule", "object", "problem", "effect", "fix")
_OF_ONE_RULE = 5


class AuditReport(Struct):
    version: int
    findings: list[Finding]  # the most severe first
    silenced: int
    undecided: dict[str, UndecidedEntry]
    warnings: list[str]

    @property
    def fails(self) -> bool:
        return bool(self.undecided) or any(each.severity != "note" for each in self.findings)


def report_of(findings: list[Finding], silenced: int, outcome: Outcome) -> AuditReport:
    warnings = [str(warning) for warning in outcome.warnings]
    return AuditReport(1, findings, silenced, undecided_entries(outcome.undecided), warnings)


def count_findings(findings: Sequence[Finding], adjective: str = "") -> list[str]:
    """Such as `2 errors` and `1 note`."""
    counts = Counter(each.severity for each in findings)
    return [counted(counts[name], f"{adjective}{name}") for name in SEVERITIES if counts[name]]


def headline(report: AuditReport) -> str:
    counts = count_findings(report.findings)
    if all(each.severity == "note" for each in report.findings):
        counts.insert(0, "No errors or warnings")
    counts += [f"{report.silenced:,} silenced"] if report.silenced else []
    undecided = len(report.undecided)
    unknown = f" Cannot tell for {counted(undecided, 'piece')} of work." if undecided else ""
    return f"{', '.join(counts)}.{unknown}"


def finding_row(finding: Finding) -> tuple[str, ...]:
    names = (finding.severity, finding.rule, finding.object)
    return (*names, finding.message, finding.effect, finding.fix)


def write_findings(page: Page, findings: Sequence[Finding], *, everything: bool) -> None:
    for group in _by_rule(findings):
        shown = group if everything else group[:_OF_ONE_RULE]
        for each in shown:
            page.text(f"{each.object} [{each.rule}]", lead=f"{each.severity}: ")
            page.text(each.message, 4)
            page.text(each.effect, 4, lead="effect: ")
            page.text(each.fix, 4, lead="fix: ")
        if rest := len(group) - len(shown):
            page.text(f"... and {rest:,} more of {group[0].rule}; see --all")


def findings_table(markdown: Markdown, title: str, findings: Sequence[Finding]) -> None:
    """The first findings of each rule come first, so that one rule does not hide the others."""
    groups = list(_by_rule(findings))
    first = [each for group in groups for each in group[:_OF_ONE_RULE]]
    rest = [each for group in groups for each in group[_OF_ONE_RULE:]]
    markdown.table(title, FINDING_HEADER, [finding_row(each) for each in first + rest])


def undecided_table(markdown: Markdown, entries: dict[str, UndecidedEntry]) -> None:
    rows = [(listed(keys, markdown.most), entry.message) for entry, keys in by_cause(entries)]
    markdown.table("Cannot tell", ("work", "why"), rows)
    markdown.bullets("To settle it, add the output of", commands_of(entries))


def _by_rule(findings: Sequence[Finding]) -> Iterator[list[Finding]]:
    groups: dict[tuple[str, str], list[Finding]] = {}
    for each in findings:
        groups.setdefault((each.severity, each.rule), []).append(each)
    return iter(groups.values())


def to_table(page: Page, report: AuditReport, *, everything: bool) -> str:
    page.text(headline(report), 0)
    if report.findings:
        page.blank()
    write_findings(page, report.findings, everything=everything)
    write_undecided(page, report.undecided, everything=everything)
    return str(page)


def to_markdown(report: AuditReport, *, everything: bool) -> str:
    def write(markdown: Markdown) -> None:
        markdown.add(f"**apportion audit:** {headline(report)}")
        findings_table(markdown, "Findings", report.findings)
        undecided_table(markdown, report.undecided)
        markdown.bullets("Warnings", report.warnings)

    return fitted(write, everything=everything)
