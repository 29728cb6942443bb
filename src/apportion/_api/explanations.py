"""Explaining one piece of work, a Pod, a queue or a node."""

import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Protocol

from msgspec.structs import replace

from apportion._analysis import explanation as work
from apportion._analysis.overviews import node_overview, queue_overview
from apportion._analysis.recorded_state import recorded_state
from apportion._analysis.subjects import find_subject, submitted_work
from apportion._analysis.target import ExplainTarget, find_target
from apportion._analysis.trial import BlockedAt
from apportion._api.inputs import Edits, Sources, as_sources, read_inventory
from apportion._api.plans import make_plan, plan_options
from apportion._api.results import Result, Row, as_names
from apportion._engine import Engine, Options
from apportion._files.collector import collector_paused
from apportion._manifests import Fleet, FleetObjects, assemble
from apportion._manifests.values import latest_time
from apportion._model.errors import InputError
from apportion._model.events import Put
from apportion._model.nodes import Node
from apportion._model.outcome import scoped
from apportion._model.packing import pod_key
from apportion._model.pods import Pod
from apportion._model.queues import ClusterQueue, LocalQueue
from apportion._model.work import Work
from apportion._report.disrupted_work import DisruptedReport
from apportion._report.disruptions import disrupted_entries
from apportion._report.document import Json
from apportion._report.explanation import WorkReport
from apportion._report.explanation_rows import explanation_rows
from apportion._report.overviews import OverviewReport
from apportion._report.recorded_state import RecordedReport
from apportion._report.terminal import Page, listed


class Report(Protocol):
    """What `explain` found, whatever it was asked about."""

    @property
    def passes(self) -> bool:
        """Whether `--check` does."""

    def document(self) -> Json: ...
    def text(self, page: Page, everything: bool) -> str: ...


class Explanation(Result):
    """The answer and its evidence, as `apportion.explain` returns them."""

    @property
    def answer(self) -> str:
        """The one sentence that the command leads with."""
        return str(self.to_dict()["answer"])

    def rows(self) -> list[Row]:
        """A flat dict for each piece of evidence, with the same keys whatever its `section`."""
        return explanation_rows(self.to_dict())


def explain(
    key: str | None,
    objects: Sources,
    *,
    now: str | datetime | None = None,
    namespace: str = "",
    plans: int | None = None,
    clusters: Mapping[str, Sources] | None = None,
    with_: Sources = (),
    without: str | Iterable[str] = (),
    atomic: bool = False,
    isolated: bool = False,
    stages: str | Iterable[str] | None = None,
    strategy: str | None = None,
) -> Explanation:
    """Say why a piece of work waits or runs and what would help, or how a queue or a node stands.

    `key` names work, a Pod, a queue or a node; None means the one job that `with_` adds. `objects`
    are manifests as dicts, or paths. The keywords are the command's options, with `with_` for
    `--with`. Raises InputError if the input cannot be read, or has nothing of that name.
    """
    options = plan_options(atomic=atomic, isolated=isolated, stages=stages, strategy=strategy)
    edits, start = Edits(as_sources(with_), as_names(without)), parse_now(now)
    if plans is not None and plans < 0:
        raise InputError(f"expected 0 or more, got {plans}", field="plans")
    with collector_paused():
        given = read_inventory(as_sources(objects), clusters or ())
        found = prepare(given, namespace, edits, start)
    return Explanation(make_report(key, found, options, plans).document())


def parse_now(now: str | datetime | None) -> float | None:
    """Unix seconds. A time without a zone is in UTC, and `now` is the clock's."""
    if now is None or now == "now":
        return None if now is None else float(int(time.time()))
    text = now if isinstance(now, str) else now.isoformat()
    if not (seconds := latest_time([text])):
        problem = f"expected `now`, or a time such as 2026-01-31T12:00:00Z, got {text[:40]!r}"
        raise InputError(problem, field="--now")
    return seconds


def prepare(
    given: FleetObjects, namespace: str, edits: Edits, now: float | None
) -> Fleet | FleetObjects:
    """The fleet to plan, or the bare objects of one namespace, which is too little to plan."""
    if namespace := namespace or given.only_namespace:
        if edits:
            raise InputError(f"a what-if needs the whole cluster, and not only {namespace!r}")
        return replace(given, only_namespace=namespace)
    fleet = assemble(edits.apply(given))
    return fleet if now is None else replace(fleet, latest=now)


def make_report(
    key: str | None, given: Fleet | FleetObjects, options: Options, plans: int | None = None
) -> Report:
    """`plans` limits the search for remedies."""
    if isinstance(given, FleetObjects):
        return RecordedReport(recorded_state(key or "", given, given.only_namespace))
    key = _only_submitted(given) if key is None else key
    if given.fleet_objects.disrupted and (report := _disrupted(key, given, options, plans)):
        return report
    try:
        subject: ExplainTarget | Put | None = find_target(key, given.events, given.aliases)
    except InputError:
        subject = find_subject(key, given)
        if subject is None and (":" in key or any(each.cause for each in given.warnings)):
            return WorkReport(_found_by_planning(key, given, options, plans))
        if subject is None:
            raise
    if isinstance(subject, Put):
        return _overview(subject, given, options)
    assert subject is not None
    return WorkReport(work.explain(Engine(options), subject, given, plans))


def _disrupted(key: str, fleet: Fleet, options: Options, plans: int | None) -> Report | None:
    """For work whose Pods or members the what-if took. Lost work is in the fleet no longer."""
    disrupted = fleet.fleet_objects.disrupted
    aliases = {pod.key: work for work, each in disrupted.items() for pod in each.stopped}
    events = [*fleet.events, *(Put(Work(each)) for each in disrupted)]
    try:
        target = find_target(key, events, aliases | fleet.aliases)
    except InputError:
        return None
    if target.work not in disrupted:
        return None
    outcome = make_plan(fleet, options).outcome
    entry = disrupted_entries(outcome)[target.work]
    if entry.outcome in ("lost", "blocked"):
        found = work.WorkExplanation(
            target, BlockedAt.NOTHING, fleet.latest, 0, [], None, None, {}, {}
        )
        found.undecided = outcome.undecided.get(target.work)
    else:
        found = work.explain(Engine(options), target, fleet, plans)
    return DisruptedReport(found, entry)


def _only_submitted(fleet: Fleet) -> str:
    keys = submitted_work(fleet)
    if len(keys) != 1:
        found = f"it adds {listed(keys, 5)}" if keys else "it adds none"
        raise InputError(f"name what to explain, unless --with adds just one job; {found}")
    return keys[0]


def _found_by_planning(
    key: str, fleet: Fleet, options: Options, plans: int | None
) -> work.WorkExplanation:
    outcome = make_plan(fleet, options).outcome
    # A member's Workloads for single pods get their keys only once the work is placed.
    if key in outcome.workloads:
        target = ExplainTarget(outcome.workloads[key].work, key)
        return work.explain(Engine(options), target, fleet, plans)
    # An object that cannot be read as work reaches no stage.
    unread = [Put(Work(each)) for each in outcome.undecided]
    target = find_target(key, [*fleet.events, *unread], fleet.aliases)
    found = work.WorkExplanation(target, BlockedAt.NOTHING, fleet.latest, 0, [], None, None, {}, {})
    found.undecided = outcome.undecided[target.work]
    return found


def _overview(event: Put, fleet: Fleet, options: Options) -> OverviewReport:
    value = event.value
    if isinstance(value, ClusterQueue | LocalQueue):
        if "admit" not in options.stages:
            raise InputError("a queue is explained by the admit stage", field="--stages")
        outcome = make_plan(fleet, options).outcome
        return OverviewReport(queue_overview(value, event.cluster, outcome), outcome)
    pod = ""
    if isinstance(value, Pod):
        pod, name = scoped(event.cluster, pod_key(value)), value.node
        nodes = (each.value for each in fleet.events if each.cluster == event.cluster)
        found = [each for each in nodes if isinstance(each, Node) and each.name == name]
        if not found:
            raise InputError(f"{pod} is bound to the node {name}, which the input lacks")
        value = found[0]
    planned = make_plan(fleet, options)
    cluster = planned.engine.cluster(event.cluster)
    assert cluster is not None
    assert isinstance(value, Node)
    return OverviewReport(node_overview(value, cluster, fleet), planned.outcome, pod)
