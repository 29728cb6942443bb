"""The documents of `apportion drain`."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct, field

from apportion._manifests.disruption.owners import controller_of
from apportion._manifests.disruption.pods import RunningPods
from apportion._manifests.whatif.evictions import NodeId, has_volume
from apportion._model.disruptions import DRAIN_OUTCOMES
from apportion._model.nodes import is_in_service
from apportion._model.outcome import node_name
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import GPU, format_amount
from apportion._report.cluster_use import ClusterUse, cluster_uses, main_resources, node_amounts
from apportion._report.disruptions import DisruptedEntry, disrupted_entries, in_hours
from apportion._report.document import VERSION
from apportion._report.summary import in_gpus
from apportion._report.undecided import UndecidedEntry, undecided_entries
from apportion._upkeep.drain.batches import Batch
from apportion._upkeep.drain.cordon import Emptying
from apportion._upkeep.drain.run import Bystander, DrainPlan

_RESOURCES = 3


class DrainSummary(Struct, rename="camel"):
    """Pieces of work by outcome. Undecided work counts only as that."""

    moves: int
    waits: int
    lost: int
    blocked: int
    undecided: int
    gpu_hours_lost: float
    idle_gpus: float  # held by jobs that are left with only some of their pods


class Headroom(Struct, frozen=True):
    """Of one resource, on the nodes and clusters that still take work."""

    free: str
    share: float  # of all that they have


class EvictionEntry(Struct):
    pod: str
    work: str
    source: str = field(name="from")
    to: str | None  # None if no running pod replaces it
    evicted: bool  # false if its owner deletes it


class BatchEntry(Struct, rename="camel"):
    nodes: list[str]
    harm: str
    gpu_hours_lost: float
    commands: list[str]
    rounds: list[list[EvictionEntry]]


class DrainReport(Struct, rename="camel"):
    version: int
    nodes: list[str]
    members: list[str]
    summary: DrainSummary
    work: dict[str, DisruptedEntry]
    others: dict[str, Bystander]
    headroom: dict[str, Headroom]
    undecided: dict[str, UndecidedEntry]
    assumptions: list[str]
    warnings: list[str]
    cordon: list[str] = []  # the commands that come before the first batch
    batches: list[BatchEntry] = []
    if_cordoned: dict[str, Emptying] = {}

    @property
    def displaced(self) -> int:
        return sum(each.stops for each in self.others.values())

    @property
    def does_harm(self) -> bool:
        """Whether some work is known not to move."""
        s = self.summary
        return bool(s.lost or s.waits or s.blocked or self.displaced)

    @property
    def passes(self) -> bool:
        all_moves = all(each.outcome == "moves" for each in self.work.values())
        return all_moves and not (self.undecided or self.displaced)


class EachReport(Struct):
    version: int
    each: str
    order: list[str]  # the cases, the worst first
    cases: dict[str, DrainReport]
    undecided: dict[str, UndecidedEntry]
    assumptions: list[str]
    warnings: list[str]

    @property
    def passes(self) -> bool:
        return all(each.passes for each in self.cases.values())


def drain_report(plan: DrainPlan) -> DrainReport:
    outcome, work = plan.outcome, disrupted_entries(plan.outcome)
    counts = Counter(each.word for each in work.values())
    idle = sum(each.idle_milli_gpus for each in outcome.packing.values() if each.work in work)
    summary = DrainSummary(
        **{name: counts[name] for name in (*DRAIN_OUTCOMES, "undecided")},
        gpu_hours_lost=in_hours(sum(e.disruption.gpu_seconds for e in outcome.disrupted.values())),
        idle_gpus=in_gpus(idle),
    )
    return DrainReport(
        VERSION,
        [node_name(node.cluster, node.name) for node in plan.target.nodes],
        list(plan.target.members),
        summary,
        work,
        plan.others,
        _headroom(cluster_uses(plan.engine, plan.fleet.events, outcome)),
        undecided_entries(dict(sorted(outcome.undecided.items()))),
        plan.assumptions,
        [str(each) for each in outcome.warnings],
    )


def add_batches(report: DrainReport, batches: Sequence[Batch], running: RunningPods) -> None:
    report.cordon = list(_commands("cordon", sorted(n for each in batches for n in each.nodes)))
    for batch in batches:
        pods = [pod.obj for node in batch.nodes for pod in running.on(*node)]
        flags = ["--ignore-daemonsets"]
        flags += ["--delete-emptydir-data"] * any(has_volume(pod, "emptyDir") for pod in pods)
        flags += ["--force"] * any(controller_of(pod) is None for pod in pods)
        rounds = [
            [
                EvictionEntry(
                    (pod := step.pod).key,
                    step.work,
                    node_name(pod.cluster, pod.node),
                    step.to or None,
                    pod.is_evicted,
                )
                for step in steps
            ]
            for steps in batch.rounds
        ]
        nodes = [node_name(*each) for each in batch.nodes]
        commands = list(_commands("drain", batch.nodes, flags))
        hours = in_hours(batch.gpu_seconds)
        report.batches.append(BatchEntry(nodes, batch.harm, hours, commands, rounds))


def each_report(what: str, cases: Mapping[str, DrainReport]) -> EachReport:
    order = sorted(cases, key=lambda name: _severity(cases[name]), reverse=True)
    undecided = {key: e for name in order[::-1] for key, e in cases[name].undecided.items()}
    return EachReport(
        VERSION,
        what,
        order,
        {name: cases[name] for name in order},
        dict(sorted(undecided.items())),
        sorted({each for case in cases.values() for each in case.assumptions}),
        sorted({each for case in cases.values() for each in case.warnings}),
    )


def _severity(case: DrainReport) -> tuple[float, ...]:
    """By the work that does not move, then the GPU hours lost, then the least headroom."""
    s = case.summary
    least = min((each.share for each in case.headroom.values()), default=0)
    down = s.lost + s.waits + s.blocked + case.displaced
    return down, s.lost, len(case.undecided), s.gpu_hours_lost, -least, s.moves


def _commands(verb: str, nodes: Iterable[NodeId], flags: Sequence[str] = ()) -> Iterator[str]:
    """One for each cluster. A member's context is taken as its name."""
    by_cluster: dict[str, list[str]] = {}
    for cluster, name in nodes:
        by_cluster.setdefault(cluster, []).append(name)
    for cluster, names in by_cluster.items():
        context = [f"--context={cluster}"] if cluster else []
        end = ["--"] * any(name.startswith("-") for name in names)
        yield shlex.join(["kubectl", verb, *context, *flags, *end, *names])


def _headroom(uses: Sequence[ClusterUse]) -> dict[str, Headroom]:
    free, total = Counter[str](), Counter[str]()
    for use in uses:
        open_nodes = (each for each in use.nodes or () if is_in_service(each.node))
        for used, has in (
            [(use.used, use.has)] if use.nodes is None else map(node_amounts, open_nodes)
        ):
            total.update(has)
            free.update({name: max(n - used.get(name, 0), 0) for name, n in has.items()})
    return {
        name: Headroom(_amount(name, free[name]), round(free[name] / total[name], 4))
        for name in main_resources(uses)[:_RESOURCES]
        if total[name]
    }


def _amount(resource: str, amount: int) -> str:
    return format_amount(resource, amount // WHOLE_GPU if resource == GPU else amount)
