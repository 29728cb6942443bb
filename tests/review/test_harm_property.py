"""Random edits to sound fleets. The review sees no work; probe jobs, planned apart, judge it."""

import os
from copy import deepcopy
from itertools import product
from random import Random

import pytest

import apportion
from tests.audit.fleets import (
    check,
    cluster_queue,
    cohort,
    local_queue,
    namespace,
    on,
    propagation,
    topology,
)
from tests.builders import GPU, ONE_CLUSTER, cluster, flavor, job, manifest, node

ROUNDS = int(
    os.environ.get("APPORTION_ROUNDS", "1")
)  # fleets for each edit; raise it to search further
HOST = "kubernetes.io/hostname"
TAINT = {"key": "reserved", "effect": "NoSchedule"}
TOLERATION = {"key": "reserved", "operator": "Exists"}


class Fleet:
    """Teams in a tree of cohorts, whose quota leaves some of each flavor's GPUs spare."""

    def __init__(self, random):
        self.random = random
        self.flavors = [f"f{n}" for n in range(random.randint(1, 3))]
        self.teams = [f"t{n}" for n in range(random.randint(2, 3))]
        self.objects = [
            check("approval"),
            topology("racks", "rack"),
            cohort("left", parentName="all"),
        ]
        has_nodes, has_namespaces = random.random() < 0.75, random.random() < 0.75
        for name in self.flavors:
            taints = ["reserved"] if random.random() < 0.3 else []
            tolerations = [TOLERATION] if taints else []
            self.objects.append(flavor(name, nodeLabels={"pool": name}, tolerations=tolerations))
            size = random.choice([2, 4, 8])
            for n in range(16 // size if has_nodes else 0):
                self.objects.append(node(f"{name}-{n}", size, labels={"pool": name}, taints=taints))
        for index, team in enumerate(self.teams):
            flavors = (
                self.flavors
                if not index
                else random.sample(self.flavors, random.randint(1, len(self.flavors)))
            )
            quotas = {name: {"nominalQuota": random.randint(1, 4)} for name in flavors}
            spec = {"cohortName": random.choice(["all", "left"])} if random.random() < 0.8 else {}
            for quota in quotas.values() if spec and random.random() < 0.4 else ():
                quota[random.choice(["borrowingLimit", "lendingLimit"])] = 0
            if has_namespaces and random.random() < 0.5:
                spec["namespaceSelector"] = {"matchLabels": {"team": team}}
            self.objects += [cluster_queue(team, quotas, **spec), local_queue(team, team)]
            self.objects += [namespace(team, team=team)] if has_namespaces else []

    def any(self, *kinds):
        return self.random.choice([each for each in self.objects if each["kind"] in kinds])

    def spec(self, kind):
        return self.any(kind)["spec"]

    def group(self):
        return self.spec("ClusterQueue")["resourceGroups"][0]

    def quota(self):
        return self.random.choice(self.group()["flavors"])["resources"][0]

    def probes(self):
        sizes = [(3, 1), (5, 1), *((1, pods) for pods in (1, 2, 3, 4, 6, 9))]
        pools = [{}, *({"pool": name} for name in self.flavors)]
        shapes = [*product(pools, sizes), *(({HOST: f"f0-{n}"}, (3, 1)) for n in range(4))]
        for team, (index, (selector, (gpus, pods))) in product(self.teams, enumerate(shapes)):
            probe = job(f"p{index}", gpus, pods=pods, queue="main", nodeSelector=selector)
            probe["metadata"]["namespace"] = team
            yield probe


class Federation(Fleet):
    """Member clusters, and a policy that sends each job to one of some."""

    def __init__(self, random):
        self.random, self.names = random, ["east", "north", "west"]
        self.objects = []
        for name in self.names:
            self.objects += cluster(name, node(f"{name}-0", random.choice([2, 4, 8])))
        self.chosen = random.sample(self.names, random.randint(1, 2))
        self.objects.append(propagation("jobs", placement=ONE_CLUSTER | on(*self.chosen)))

    def placement(self):
        return self.spec("ClusterPropagationPolicy")["placement"]

    def probes(self):
        return [job(f"g{gpus}", gpus) for gpus in (1, 2, 4, 8)]


def delete(*kinds):
    return lambda fleet: fleet.objects.remove(fleet.any(*kinds))


def update(kind, **fields):
    return lambda fleet: fleet.spec(kind).update(fields)


def add_to_quota(amount):
    def edit(fleet):
        quota = fleet.quota()
        quota["nominalQuota"] = max(quota["nominalQuota"] + amount, 0)

    return edit


def lift_limits(fleet):
    quota = fleet.quota()
    quota.pop("borrowingLimit", None)
    quota.pop("lendingLimit", None)


def count_pods(fleet):
    group = fleet.group()
    group["coveredResources"].append("pods")
    for each in group["flavors"]:
        each["resources"].append({"name": "pods", "nominalQuota": 1})


def add_node(fleet):
    added = deepcopy(fleet.any("Node"))
    added["metadata"]["name"] = added["metadata"]["labels"][HOST] = "new"
    fleet.objects.append(added)


def add_lender(fleet):
    fleet.objects.append(cluster_queue("spare", {fleet.flavors[0]: 2}, cohortName="all"))


def limit(kind, **spec):
    limits = manifest("v1", kind, "limits", metadata={"namespace": "t0"}, spec=spec)
    return lambda fleet: fleet.objects.append(limits)


def set_gpus(amount):
    return lambda fleet: fleet.any("Node")["status"]["allocatable"].update({GPU: amount})


RISKS = {
    "cut a quota": add_to_quota(-1),
    "zero a quota": add_to_quota(-9),
    "stop borrowing": lambda fleet: fleet.quota().update(borrowingLimit=0),
    "stop lending": lambda fleet: fleet.quota().update(lendingLimit=0),
    "misspell a flavor": lambda fleet: fleet.group()["flavors"][0].update(name="f"),
    "drop a flavor": lambda fleet: fleet.group()["flavors"].pop(),
    "reorder flavors": lambda fleet: fleet.group()["flavors"].reverse(),
    "count pods": count_pods,
    "leave the cohort": update("ClusterQueue", cohortName=None),
    "detach a cohort": update("Cohort", parentName=None),
    "make a cycle": lambda fleet: fleet.objects.append(cohort("all", parentName="left")),
    "hold a queue": update("ClusterQueue", stopPolicy="Hold"),
    "hold a LocalQueue": update("LocalQueue", stopPolicy="HoldAndDrain"),
    "redirect a LocalQueue": update("LocalQueue", clusterQueue="t1"),
    "drop the selector": update("ClusterQueue", namespaceSelector=None),
    "narrow the selector": update(
        "ClusterQueue", namespaceSelector={"matchLabels": {"team": "t0"}}
    ),
    "relabel a namespace": lambda fleet: fleet.any("Namespace")["metadata"].update(labels={}),
    "add a check": update(
        "ClusterQueue", admissionChecksStrategy={"admissionChecks": [{"name": "approval"}]}
    ),
    "relabel a flavor": update("ResourceFlavor", nodeLabels={"pool": "f0"}),
    "taint a flavor": update("ResourceFlavor", nodeTaints=[TAINT]),
    "drop tolerations": update("ResourceFlavor", tolerations=[]),
    "give a flavor a topology": update("ResourceFlavor", topologyName="racks"),
    "taint a node": update("Node", taints=[TAINT]),
    "cordon a node": update("Node", unschedulable=True),
    "shrink a node": set_gpus(1),
    "relabel a node": lambda fleet: fleet.any("Node")["metadata"]["labels"].pop("pool"),
    "add a ResourceQuota": limit("ResourceQuota", hard={f"requests.{GPU}": 1}),
    "add a LimitRange": limit("LimitRange", limits=[{"type": "Container", "max": {GPU: 1}}]),
    "delete a node": delete("Node"),
    "delete a queue": delete("ClusterQueue", "LocalQueue"),
    "delete a flavor or cohort": delete("ResourceFlavor", "Cohort"),
}
GAINS = {
    "raise a quota": add_to_quota(3),
    "lift limits": lift_limits,
    "add a node": add_node,
    "enlarge a node": set_gpus(16),
    "add a lender": add_lender,
    "add a LocalQueue": lambda fleet: fleet.objects.append(local_queue("t0", "t0", "second")),
    "widen the selector": update("ClusterQueue", namespaceSelector={}),
    "join a cohort": lambda fleet: fleet.spec("ClusterQueue").setdefault("cohortName", "all"),
    "tolerate more": update("ResourceFlavor", tolerations=[{"operator": "Exists"}]),
    "untaint a node": update("Node", taints=[]),
    "annotate": lambda fleet: fleet.any("ClusterQueue")["metadata"].update(annotations={"a": "b"}),
}
FEDERATION_RISKS = {
    "name other clusters": lambda fleet: fleet.placement().update(on("north")),
    "exclude a cluster": lambda fleet: fleet.placement()["clusterAffinity"].update(
        exclude=fleet.chosen[:1]
    ),
    "taint a cluster": update("Cluster", taints=[TAINT]),
    "delete a cluster": delete("Cluster"),
    "delete the policy": delete("ClusterPropagationPolicy"),
    "add a rival": lambda fleet: fleet.objects.append(
        propagation("a", placement=ONE_CLUSTER | on("west"))
    ),
    "shrink a member's node": set_gpus(1),
}
FEDERATION_GAINS = {
    "name all clusters": lambda fleet: fleet.placement().update(on(*fleet.names)),
    "add a cluster": lambda fleet: fleet.objects.extend(cluster("south", node("s"))),
    "tolerate a taint": lambda fleet: fleet.placement().update(clusterTolerations=[TOLERATION]),
}


def edits(kind, name, edit):
    """Sound fleets, each with its objects before the edit. It may need a kind that some lack."""
    for seed in range(40 * ROUNDS):
        fleet = kind(Random(f"{name} {seed}"))
        before = deepcopy(fleet.objects)
        try:
            edit(fleet)
        except IndexError:
            continue
        assert [f for f in apportion.audit(before).rows() if f["severity"] != "note"] == []
        yield fleet, before


def running(objects, probes):
    try:
        plan = apportion.plan([*objects, *probes], isolated=True).to_dict()
    except apportion.InputError:
        return set()
    has_nodes = any(each["kind"] == "Node" for each in objects)
    keys = plan["workloads"].keys() | plan["bindings"].keys()
    return {
        key
        for key in keys - plan.get("undecided", {}).keys()
        if plan["workloads"].get(key, {}).get("state", "admitted") == "admitted"
        if not plan["bindings"].get(key, {}).get("unschedulable")
        if not has_nodes or plan["packing"].get(key, {}).get("unplaced") == 0
    }


def cases(of_fleets, of_federations):
    found = [(Fleet, *each) for each in of_fleets.items()]
    found += [(Federation, *each) for each in of_federations.items()]
    return pytest.mark.parametrize(("kind", "name", "edit"), found, ids=[each[1] for each in found])


@cases(RISKS, FEDERATION_RISKS)
def test_an_edit_that_stops_a_probe_is_harm(kind, name, edit):
    stopping = 0
    for fleet, before in edits(kind, name, edit):
        probes = list(fleet.probes())
        if name == "reorder flavors":  # Any new order strands a pod that names one host.
            probes = [each for each in probes if HOST not in str(each)]
        if stopped := running(before, probes) - running(fleet.objects, probes):
            assert apportion.diff(before, fleet.objects).harm, (
                sorted(stopped),
                before,
                fleet.objects,
            )
            if (stopping := stopping + 1) == ROUNDS:
                break
    assert stopping, "no fleet in which this edit stops a probe"


@cases(GAINS, FEDERATION_GAINS)
def test_a_pure_gain_is_no_harm(kind, name, edit):
    for _, (fleet, before) in zip(range(4 * ROUNDS), edits(kind, name, edit), strict=False):
        assert apportion.diff(before, fleet.objects).harm == [], (before, fleet.objects)
