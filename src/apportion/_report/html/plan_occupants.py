"""What is on each node after a plan."""

from collections import Counter, defaultdict

from apportion._engine import Engine
from apportion._manifests import Fleet
from apportion._model.outcome import Outcome, node_name, scoped
from apportion._model.packing import pod_key
from apportion._model.pods import Pod


class Occupants:
    """Nodes are named `cluster/node`. A Pod that is part of no work goes by its own key."""

    def __init__(self, engine: Engine, fleet: Fleet, outcome: Outcome) -> None:
        self.on_node: defaultdict[str, set[str]] = defaultdict(set)
        # By work: how many of its Pods are bound to each node, and stay.
        self.bound: defaultdict[str, Counter[str]] = defaultdict(Counter)
        gone = {key for each in outcome.packing.values() for key, _, _ in each.preempted}
        victims = {k for k, e in outcome.workloads.items() if e.eviction or e.restarted_after}
        for event in fleet.events:
            if isinstance(pod := event.value, Pod):
                key = scoped(event.cluster, pod_key(pod))
                if key in gone or pod.owner in victims:
                    continue
                cluster = engine.cluster(event.cluster)
                unit = cluster.units.get(pod.owner) if cluster else None
                key = unit.work.key if unit else pod.owner or key
                node = node_name(event.cluster, pod.node)
                self.on_node[node].add(key)
                self.bound[key][node] += 1
        for each in () if engine.options.isolated else outcome.packing.values():
            for node in each.nodes:
                self.on_node[node].add(each.work)
