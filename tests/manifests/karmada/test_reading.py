import pytest

from apportion._manifests.fields.checks import check_objects
from apportion._manifests.karmada import read_cluster, resource_of, warnings_for
from apportion._model.errors import InputError
from tests.manifests.karmada.reading import parsed, read
from tests.place.manifests import (
    APPLIED,
    DYNAMIC,
    EVEN,
    ONE_CLUSTER,
    binding,
    cluster,
    policy,
)

ON = {"ash": 3, "birch": 1}
EARLY, LATE = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"


def grouped(**clusters):
    groups = [{"affinityName": name, "clusterNames": [each]} for name, each in clusters.items()]
    return EVEN | {"clusterAffinities": groups}


def regrouped(**clusters):
    status = {"schedulerObservingAffinityName": "main"}
    applied = grouped(main="ash", spare="birch")
    return binding(grouped(**clusters), on=ON, applied=applied, status=status)


@pytest.mark.parametrize(
    "raw",
    [
        binding(on=ON),
        binding(replicas=0, on={}),
        binding(
            EVEN | ONE_CLUSTER,
            on=ON,
            applied=EVEN
            | {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]},
        ),
        binding(on=ON, rescheduleTriggeredAt=LATE, status={"lastScheduledTime": LATE}),
        binding(on=ON, rescheduleTriggeredAt=LATE),
        binding(on=ON, meta={"annotations": {APPLIED: "{"}}),
        regrouped(main="ash", spare="cedar"),
    ],
)
def test_a_binding_that_karmada_would_not_schedule_again_is_settled(raw):
    assert read(raw).skip_reason == "settled"


@pytest.mark.parametrize(
    "raw",
    [
        binding(),
        binding(replicas=5, on=ON),
        binding(DYNAMIC, on=ON, applied=EVEN),
        binding(on=ON, rescheduleTriggeredAt=LATE, status={"lastScheduledTime": EARLY}),
        regrouped(main="cedar", spare="birch"),
        regrouped(spare="birch"),
        binding(ONE_CLUSTER, on={"ash": 4}),
        binding(replicas=0, replicaRequirements=None, on={"ash": 0}),
    ],
)
def test_changed_and_duplicated_bindings_are_scheduled_again(raw):
    assert read(raw).skip_reason is None


@pytest.mark.parametrize(
    ("raw", "why"),
    [
        (binding(suspension={"scheduling": True}), "suspended"),
        (binding(meta={"deletionTimestamp": LATE}), "suspended"),
        (binding(schedulerName="other"), "other-scheduler"),
        (binding(None), "other-scheduler"),
        (binding(schedulerName="default-scheduler", suspension={"dispatching": True}), None),
    ],
)
def test_bindings_that_are_not_ours_to_schedule_are_left_alone(raw, why):
    assert read(raw).skip_reason == why


def test_a_cluster_resource_binding_has_no_namespace():
    raw = binding(resource={"apiVersion": "v1", "kind": "Namespace", "name": "lab"})
    assert resource_of(parsed(raw)).namespace == "lab"
    wide = raw | {"kind": "ClusterResourceBinding"}
    assert (resource_of(parsed(wide)).namespace, read(wide).kind) == ("", "Namespace")


def test_a_clusters_models_start_at_zero_and_its_old_zone_field_counts():
    models = [{"grade": g, "ranges": [{"name": "cpu", "min": m}]} for g, m in ((1, 8), (0, 2))]
    raw = cluster("ash", zone="a", resourceModels=models)
    raw["status"]["resourceSummary"] |= {
        "allocated": {"cpu": "1500m"},
        "allocating": {"cpu": 1},
        "allocatableModelings": [{"grade": 1, "count": 3}],
    }
    found = read_cluster(parsed(raw))
    assert (found.zones, found.used) == (("a",), {"cpu": 2500})
    assert [(g.lower_bounds["cpu"], g.nodes) for g in found.grades] == [(0, 0), (8000, 3)]


@pytest.mark.parametrize(
    ("raw", "field", "words"),
    [
        (binding(replicas=-1), "spec.replicas", "whole number"),
        (binding(resource={"name": "web"}), "spec.resource.apiVersion", "missing"),
        (binding(grouped(a="ash") | {"clusterAffinity": {}}), "clusterAffinities", "both"),
        (binding({"spreadConstraints": [{"minGroups": 3, "maxGroups": 2}]}), "maxGroups", "(3)"),
        (binding({"spreadConstraints": [{"spreadByField": "rack"}]}), "spreadByField", "region"),
        (binding({"replicaScheduling": {"replicaSchedulingType": "divided"}}), "Type", "Divided"),
        (binding(replicaRequirements={"resourceRequest": {"memory": "1GB"}}), "memory", "1Gi"),
        (binding("everywhere"), "spec.placement", "a mapping"),
    ],
)
def test_bad_input_names_the_object_and_the_field(raw, field, words):
    with pytest.raises(InputError) as caught:
        read(raw)
    error = caught.value
    assert (error.file, error.subject) == ("fleet.yaml", "ResourceBinding lab/web-deployment")
    assert error.field.endswith(field)
    assert words in error.problem


@pytest.mark.parametrize(
    ("raw", "field", "words"),
    [
        (policy({"clusterAfinity": {}}), "spec.placement.clusterAfinity", "clusterAffinity?"),
        (policy({"workloadAffinity": {"affinity": {}}}), "workloadAffinity", "not modelled"),
        (policy({"spreadConstraints": [{"spreadByField": "zone"}]}), "Constraints", "refuses"),
        (policy(priorty=1), "spec.priorty", "priority?"),
        (policy(preemption="Always"), "spec.preemption", "not modelled"),
        (policy(select={"namespace": "shop"}), "namespace", "selects nothing"),
        (binding(replica=2), "spec.replica", "replicas?"),
        (binding(components=[{"nam": "a"}]), "spec.components[0].nam", "name?"),
        (binding(replicaRequirements={"resourceRequests": {}}), "Requests", "resourceRequest?"),
        (binding(None), "spec.placement", "missing"),
        (cluster("ash", regoin="east"), "spec.regoin", "region?"),
    ],
)
def test_misspelt_and_unmodelled_fields_warn(raw, field, words):
    (warning,) = all_warnings(raw)
    assert warning.field.endswith(field)
    assert words in warning.message


def test_fields_that_do_not_bear_on_placement_are_quiet():
    quiet = [
        cluster("ash", syncMode="Push", proxyURL="", insecureSkipTLSVerification=False),
        policy(conflictResolution="Abort", preemption="Never", propagateDeps=True),
        binding(None, requiredBy=[{"name": "web"}]),
    ]
    assert [all_warnings(raw) for raw in quiet] == [[], [], []]


def all_warnings(raw):
    obj = parsed(raw)
    return list({*check_objects([obj]), *(warnings_for(obj) if obj.kind != "Cluster" else ())})
