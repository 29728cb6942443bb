"""What is on each node after a plan."""

from collections import Counter, defaultdict

from apportion._analysis.occupants import pods_in
from apportion._engine import Engine
from apportion._model.outcome import node_name


class Occupants:
    """Nodes are named `cluster/node`. A Pod that is part of no work goes by its own key."""

    def __init__(self, engine: Engine) -> None:
        self.on_node: defaultdict[str, set[str]] = defaultdict(set)
        # By work: how many of its Pods are bound to each node, and stay.
        self.bound: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for cluster in engine.clusters():
            for key, pods in pods_in(cluster):
                node = node_name(cluster.name, pods.node)
                self.on_node[node].add(key)
                if pods.is_bound:
                    self.bound[key][node] += 1
