"""A difference as text: for a terminal, or as Markdown."""

from collections.abc import Sequence
from itertools import groupby, zip_longest

from apportion._model.text import counted
from apportion._report.audit_text import findings_table, undecided_table, write_findings
from apportion._report.difference import Difference, Kind, UsageChange, WorkChange
from apportion._report.markdown import Markdown, fitted
from apportion._report.terminal import Page, listed
from apportion._report.undecided import write_undecided
from apportion._review import AccessChange, ConfigurationChanges, ObjectChange, QuotaChange

TITLES: dict[Kind, str] = {
    "preempted": "Preempted or evicted",
    "stops": "Stops",
    "shrinks": "Loses pods",
    "blocked": "Blocked by a disruption budget",
    "waits": "Waits",
    "undecided": "Becomes undecided",
    "moves": "Moves",
    "still-waits": "Waits for another reason",
    "removed": "No longer asked for",
    "grows": "Gains pods",
    "starts": "Starts",
}
STRANDED = "Admitted but unschedulable"
QUOTA_HEADER = ("queue", "namespaces", "flavor", "resource", "guaranteed", "at most", "harm")
ACCESS_HEADER = ("object", "change", "harm")
OBJECT_HEADER = ("object", "change")
USAGE_HEADER = ("queue", "flavor", "resource", "before", "after", "change", "borrowed")
QUOTA_TITLE, ACCESS_TITLE = "Quota", "Access, hardware and preemption"
_ROWS = 20


def title_of(change: WorkChange) -> str:
    if change.is_newly_stranded and change.change not in ("preempted", "stops", "shrinks"):
        return STRANDED
    was_undecided = change.before is not None and change.before.state == "undecided"
    return "May stop" if was_undecided and change.change == "undecided" else TITLES[change.change]


def by_title(difference: Difference) -> dict[str, list[WorkChange]]:
    """The work that changes, the harm first."""
    groups: dict[str, list[WorkChange]] = {}
    for change in sorted(difference.work, key=lambda each: not each.harm):
        groups.setdefault(title_of(change), []).append(change)
    return groups


def headline(difference: Difference) -> str:
    counts = [f"{title}: {len(group):,}." for title, group in by_title(difference).items()]
    if not counts:
        if difference.configuration:
            counts.append("The configuration changes, and no work in the input does.")
        elif difference.usage:
            counts.append("Only queue usage changes.")
        elif difference.new_findings or difference.gone_findings:
            counts.append("Only the findings of audit change.")
    if undecided := len(difference.undecided):
        counts.append(f"Cannot tell for {counted(undecided, 'piece')} of work.")
    if added := len(difference.new_warnings):
        counts.append(f"{'' if counts else 'No work changes. '}New warnings: {added:,}.")
    return " ".join(counts) or "No difference."


def verdict(difference: Difference) -> str:
    """One sentence on the harm, or "" if nothing differs."""
    if difference.harm:
        return f"Harm: {'; '.join(difference.harm)}."
    if difference.configuration is None and difference:
        return "No harm to the work. A saved plan has no configuration to compare."
    return "No harm." if difference else ""


def quota_row(quota: QuotaChange) -> tuple[str, ...]:
    guaranteed = _step(quota.guaranteed_before, quota.guaranteed_after)
    names = (quota.object, listed(quota.namespaces, 3), quota.flavor, quota.resource)
    return (*names, guaranteed, _step(quota.most_before, quota.most_after), _mark(quota.harm))


def access_row(access: AccessChange) -> tuple[str, ...]:
    return access.object, access.message, _mark(access.harm)


def object_row(change: ObjectChange) -> tuple[str, ...]:
    return change.object, f"{change.change} {', '.join(change.fields)}".strip()


def _step(before: str, after: str) -> str:
    return after if before == after else f"{before} -> {after}"


def _mark(harm: bool) -> str:
    return "harm" if harm else ""


def usage_row(usage: UsageChange) -> tuple[str, ...]:
    borrowed = _step(usage.borrowed_before, usage.borrowed_after)
    amounts = (usage.before, usage.after, usage.change, borrowed)
    return (usage.queue, usage.flavor, usage.resource, *amounts)


def sides(change: WorkChange) -> tuple[str, str]:
    """The status before and after, in words."""
    absent = "not asked for (absent, finished or suspended)"
    return str(change.before or absent), str(change.after or absent)


def to_table(page: Page, difference: Difference, *, everything: bool) -> str:
    most = None if everything else _ROWS
    page.text(headline(difference), 0)
    if difference:
        page.text(verdict(difference), 0)
    configuration = difference.configuration or ConfigurationChanges()
    _write_configuration(page, configuration, most)
    if difference.new_findings:
        page.heading("New findings")
        write_findings(page, difference.new_findings, everything=everything)
    if gone := difference.gone_findings:
        page.heading("Findings that go")
        for finding in gone[:most]:
            page.text(f"{finding.object} [{finding.rule}]: {finding.message}")
        _write_rest(page, gone, most)
    for title, changes in by_title(difference).items():
        page.heading(title)
        for change in changes[:most]:
            page.text(change.key)
            for lead, side in zip(("was: ", "now: "), sides(change), strict=True):
                page.text(side, 4, lead=lead)
        _write_rest(page, changes, most)
    write_undecided(page, difference.undecided, everything=everything)
    if difference.usage:
        page.heading("Queue usage")
        page.table(USAGE_HEADER, map(usage_row, difference.usage[:most]), right=(3, 4, 5, 6))
        _write_rest(page, difference.usage, most)
    return str(page)


def _write_configuration(page: Page, configuration: ConfigurationChanges, most: int | None) -> None:
    if configuration.objects:
        page.heading("Objects")
        page.table(None, map(object_row, configuration.objects[:most]))
        _write_rest(page, configuration.objects, most)
    shown = sorted(configuration.quota[:most], key=lambda each: each.object)
    for name, group in groupby(shown, lambda each: each.object):
        rows = list(map(quota_row, group))
        page.heading(f"{QUOTA_TITLE} of {name}" + (f", for {rows[0][1]}" if rows[0][1] else ""))
        page.table((*QUOTA_HEADER[2:-1], ""), (row[2:] for row in rows), right=(2, 3))
    _write_rest(page, configuration.quota, most)
    if configuration.access:
        page.heading(ACCESS_TITLE)
        for each in configuration.access[:most]:
            page.text(each.object + (" (harm)" if each.harm else ""))
            page.text(each.message, 4)
        _write_rest(page, configuration.access, most)


def _write_rest(page: Page, items: Sequence[object], most: int | None) -> None:
    if rest := len(items) - len(items[:most]):
        page.text(f"... and {rest:,} more; see --all")


def to_markdown(difference: Difference, *, everything: bool) -> str:
    configuration = difference.configuration or ConfigurationChanges()
    work = {
        title: [(change.key, *sides(change)) for change in changes]
        for title, changes in by_title(difference).items()
    }
    added = difference.new_warnings

    def write(markdown: Markdown) -> None:
        markdown.add(f"**apportion:** {headline(difference)}")
        markdown.bullets("Harm", difference.harm)
        if difference and not difference.harm:
            markdown.add(verdict(difference))
        markdown.table("Objects", OBJECT_HEADER, list(map(object_row, configuration.objects)))
        markdown.table(QUOTA_TITLE, QUOTA_HEADER, list(map(quota_row, configuration.quota)))
        markdown.table(ACCESS_TITLE, ACCESS_HEADER, list(map(access_row, configuration.access)))
        findings_table(markdown, "New findings", difference.new_findings)
        gone = [(each.rule, each.object, each.message) for each in difference.gone_findings]
        markdown.table("Findings that go", ("rule", "object", "problem"), gone)
        for title, rows in work.items():
            markdown.table(title, ("work", "before", "after"), rows)
        undecided_table(markdown, difference.undecided)
        markdown.table("Queue usage", USAGE_HEADER, list(map(usage_row, difference.usage)))
        markdown.bullets("New warnings", added)
        markdown.bullets("Warnings", sorted(set(difference.warnings).difference(added)))

    return fitted(write, everything=everything)


def flat_rows(difference: Difference) -> list[dict[str, object]]:
    configuration = difference.configuration or ConfigurationChanges()
    keys = (
        "section",
        "object",
        "change",
        "harm",
        "flavor",
        "resource",
        "before",
        "after",
        "message",
    )
    rows: list[tuple[object, ...]] = []
    for q in configuration.quota:
        for change, before, after, harm in (
            ("guaranteed", q.guaranteed_before, q.guaranteed_after, False),
            ("most", q.most_before, q.most_after, q.harm),
        ):
            if before != after:
                rows.append(("quota", q.object, change, harm, q.flavor, q.resource, before, after))
    no_amounts = (None,) * 4
    rows += (
        ("access", a.object, a.change, a.harm, *no_amounts, a.message) for a in configuration.access
    )
    for f in difference.new_findings:
        rows.append(("newFindings", f.object, f.rule, f.severity != "note", *no_amounts, f.message))
    for f in difference.gone_findings:
        rows.append(("goneFindings", f.object, f.rule, False, *no_amounts, f.message))
    rows += (("work", w.key, w.change, w.harm, None, None, *sides(w)) for w in difference.work)
    for u in difference.usage:
        name = f"ClusterQueue {u.queue}"
        rows.append(("usage", name, "reserved", False, u.flavor, u.resource, u.before, u.after))
    for o in configuration.objects:
        rows.append(
            ("objects", o.object, o.change, False, *no_amounts, ", ".join(o.fields) or None)
        )
    return [dict(zip_longest(keys, row)) for row in rows]
