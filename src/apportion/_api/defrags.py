"""Finding the fewest moves."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from apportion._analysis.target import find_target
from apportion._analysis.undecided.missing import missing_pods
from apportion._api.inputs import Edits, Sources, as_sources, read_fleet
from apportion._api.plans import PlanResult, make_plan, plan_options
from apportion._api.progress import Progress
from apportion._api.results import Result, Row, as_names
from apportion._engine import Options
from apportion._files.collector import collector_paused
from apportion._manifests import Fleet, kinds
from apportion._manifests.disruption.pods import RunningPods
from apportion._manifests.selectors import parse_selector
from apportion._manifests.whatif.removals import find_cluster
from apportion._model.errors import InputError, InputWarning
from apportion._model.selectors import untolerated
from apportion._report.cluster_use import cluster_uses, main_resources
from apportion._report.defrag_document import DefragReport, member_report, node_report
from apportion._upkeep.defrag.balance import MemberUse
from apportion._upkeep.defrag.evictable import Protection
from apportion._upkeep.defrag.free_nodes import counted_nodes, free_nodes, has_gpus
from apportion._upkeep.defrag.layout import Layout, Rules
from apportion._upkeep.defrag.members import even_out
from apportion._upkeep.defrag.waiting_job import WaitingJob

_NO_PODS = "the input has none, so its nodes are taken to hold only what the plan starts"


class Defrag(Result):
    """The moves for a goal, as `apportion.defrag` returns them."""

    def rows(self) -> list[Row]:
        """A flat dict for each move, in order."""
        return [{"gpuHours": 0} | each for each in self.to_dict()["moves"]]


class DefragRequest(Struct, frozen=True, kw_only=True):
    """The command's own options."""

    free_nodes: int | None = None
    for_: str | None = None
    balance: bool = False
    selector: str | None = None
    member: str | None = None
    resource: str | None = None
    within: float | None = None
    protect: Iterable[str] = ()
    protect_priority: int | None = None
    max_moves: int | None = None
    weigh: str = "moves"
    context: str = ""  # that the steps name

    def __post_init__(self) -> None:
        if (self.free_nodes is not None) + (self.for_ is not None) + self.balance != 1:
            raise InputError("give one of --free-nodes N, --for KEY and --balance")
        for name, least in (("free_nodes", 1), ("max_moves", 0), ("within", 0)):
            if (value := getattr(self, name)) is not None and not least <= value < 2**31:
                raise InputError(f"expected at least {least}, got {value}", field=_option(name))
        if self.weigh not in ("moves", "gpu-hours"):
            raise InputError(f"expected moves or gpu-hours, got {self.weigh!r}", field="--weigh")
        for goal, names in (("free_nodes", "selector member"), ("balance", "resource within")):
            for name in () if getattr(self, goal) else names.split():
                if getattr(self, name) is not None:
                    raise InputError(f"applies only with {_option(goal)}", field=_option(name))

    @property
    def rules(self) -> Rules:
        selectors = [parse_selector(each, "--protect") for each in self.protect]
        protection = Protection(selectors, self.protect_priority)
        return Rules(protection, self.max_moves, self.weigh == "gpu-hours")


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def defrag(
    objects: Sources,
    *,
    free_nodes: int | None = None,
    for_: str | None = None,
    balance: bool = False,
    selector: str | None = None,
    member: str | None = None,
    resource: str | None = None,
    within: float | None = None,
    protect: str | Iterable[str] = (),
    protect_priority: int | None = None,
    max_moves: int | None = None,
    weigh: Literal["moves", "gpu-hours"] = "moves",
    clusters: Mapping[str, Sources] | None = None,
    with_: Sources = (),
    without: str | Iterable[str] = (),
    atomic: bool = False,
    strategy: str | None = None,
) -> Defrag:
    """Find the fewest moves that free nodes, let waiting work start, or even out the members.

    `objects` are manifests as dicts, or the paths of files and folders. The keywords are the
    command's options, with `for_` for `--for`. Raises InputError if the input cannot be read.
    """
    request = DefragRequest(
        free_nodes=free_nodes,
        for_=for_,
        balance=balance,
        selector=selector,
        member=member,
        resource=resource,
        within=within,
        protect=as_names(protect),
        protect_priority=protect_priority,
        max_moves=max_moves,
        weigh=weigh,
    )
    options = plan_options(atomic=atomic, isolated=False, stages=None, strategy=strategy)
    with collector_paused():
        edits = Edits(as_sources(with_), as_names(without))
        fleet = read_fleet(as_sources(objects), clusters or (), edits)
    return Defrag(find_moves(fleet, options, request))


def find_moves(
    fleet: Fleet, options: Options, request: DefragRequest, progress: Progress | None = None
) -> DefragReport:
    report = _find_moves(fleet, options, request, progress)
    report.max_moves = request.max_moves
    return report


def _find_moves(
    fleet: Fleet, options: Options, request: DefragRequest, progress: Progress | None
) -> DefragReport:
    rules, planned = request.rules, make_plan(fleet, options, progress)
    engine, outcome, running = planned.engine, planned.outcome, RunningPods(fleet)
    if progress:
        progress.begin("Searching for moves")
    if request.balance:
        resource, members = _members(planned, request.resource)
        within = (1 if request.within is None else request.within) / 100
        found = even_out(fleet, engine, outcome, members, resource, within, rules)
        return member_report(resource, found, running, outcome, request.context)
    if not any(each.knows_nodes for each in engine.clusters()):
        raise InputError(
            "the input has no Nodes; add the output of `kubectl get nodes,pods -A -o json`"
        )
    member = request.member and find_cluster(fleet.fleet_objects, request.member)
    for cause in missing_pods(fleet):
        if not member or member == cause.scope[0]:
            raise InputError(f"{cause.message}; add the output of `{cause.command}`")
    if not any(kinds.POD in each.kinds for each in fleet.fleet_objects.clusters.values()):
        outcome.warnings.append(InputWarning("Pods", "", _NO_PODS))
    how = outcome, request.context
    if request.for_ is not None:
        target = find_target(request.for_, fleet.events, fleet.aliases)
        answer = WaitingJob(running, engine, outcome, target, rules).make_room()
        return node_report("start", target.key, answer, *how, weighs_work=rules.weighs_work)
    layout = Layout(running, engine, outcome, rules)
    selector = None if request.selector is None else parse_selector(request.selector, "--selector")
    counted = counted_nodes(layout, selector, member)
    if not counted.any():
        raise InputError("no schedulable node is selected", field="--selector" if selector else "")
    nodes = (node for (_, node), counts in zip(layout.nodes.nodes, counted, strict=True) if counts)
    subject = "GPU node" if all(map(has_gpus, nodes)) else "node"
    answer = free_nodes(layout, counted, request.free_nodes or 0)
    return node_report("free-nodes", subject, answer, *how, weighs_work=rules.weighs_work)


def _members(planned: PlanResult, resource: str | None) -> tuple[str, dict[str, MemberUse]]:
    """The resource to even out, and the members that have some and take new work."""
    uses = cluster_uses(planned.engine, planned.fleet.events, planned.outcome)
    uses = [
        each
        for each in uses
        if each.cluster and not (each.cluster.deleting or untolerated(each.cluster.taints, ()))
    ]
    if len(uses) < 2:
        problem = f"needs two member clusters with no taint, and the input has {len(uses)}"
        raise InputError(problem, field="--balance")
    resource = resource or main_resources(uses)[0]
    members = {each.name: MemberUse(each.used, each.has) for each in uses if each.has[resource]}
    if len(members) < 2:
        problem = f"needs two member clusters that have {resource} and no taint, and the input has"
        raise InputError(f"{problem} {len(members)}", field="--balance")
    return resource, members
