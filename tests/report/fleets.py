"""Inputs whose plans both the terminal and the page must present."""

from tests.builders import (
    cluster,
    flavor,
    inside,
    job,
    manifest,
    node,
    pod,
    policy,
    priority_class,
    queue,
    running,
    workload,
)
from tests.simulation.fleets import PREEMPTS, quota


def queued_in_members():
    """Four jobs of the hub. Each of two members has nodes for two, and quota for one."""
    fleet = [policy(), *(job(f"j{n}", 3, queue="team", at=n) for n in range(4))]
    for name in "east", "west":
        fleet += cluster(name, node("a"), node("b")) + inside(name, flavor(), *queue("team", 4))
    return fleet


_REFUSED = {"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "not now"}
# An input, and what is said of it.
NOTEWORTHY = {
    "assumptions": (
        [*quota(4), node("n"), job("j", queue="main"), manifest("example.com/v1", "Widget", "w")],
        "Assumes that kube-scheduler",
        "Modelled on Kueue",
        "No Kueue Configuration was given",
        "1 Widget",
    ),
    "undecided": ([*queue("q", 4), job("j", queue="q")], "Cannot tell for 1 piece", "kubectl get"),
    "verdicts": (
        [*quota(4), workload("w", queue="main") | {"status": {"conditions": [_REFUSED]}}],
        "Agrees with 0 of",
        "The cluster says otherwise",
        "not now",
    ),
    "partial": ([node("n"), job("j", 3, pods=2)], "Jobs with only some of their pods", "1 of 2 3"),
    "preempted": (
        [node("n"), priority_class(9), pod("low", "n", 4), job("j", 4, priority=9)],
        "Preempted Pods",
        "default/pod/low n default/job/j",
    ),
    "evicted": (
        [
            *quota(4, **PREEMPTS),
            *running("low", 4, queue="main", on="n"),
            workload("high", 4, queue="main", priority=9),
        ],
        "Evicted",
        "it waits:",
    ),
}
