"""The rules said plainly, one node and one pod at a time, to check the fast paths against."""

from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from apportion._model.pods import PodTemplate
from apportion._model.quantities import GPU, PODS
from apportion._model.selectors import untolerated


class Resident(NamedTuple):
    node: str
    template: PodTemplate
    device: int | None = None
    cores: tuple = ()
    terminating: bool = False


def deploy(strategy, nodes, count, limit):
    """Each node is (name, capacity, count, usage, rate). None if they do not fit."""
    added = Counter()

    def key(node):
        name, capacity, running, usage, rate = node
        left = capacity - added[name]
        if strategy == "auto":
            return running + added[name], -left, name
        if strategy == "global":
            return Fraction(usage) + Fraction(rate) * (added[name] + 1), -left, name
        return capacity, -usage, name

    cap = limit if strategy == "auto" and limit else float("inf")
    for _ in range(count):
        able = [n for n in nodes if added[n[0]] < n[1] and n[2] + added[n[0]] < cap]
        if not able:
            return None
        added[min(able, key=key)[0]] += 1
    return dict(added)


def is_overcommitted(node, residents):
    here = [each for each in residents if each.node == node.name]
    used, devices, cores = Counter({PODS: len(here)}), Counter(), Counter()
    for each in here:
        used.update(each.template.requirements.requests)
        cores.update(dict(each.cores))
        if each.template.requirements.gpu_share:
            devices[each.device] += each.template.requirements.gpu_share
    used[GPU] += len(devices)
    return (
        any(amount > node.allocatable.get(name, 0) for name, amount in used.items())
        or any(share > 1000 for share in devices.values())
        or any(shares > node.cpus.cores[core] for core, shares in cores.items())
    )


def resources_fit(node, residents, template):
    devices = range(node.allocatable.get(GPU, 0) + 1) if template.requirements.gpu_share else [None]
    trials = ([*residents, Resident(node.name, template, device)] for device in devices)
    return any(not is_overcommitted(node, trial) for trial in trials)


def is_selected(node, claim):
    return claim.selector.items() <= node.labels.items() and (
        not claim.affinity or any(term.matches(node.name, node.labels) for term in claim.affinity)
    )


def is_accepted(node, claim):
    return (
        is_selected(node, claim)
        and untolerated(node.taints, claim.tolerations) is None
        and all(any(t.matches(node.name, node.labels) for t in terms) for terms in claim.volumes)
    )


def admits(node, nodes, residents, template):
    """kube-scheduler's filters for one pod."""
    return (
        is_accepted(node, template.requirements.claim)
        and resources_fit(node, residents, template)
        and ports_are_free(node, residents, template)
        and affinity_holds(node, nodes, residents, template)
        and all(spread_holds(node, nodes, residents, template, each) for each in template.spread)
    )


def ports_are_free(node, residents, template):
    return not any(
        (one.port, one.protocol) == (other.port, other.protocol)
        and (one.address == other.address or "0.0.0.0" in (one.address, other.address))
        for each in residents
        if each.node == node.name
        for other in each.template.host_ports
        for one in template.host_ports
    )


def affinity_holds(node, nodes, residents, template):
    labels = {each.name: each.labels for each in nodes}

    def selects(term, pod):
        return pod.namespace in term.namespaces and term.selector.matches(pod.labels)

    def is_near(term, other):
        key = term.topology_key
        return key in node.labels and labels[other.node].get(key) == node.labels[key]

    for other in residents:
        for one, two in ((template, other.template), (other.template, template)):
            if any(selects(term, two) and is_near(term, other) for term in one.anti_affinity):
                return False
    terms = template.affinity
    if any(term.topology_key not in node.labels for term in terms):
        return False
    friends = [each for each in residents if all(selects(term, each.template) for term in terms)]
    if all(any(is_near(term, each) for each in friends) for term in terms):
        return True
    counted = any(term.topology_key in labels[each.node] for each in friends for term in terms)
    return not counted and all(selects(term, template) for term in terms)


def spread_holds(node, nodes, residents, template, constraint):
    key, claim = constraint.topology_key, template.requirements.claim
    if key not in node.labels:
        return False
    pods = {}
    for each in nodes:
        if (
            all(other.topology_key in each.labels for other in template.spread)
            and (not constraint.honor_affinity or is_selected(each, claim))
            and not (constraint.honor_taints and untolerated(each.taints, claim.tolerations))
        ):
            pods[each.labels[key]] = pods.get(each.labels[key], 0) + sum(
                (other.node, other.template.namespace) == (each.name, template.namespace)
                and not other.terminating
                and constraint.selector.matches(other.template.labels)
                for other in residents
            )
    fewest = min(pods.values()) if len(pods) >= constraint.min_domains else 0
    own = constraint.selector.matches(template.labels)
    return pods.get(node.labels[key], 0) + own - fewest <= constraint.max_skew
