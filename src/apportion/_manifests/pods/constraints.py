"""The hard constraints of a pod spec: on its node, and on the pods around it."""

from collections.abc import Iterable, Mapping

from apportion._manifests.pods.spec import PodAffinityTerm, PodSpec
from apportion._manifests.values import (
    LabelSelector,
    read_node_terms,
    read_selector,
    read_tolerations,
)
from apportion._model.frozen import Labels
from apportion._model.pods import HostPort, PodTerm, TopologySpread
from apportion._model.refusals import SchedulingGated
from apportion._model.selectors import (
    NodeClaim,
    NodeTerm,
    Operator,
    Requirement,
    Selector,
    node_named,
)

ANY_NODE = NodeClaim()


def node_claim(spec: PodSpec) -> NodeClaim:
    if not (spec.node_selector or spec.affinity or spec.tolerations or spec.node_name):
        return ANY_NODE
    required = spec.affinity.node_affinity.required if spec.affinity else None
    # An affinity with no terms matches no node, as does one empty term.
    terms = (read_node_terms(required) or (NodeTerm(),)) if required else ()
    if spec.node_name:
        named = node_named(spec.node_name)
        terms = tuple(NodeTerm(term.labels, named) for term in terms or (NodeTerm(),))
    selector = Labels(sorted((spec.node_selector or {}).items()))
    return NodeClaim(selector, terms, read_tolerations(spec.tolerations))


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    lasting, ports = spec.containers, []
    if spec.init_containers:
        lasting += tuple(each for each in spec.init_containers if each.restart_policy == "Always")
    for container in lasting:
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                ports.append(HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0"))
    return tuple(ports)


def pod_terms(
    terms: Iterable[PodAffinityTerm], namespace: str, labels: Mapping[str, str]
) -> tuple[PodTerm, ...]:
    return tuple(
        PodTerm(
            term.topology_key,
            _selector(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys),
            term.namespaces or (() if term.namespace_selector else (namespace,)),
            read_selector(term.namespace_selector) if term.namespace_selector else None,
        )
        for term in terms
    )


def spread(
    spec: PodSpec, labels: Mapping[str, str], when: str = "DoNotSchedule"
) -> tuple[TopologySpread, ...]:
    return tuple(
        TopologySpread(
            each.topology_key,
            _selector(each.label_selector, labels, each.match_label_keys),
            each.max_skew,
            max(each.min_domains, 1),
            each.node_affinity_policy == "Honor",
            each.node_taints_policy == "Honor",
        )
        for each in spec.topology_spread_constraints
        if each.when_unsatisfiable == when
    )


def gated(spec: PodSpec) -> SchedulingGated | None:
    """Kueue's own gates are what admission lifts. Nothing in a plan lifts another."""
    names = (gate.name for gate in spec.scheduling_gates)
    name = next((each for each in names if not each.startswith("kueue.x-k8s.io/")), None)
    return None if name is None else SchedulingGated(name)


def _selector(
    spec: LabelSelector | None,
    labels: Mapping[str, str],
    same: Iterable[str],
    different: Iterable[str] = (),
) -> Selector | None:
    if spec is None:
        return None
    keys: tuple[tuple[Operator, Iterable[str]], ...] = (("In", same), ("NotIn", different))
    own = [
        Requirement(key, operator, (labels[key],))
        for operator, names in keys
        for key in names
        if key in labels
    ]
    return Selector((*read_selector(spec).requirements, *own))
