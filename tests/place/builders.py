"""Clusters and bindings in the model's terms. CPU is in cores."""

from apportion._model.clusters import Binding, Cluster, Grade, Placement, ScheduleResult
from apportion._model.frozen import FrozenMap
from apportion._model.journal import Journal
from apportion._model.pods import PodRequirements
from apportion._place import Placer

DEPLOYMENT = ("apps/v1", "Deployment")


def cluster(name, cpu=10, used=0, pods=0, **fields):
    defaults = {
        "apis": frozenset({DEPLOYMENT}),
        "allocatable": FrozenMap(cpu=cpu * 1000, pods=1000),
        "used": FrozenMap(cpu=used * 1000, pods=pods),
    }
    return Cluster(name, **defaults | fields)


def grade(cpu, nodes):
    return Grade(FrozenMap(cpu=cpu * 1000), nodes)


def binding(replicas=1, cpu=1, division="dynamic", *, key="web", previous=(), on=None, **fields):
    """`on` holds further fields of the placement."""
    defaults = {
        "requirements": PodRequirements(FrozenMap(cpu=cpu * 1000)),
        "previous": FrozenMap(previous),
    }
    placement = Placement(division=division, **on or {})
    return Binding(key, *DEPLOYMENT, placement, replicas, **defaults | fields)


def placer_of(*clusters, nodes=None, journal=None):
    """`nodes` gives the node estimate of the clusters that have one."""
    placer = Placer(journal or Journal(), lambda name, _: nodes[name])
    for each in clusters:
        placer.put(each)
    for name in nodes or ():
        placer.set_nodes_known(name, True)
    return placer


def place(placer, work, now=0):
    result = placer.schedule(work)
    assert isinstance(result, ScheduleResult), result
    placer.assume(work, result, now)
    return result.clusters


def available(placer, cpu=1):
    return {fact.name: fact.available for fact in placer.explain(binding(cpu=cpu)).clusters}
