"""Generated fleets, and what any plan of one must respect."""

from collections import Counter

from hypothesis import strategies as st

from tests import builders as make
from tests.builders import GPU

PRIORITIES = (1, 2, 3)
POLICIES = st.fixed_dictionaries(
    {
        "withinClusterQueue": st.sampled_from(["Never", "LowerPriority"]),
        "reclaimWithinCohort": st.sampled_from(["Never", "LowerPriority", "Any"]),
    }
)


@st.composite
def fleets(draw, *, members=None, taints=False):
    """Queues over the hub's own nodes, some of them busy, or over two member clusters."""
    objects = [make.flavor(), *map(make.priority_class, PRIORITIES)]
    for name in "pq":
        strategy = draw(st.sampled_from(["BestEffortFIFO", "StrictFIFO"]))
        spec = {"cohortName": "all", "preemption": draw(POLICIES), "queueingStrategy": strategy}
        objects += make.queue(name, draw(st.integers(0, 10)), **spec)
    nodes = [
        make.node(f"n{index}", gpus, taints=["slow"] if taints and draw(st.booleans()) else [])
        for index, gpus in enumerate(draw(st.lists(st.integers(1, 6), min_size=2, max_size=5)))
    ]
    if draw(st.booleans()) if members is None else members:
        placement = draw(st.sampled_from([make.ONE_CLUSTER, make.BY_ROOM]))
        objects += [*make.cluster("east", *nodes[::2]), *make.cluster("west", *nodes[1::2])]
        objects.append(make.policy(placement))
    else:
        objects += [*nodes, *draw(_running(objects, nodes))]
    for index in range(draw(st.integers(1, 7))):
        wants = {"gpus": draw(st.integers(1, 5)), "pods": draw(st.integers(1, 3))}
        queue, priority = draw(st.sampled_from(["p", "q", None])), draw(st.sampled_from(PRIORITIES))
        objects.append(make.job(f"j{index}", **wants, queue=queue, at=index, priority=priority))
    return objects


@st.composite
def _running(draw, queues, nodes):
    objects, quota = [], total_quota(queues)
    for node in nodes:
        name, free = node["metadata"]["name"], node["status"]["allocatable"][GPU]
        for index, gpus in enumerate(draw(st.lists(st.integers(1, 3), max_size=3))):
            if gpus <= min(free, quota):
                free, quota = free - gpus, quota - gpus
                queue, priority = draw(st.sampled_from("pq")), draw(st.integers(0, 2))
                key = f"{name}-{index}"
                objects += make.running(key, gpus, queue=queue, on=name, priority=priority)
    return objects


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def total_quota(objects):
    return sum(
        each["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"]
        for each in of_kind(objects, "ClusterQueue")
    )


def gpus_of(pod_spec):
    return pod_spec["containers"][0]["resources"]["limits"][GPU]


def node_key(node):
    member = node["metadata"].get("annotations", {}).get(make.MEMBER)
    return f"{member}/{node['metadata']['name']}" if member else node["metadata"]["name"]


def free_gpus(objects, plan):
    """By node, once the victims have gone and the plan's pods have come."""
    free = Counter({node_key(n): n["status"]["allocatable"][GPU] for n in of_kind(objects, "Node")})
    preempted = {key for each in plan["packing"].values() for key in each.get("preempts", ())}
    for pod in of_kind(objects, "Pod"):
        owner = "default/" + pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"]
        is_restarted = "restartedAfter" in plan["workloads"][owner]
        if is_restarted or f"default/pod/{pod['metadata']['name']}" in preempted:
            for node in plan["packing"].get(owner, {"nodes": {}})["nodes"]:  # its replacement's
                free[node] -= gpus_of(pod["spec"])
        elif plan["workloads"][owner]["state"] == "admitted":
            free[pod["spec"]["nodeName"]] -= gpus_of(pod["spec"])
    for job in of_kind(objects, "Job"):
        entry = plan["packing"].get(f"default/job/{job['metadata']['name']}", {"nodes": {}})
        for node, pods in entry["nodes"].items():
            free[node] -= pods * gpus_of(job["spec"]["template"]["spec"])
    return free


def free_quota(objects, plan):
    rows = (
        each["flavorsReservation"][0]["resources"][0] for each in plan["clusterQueues"].values()
    )
    return total_quota(objects) - sum(int(row["total"]) for row in rows)


def runs(plan, key):
    packing = plan["packing"].get(key)
    admitted = plan["workloads"].get(key, {"state": "admitted"})["state"] == "admitted"
    return admitted and packing is not None and not packing["unplaced"]
