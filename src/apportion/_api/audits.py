"""Auditing a fleet."""

from collections.abc import Iterable, Mapping, Sequence

from apportion._api.inputs import Edits, Sources, as_sources, read_inventory
from apportion._api.plans import PlanResult, make_plan, plan_options
from apportion._api.progress import Progress
from apportion._api.results import Result, Row, as_names
from apportion._audit import FleetSetup, find_all, read_setup
from apportion._engine import Options
from apportion._files.collector import collector_paused
from apportion._report.audit_text import AuditReport, report_of
from apportion._report.summary import stranded_work


class Audit(Result):
    """The findings for a fleet, as `apportion.audit` returns them."""

    def rows(self) -> list[Row]:
        """A flat dict for each finding."""
        findings: list[Row] = self.to_dict()["findings"]
        return findings


def audit(
    objects: Sources,
    *,
    ignore: str | Iterable[str] = (),
    clusters: Mapping[str, Sources] | None = None,
    with_: Sources = (),
    without: str | Iterable[str] = (),
    atomic: bool = False,
    isolated: bool = False,
    stages: str | Iterable[str] | None = None,
    strategy: str | None = None,
) -> Audit:
    """Find what is wrong with a fleet's queues, flavors, policies and work.

    `objects` are manifests as dicts, or the paths of files and folders. The keywords are the
    command's options, with `with_` for `--with`. Raises InputError if the input cannot be read.
    """
    options = plan_options(atomic=atomic, isolated=isolated, stages=stages, strategy=strategy)
    edits = Edits(as_sources(with_), as_names(without))
    with collector_paused():
        given = edits.apply(read_inventory(as_sources(objects), clusters or ()))
        return Audit(audit_setup(read_setup(given), options, as_names(ignore))[0])


def audit_setup(
    setup: FleetSetup, options: Options, ignore: Sequence[str], progress: Progress | None = None
) -> tuple[AuditReport, PlanResult]:
    planned = make_plan(setup.fleet, options, progress)
    outcome = planned.outcome
    findings, silenced = find_all(setup, outcome, stranded_work(outcome), ignore)
    return report_of(findings, silenced, outcome), planned
