"""What the peers' webhooks would refuse."""

import pytest

import apportion
from harness.control_plane import ControlPlane, RequestFailed
from harness.kueue import Kueue, kueue_binary
from tests.audit.fleets import JOBS, POLICY_API, cohort, propagation, research, topology
from tests.builders import GPU, flavor, job, manifest, pod, workload

K = "kueue.x-k8s.io/"
HOST = "kubernetes.io/hostname"


def quota(**entry):
    return {"a100": {"nominalQuota": 4} | entry}


def grouped(*groups):
    return research(resourceGroups=list(groups))


def group(covered, listed, name="a100"):
    resources = [{"name": each, "nominalQuota": 1} for each in listed]
    return {"coveredResources": covered, "flavors": [{"name": name, "resources": resources}]}


def queued(labels=None, annotations=None, on_pods=None):
    made = job("j", pods=2, queue="main")
    made["metadata"]["labels"] |= labels or {}
    made["metadata"]["annotations"] = annotations or {}
    made["spec"]["template"]["metadata"] = {"annotations": on_pods or {}}
    return made


def requesting(**requests):
    made = workload("w", queue="main")
    container = made["spec"]["podSets"][0]["template"]["spec"]["containers"][0]
    container["resources"] = {"requests": requests}
    return made


def placed(**placement):
    return propagation("p", placement=placement)


REFUSED = [
    ("nominalQuota", research(-1)),
    ("borrowingLimit", research(quota(borrowingLimit=1))),
    ("lendingLimit", research(quota(lendingLimit=1))),
    ("lendingLimit", research(quota(lendingLimit=5), cohortName="c")),
    ("resources", grouped(group(["cpu", GPU], [GPU, "cpu"]))),
    ("resources", grouped(group(["cpu", GPU], ["cpu"]))),
    ("resourceGroups", grouped(group(["cpu"], ["cpu"]), group(["cpu"], ["cpu"], "b"))),
    ("resourceGroups", grouped(group(["cpu"], ["cpu"]), group([GPU], [GPU]))),
    ("cohortName", research(cohortName="Big Lab")),
    (
        "borrowWithinCohort",
        research(preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}),
    ),
    ("preference", research(flavorFungibility={"preference": "BorrowingOverPreemption"})),
    (
        "onFlavors",
        research(admissionChecksStrategy={"admissionChecks": [{"name": "a", "onFlavors": ["b"]}]}),
    ),
    (
        "matchExpressions[0]",
        research(namespaceSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}),
    ),
    ("weight", research(fairSharing={"weight": "1n"})),
    (
        "lendingLimit",
        cohort("c", resourceGroups=research(quota(lendingLimit=1))["spec"]["resourceGroups"]),
    ),
    ("nodeLabels", flavor(nodeLabels={"gpu": "a 100"})),
    ("topologyName", flavor(topologyName="t")),
    ("nodeTaints", flavor(nodeTaints=[{"key": "a", "effect": "NoSchedule"}] * 2)),
    ("tolerations[0]", flavor(tolerations=[{"key": "a", "operator": "Exists", "value": "b"}])),
    ("levels", topology("t", HOST, "rack")),
    ("levels", topology("t", "rack", "rack")),
    ("queue-name", queued({f"{K}queue-name": "Main_Queue"})),
    ("max-exec-time-seconds", queued({f"{K}max-exec-time-seconds": "0"})),
    ("job-min-parallelism", queued(annotations={f"{K}job-min-parallelism": "2"})),
    (
        "annotations",
        queued(on_pods={f"{K}podset-required-topology": "a", f"{K}podset-preferred-topology": "a"}),
    ),
    (
        "pod-group-total-count",
        pod("p", None, labels={f"{K}queue-name": "main", f"{K}pod-group-name": "g"}),
    ),
    ("pods", requesting(pods=1)),
    ("cpu", requesting(cpu=-1)),
    ("clusterAffinities", placed(clusterAffinity={}, clusterAffinities=[{"affinityName": "a"}])),
    ("spreadConstraints", placed(spreadConstraints=[{"spreadByField": "region"}])),
    ("maxGroups", placed(spreadConstraints=[{"minGroups": 2, "maxGroups": 1}])),
    (
        "fieldSelector",
        placed(
            clusterAffinity={
                "fieldSelector": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
            }
        ),
    ),
    ("resourceSelectors[0]", propagation("p", preemption="Always")),
    ("application", propagation("p", failover={"application": {"decisionConditions": {}}})),
    (
        "namespace",
        manifest(
            POLICY_API,
            "PropagationPolicy",
            "p",
            spec={"resourceSelectors": [JOBS | {"namespace": "b"}]},
        ),
    ),
]
ACCEPTED = [
    research(quota(borrowingLimit=9, lendingLimit=4), cohortName="c"),
    cohort(
        "c",
        parentName="d",
        resourceGroups=research(quota(lendingLimit=9))["spec"]["resourceGroups"],
    ),
    flavor(nodeLabels={"example.com/gpu": "A_100.x"}, tolerations=[{"operator": "Exists"}]),
    topology("t", "rack", HOST),
    queued({f"{K}max-exec-time-seconds": "1"}, {f"{K}job-min-parallelism": "1"}),
    propagation("p", JOBS | {"name": "j"}, preemption="Always"),
]


def refused_fields(*objects):
    findings = apportion.audit(objects).rows()
    return [each["about"] for each in findings if each["rule"] == "refused-by-webhook"]


@pytest.mark.parametrize(("field", "obj"), REFUSED, ids=[field for field, _ in REFUSED])
def test_a_refusal_names_the_field(field, obj):
    (found,) = refused_fields(obj)
    assert found.endswith(field)


def test_objects_at_the_edge_of_a_rule_are_accepted():
    assert refused_fields(*ACCEPTED) == []


def test_a_real_kueue_refuses_the_same_objects(tmp_path):
    kueue_binary()
    objects = [
        obj for obj in (*(obj for _, obj in REFUSED), *ACCEPTED) if obj["apiVersion"] != POLICY_API
    ]
    with ControlPlane(tmp_path) as plane:
        kueue = Kueue(plane, frameworks=["batch/job", "pod"])
        kueue.install()
        kueue.start()
        plane.namespace("default")
        verdicts = [is_refused(plane, obj) for obj in objects]
        kueue.stop()
    assert [
        obj
        for obj, refused in zip(objects, verdicts, strict=True)
        if refused != bool(refused_fields(obj))
    ] == []


def is_refused(plane, obj):
    version, kind = obj["apiVersion"], obj["kind"]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    scope = "/namespaces/default" if kind in ("Job", "Pod", "Workload") else ""
    plural = "topologies" if kind == "Topology" else f"{kind.lower()}s"
    try:
        plane.request("POST", f"{root}{scope}/{plural}?dryRun=All", obj)
    except RequestFailed as error:
        assert error.status in (403, 422), error
        return True
    return False


def test_a_job_that_exists_was_accepted():
    existing = queued(annotations={f"{K}job-min-parallelism": "2"})
    existing["metadata"]["uid"] = "1"
    assert refused_fields(existing) == []


def test_a_value_of_the_wrong_type_is_bad_input():
    with pytest.raises(apportion.InputError, match="nominalQuota"):
        apportion.audit(research("lots"))
