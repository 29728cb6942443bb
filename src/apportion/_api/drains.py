"""Draining nodes or a member cluster, or each of them in turn."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from apportion._api.explanations import parse_now
from apportion._api.inputs import Edits, Sources, as_sources, read_inventory
from apportion._api.plans import plan_options
from apportion._api.progress import Progress
from apportion._api.results import Result, Row, as_names
from apportion._engine import Options
from apportion._files.collector import collector_paused
from apportion._manifests import FleetObjects
from apportion._model.errors import InputError
from apportion._report.drain import DrainReport, EachReport, add_batches, drain_report, each_report
from apportion._report.terminal import with_count
from apportion._upkeep.drain import selection
from apportion._upkeep.drain.run import Drainer


class DrainQuestion(Struct, frozen=True):
    """The options that say what is taken down. Just one of the first four is given."""

    node: Sequence[str] = ()
    selector: str | None = None
    member: str | None = None
    each: str | None = None
    outage: bool = False
    now: float | None = None

    def __post_init__(self) -> None:
        if (
            sum(e is not None for e in (self.node or None, self.selector, self.member, self.each))
            != 1
        ):
            raise InputError("expected one of --node, --selector, --member and --each")


class Drain(Result):
    """What becomes of the work, as `apportion.drain` returns it."""

    def __init__(self, report: DrainReport | EachReport) -> None:
        super().__init__(report)
        self._report = report

    @property
    def passes(self) -> bool:
        """Whether all work moves, as for `--check`."""
        return self._report.passes

    def rows(self) -> list[Row]:
        """A flat dict for each piece of work. Under `each`, for each of them in each `case`."""
        if isinstance(report := self._report, DrainReport):
            return _rows(report)
        return [{"case": name, **row} for name, case in report.cases.items() for row in _rows(case)]


def _rows(report: DrainReport) -> list[Row]:
    return [
        {
            "key": key,
            "outcome": each.outcome,
            "undecided": each.undecided,
            "reason": each.reason or None,
            "message": each.message,
            "pods": len(each.pods),
            "from": ", ".join(with_count(*place) for place in each.source.items()) or None,
            "to": ", ".join(with_count(*place) for place in each.to.items()) or None,
            "requeued": each.requeued,
            "gpuHoursLost": each.gpu_hours_lost,
        }
        for key, each in report.work.items()
    ]


def drain(
    objects: Sources,
    *,
    node: str | Iterable[str] = (),
    selector: str | None = None,
    member: str | None = None,
    each: str | None = None,
    outage: bool = False,
    now: str | datetime | None = None,
    clusters: Mapping[str, Sources] | None = None,
    with_: Sources = (),
    without: str | Iterable[str] = (),
    atomic: bool = False,
    strategy: str | None = None,
) -> Drain:
    """Tell whether the work on some nodes or in a member moves, waits, is lost or is blocked.

    `objects` are manifests as dicts, or the paths of files and folders. The keywords are the
    command's options, with `with_` for `--with`. Raises InputError if the input cannot be read, or
    lacks what is to be drained.
    """
    options = plan_options(atomic=atomic, isolated=False, stages=None, strategy=strategy)
    question = DrainQuestion(as_names(node), selector, member, each, outage, parse_now(now))
    edits = Edits(as_sources(with_), as_names(without))
    with collector_paused():
        given = edits.apply(read_inventory(as_sources(objects), clusters or ()))
    return Drain(answer_drain(given, question, options))


def answer_drain(
    given: FleetObjects, question: DrainQuestion, options: Options, progress: Progress | None = None
) -> DrainReport | EachReport:
    if given.only_namespace:
        raise InputError(f"a drain needs the whole cluster, and not only {given.only_namespace!r}")
    if question.each is not None:
        targets, cases = selection.each_target(given, question.each), dict[str, DrainReport]()
        if progress:
            progress.begin(f"Cases tried, of {len(targets):,}", lambda: len(cases))
        drainer = Drainer(given, options, question.now)
        for name, each in targets.items():
            cases[name] = drain_report(
                drainer.drain(each, budgets=not question.outage, failover=True)
            )
        return each_report(question.each, cases)
    if question.member is not None:
        target = selection.named_member(given, question.member)
    elif question.selector is not None:
        target = selection.selected_nodes(given, question.selector)
    else:
        target = selection.named_nodes(given, question.node)
    if progress:
        progress.begin("Planning")
    drainer = Drainer(given, options, question.now)
    plan = drainer.drain(target, budgets=not question.outage, failover=question.outage)
    batches = [] if question.outage else drainer.batches(plan)
    report = drain_report(plan)
    if batches:
        add_batches(report, batches, drainer.running)
        report.if_cordoned = drainer.emptying(target)
    return report
