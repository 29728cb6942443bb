"""`size`, for the command and for Python."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from msgspec.structs import replace

from apportion._api import simulations
from apportion._api.inputs import Sources, as_sources
from apportion._api.policies import Policy
from apportion._api.progress import Progress
from apportion._api.request_simulations import request_runs
from apportion._api.results import Result, Row, as_names, flat_row
from apportion._api.simulation_call import SimulateOptions, without_keys
from apportion._api.workers import ForkedWorkers
from apportion._files.cells import parse_number
from apportion._manifests import FleetObjects, kinds
from apportion._manifests.nodes import read_node
from apportion._manifests.objects import Object
from apportion._manifests.whatif.removals import find_node
from apportion._model.errors import InputError
from apportion._model.nodes import Node
from apportion._model.outcome import node_name
from apportion._report.sizing import size_document
from apportion._simulation.requests.replica import MOST_REPLICAS
from apportion._simulation.scenario import Scenario, build_scenario
from apportion._simulation.sizing.answers import MORE_LOAD, Sizer
from apportion._simulation.sizing.purchases import NodeKind, Purchases
from apportion._simulation.sizing.results import SizeResult
from apportion._simulation.sizing.targets import parse_target
from apportion._simulation.sizing.trials import JobTrials, find_queues

_EFFORT = 130_000  # in simulated jobs, which take about a minute of CPU
_OWN = ("target", "node_like", "catalog", "grow", "policy", "effort")


class SizeOptions:
    """The options that were given, named as the keywords of `size` are."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self.simulation = SimulateOptions(without_keys(keywords, *_OWN))
        given = {name: keywords[name] or () for name in _OWN}
        targets = list(map(parse_target, as_names(given["target"])))
        self._targets = list({each.text: each for each in targets}.values())
        if not self._targets:
            raise InputError("missing; name a wait such as 'p95<30m'", field="--target")
        self._prices = _prices(given["node_like"])
        self._catalog, self._grown = as_sources(given["catalog"]), as_names(given["grow"])
        self._policy: str = given["policy"] or ""
        self._effort = 1 if keywords["effort"] is None else keywords["effort"]
        if not 0 <= self._effort <= 1e6:
            raise InputError(f"expected 0 to 1,000,000, got {self._effort}", field="--effort")
        if (self._catalog or self._grown) and not self._prices:
            raise InputError("needs --node-like", field="--grow" if self._grown else "--catalog")

    def run(
        self, inputs: simulations.SimulationInputs, progress: Progress | None = None
    ) -> SizeResult:
        self.simulation.check(inputs)
        report = (progress or Progress()).begin
        sizer = Sizer(self._targets, round(_EFFORT * self._effort), ForkedWorkers, report)
        return (
            self._size_replicas(sizer, inputs)
            if inputs.requests
            else self._size_fleet(sizer, inputs)
        )

    def _size_replicas(self, sizer: Sizer, inputs: simulations.SimulationInputs) -> SizeResult:
        how = self.simulation
        if self._prices or any(each.queue for each in self._targets):
            option = "--node-like" if self._prices else "a queue in --target"
            raise InputError("applies to jobs, not to requests", field=option)
        most = {
            "replicas": [str(MOST_REPLICAS)]
        }  # so that any number of them may have the role prefill
        *_, run = request_runs([self._policy or "default"], how.counts | most, how.model).values()
        result = sizer.replicas(trace := inputs.request_trace(), run, how.first.settings)
        return replace(result, warnings=trace.notes)

    def _size_fleet(self, sizer: Sizer, inputs: simulations.SimulationInputs) -> SizeResult:
        if self._policy:
            raise InputError("needs a trace of requests", field="--policy")
        options, settings = self.simulation.first.options, self.simulation.first.settings
        objects = simulations.edited(inputs.fleet_objects(), self.simulation.first.edits)
        likes = self._find_nodes(objects, inputs)
        usual = build_scenario(objects, inputs.traces, settings, list(likes.values()))
        faster = [replace(each, at=each.at / MORE_LOAD) for each in usual.arrivals]
        loaded, warnings = replace(usual, arrivals=faster), list(map(str, usual.warnings))
        trials = JobTrials(usual, options, settings, self._targets)
        if likes:
            node_kinds = [
                NodeKind(name, obj.cluster, _as_read(obj, usual), self._prices[name])
                for name, obj in likes.items()
            ]
            grown = {q for name in self._grown for q in find_queues(usual, name, "--grow").values()}
            purchases = Purchases(usual, node_kinds, grown or trials.cluster_queues)
            warnings += [
                f"Node {kind.name}: no queue has a flavor for it, so more of them add no quota"
                for kind in purchases.kinds_without_quota()
            ]
            offer = purchases.offer(options, all_must_start=not trials.cluster_queues)
            result = sizer.nodes(trials, purchases, offer, usual, loaded)
        else:
            result = sizer.split(trials, usual, loaded)
        undecided = dict(sorted(simulations.undecided_work(usual, options).items()))
        return replace(result, undecided=undecided, warnings=tuple(warnings))

    def _find_nodes(
        self, fleet: FleetObjects, inputs: simulations.SimulationInputs
    ) -> dict[str, Object]:
        """The node that each `--node-like` names, in the catalog or else in the fleet."""
        catalog = simulations.read_inputs(self._catalog).fleet_objects(beside=inputs)
        listed = {node_name(o.cluster, o.name): o for o in catalog if o.group_kind == kinds.NODE}
        return {n: listed.get(n) or find_node(fleet, n, "--node-like") for n in self._prices}


def _as_read(obj: Object, scenario: Scenario) -> Node:
    """A node of the fleet has its DRA devices, which other objects describe."""
    if scenario.fleet.fleet_objects.get(obj.cluster, obj.ref) is obj:
        for event in scenario.initial_state:
            if isinstance(node := event.value, Node) and (event.cluster, node.name) == (
                obj.cluster,
                obj.name,
            ):
                return node
    return read_node(obj, [])


def _prices(given: Mapping[str, float] | str | Iterable[str]) -> dict[str, Fraction]:
    """By the name of the node, in order of name."""
    texts = (
        [f"{k}={v}" for k, v in given.items()] if isinstance(given, Mapping) else as_names(given)
    )
    prices = {}
    for name, _, text in sorted(each.partition("=") for each in texts):
        try:
            price = Fraction(parse_number(text.strip(), decimal_comma=False))
        except ValueError:
            price = Fraction()
        if price <= 0 or name in prices:
            problem = "is named twice" if name in prices else "needs a cost above 0, as in NODE=2.5"
            raise InputError(f"{name[:60]!r} {problem}", field="--node-like")
        prices[name] = price
    return prices


class Sizing(Result):
    """What `apportion.size` found."""

    def rows(self) -> list[Row]:
        """One for each point of the curve; or for today's quota, and the best split of it."""
        document = self.to_dict()
        if document["sized"] == "quota":
            changes = {f"{q['name']}.{q['flavor']}.{q['resource']}": q for q in document["quota"]}
            return [
                flat_row(document[point] | {"quota": {k: q[side] for k, q in changes.items()}})
                for point, side in (("today", "before"), ("answer", "after"))
            ]
        nothing = {name: 0 for point in document["curve"] for name in point["buy"]}
        return [flat_row(point | {"buy": nothing | point["buy"]}) for point in document["curve"]]


def size(
    objects: Sources = (),
    *,
    trace: Sources = (),
    target: str | Sequence[str],
    node_like: Mapping[str, float] | str | Iterable[str] = (),
    catalog: Sources = (),
    grow: str | Iterable[str] = (),
    effort: float | None = None,
    load: float | None = None,
    copies: int | None = None,
    seed: int | None = None,
    outage: str | Iterable[str] = (),
    queueing: str | None = None,
    run_time: str | None = None,
    estimates: float | None = None,
    checkpoint: str | None = None,
    clusters: Mapping[str, Sources] | None = None,
    with_: Sources = (),
    without: str | Iterable[str] = (),
    atomic: bool = False,
    stages: str | Iterable[str] | None = None,
    strategy: str | None = None,
    node_scorer: Policy | None = None,
    cluster_ranker: Policy | None = None,
    field: str | Iterable[str] = (),
    policy: str | None = None,
    prefill_replicas: int | None = None,
    routers: int | None = None,
    cache_blocks: int | None = None,
    prefill_rate: float | None = None,
    decode_time: float | None = None,
    max_running: int | None = None,
    prefill_chunk: int | None = None,
    transfer_rate: float | None = None,
) -> Sizing:
    """Find the nodes, quota or replicas that meet targets for the wait.

    The keywords are the command's options. `node_like` may map each node's name to its cost.
    """
    options = SizeOptions(without_keys(locals(), "objects", "trace", "clusters"))
    sources, traces, fields = as_sources(objects), as_sources(trace), options.simulation.fields
    inputs = simulations.read_inputs(sources, traces, clusters or (), fields)
    return Sizing(size_document(options.run(inputs)))
