"""The `kueue_*` metrics, after one Job has finished, one was preempted and others wait."""

from contextlib import suppress
from math import inf
from pprint import pformat

import pytest
from prometheus_client.parser import text_string_to_metric_families

from apportion._controller.kueue_metrics.families import FAMILIES
from harness.control_plane import ControlPlane, wait_until
from harness.kueue import Kueue, kueue_binary
from tests import builders
from tests.builders import GPU, KUEUE, manifest
from tests.controller.cluster import Cluster, name_of
from tests.controller.objects import PREEMPTING, job, kueue_config, queue, urgent, workload
from tests.controller.reconcilers.test_kueue_status import set_ready, until_state

pytestmark = pytest.mark.server

FAIR_SHARING = {"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}}
GATE = "kueue.x-k8s.io/admission"


def queued_pod():
    """As a webhook leaves it."""
    labels = {"kueue.x-k8s.io/queue-name": "lender", "kueue.x-k8s.io/managed": "true"}
    metadata = {"labels": labels, "finalizers": ["kueue.x-k8s.io/managed"]}
    spec = builders.pod_spec(1, schedulingGates=[{"name": GATE}])
    return manifest("v1", "Pod", "single", metadata=metadata, spec=spec)


def play(cluster):
    lender = builders.queue("lender", 4, cohortName="root")
    lender[0]["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["lendingLimit"] = 1
    check = manifest(KUEUE, "AdmissionCheck", "budget", spec={"controllerName": "example.com/b"})
    rules = {"admissionChecks": [{"name": "budget"}]}
    cluster.create(
        manifest(KUEUE, "Cohort", "root", spec={}),
        manifest(KUEUE, "Cohort", "lab", spec={"parentName": "root"}),
        *queue(2, cohortName="lab", **PREEMPTING),
        *lender,
        *builders.queue("stopped", 1, stopPolicy="Hold"),
        check | {"status": {"conditions": []}},
        *builders.queue("checked", 1, admissionChecksStrategy=rules),
        urgent(),
    )
    cluster.add_condition("AdmissionCheck", "budget", "Active")
    for name in ("team", "lender", "checked"):
        cluster.until_holds("ClusterQueue", name, "Active")
    for name in ("done", "low"):
        cluster.create(job(name, 2))
        made = cluster.workload_of(name)
        set_ready(cluster, name, True)
        until_state(cluster, made, "PodsReady", "True", "Started")
        if name == "done":
            cluster.set_status("Pod", name_of(cluster.pods_of(name)[0]), phase="Succeeded")
            cluster.until_holds("Workload", made, "Finished")
    cluster.create(job("high", 2, priority_class="urgent"))
    cluster.until_holds("Workload", cluster.workload_of("high"), "Admitted")
    until_state(cluster, made, "QuotaReserved", "False", "WaitingForQuota")
    cluster.create(workload("borrows"))
    cluster.until_holds("Workload", "borrows", "Admitted")
    cluster.create(workload("held", queue="stopped"), workload("checks", queue="checked"))
    reserved = cluster.until(
        "Workload", "checks", lambda w: "admissionChecks" in w.get("status", {})
    )
    cluster.until_holds("Workload", "checks", "QuotaReserved")
    states = [each | {"state": "Ready"} for each in reserved["status"]["admissionChecks"]]
    cluster.set_status("Workload", "checks", admissionChecks=states)
    cluster.until_holds("Workload", "checks", "Admitted")
    until_state(cluster, "held", "QuotaReserved", "False", "Suspended")
    cluster.create(queued_pod())
    cluster.until("Pod", "single", lambda pod: not pod["spec"].get("schedulingGates"))


def scrape(controller):
    families = text_string_to_metric_families(controller.get("/metrics")[1])
    samples = (each for family in families for each in family.samples)
    return {series(s.name, s.labels): s.value for s in samples if s.name.startswith("kueue_")}


def series(name, labels):
    return name.removeprefix("kueue_"), tuple(sorted(labels.items()))


def leaders(name, /, **labels):
    return series(name, labels | {"replica_role": "leader"})


@pytest.fixture
def controller(cluster, start):
    frameworks = "integrations: {frameworks: [batch/job, pod]}"
    cluster.create(kueue_config(f"fairSharing: {FAIR_SHARING['fairSharing']}\n{frameworks}"))
    running = start("--stages=admit").deciding()
    play(cluster)
    running.at_rest()
    return running


def test_every_family_is_served_and_goes_with_its_queue(cluster, controller):
    found = scrape(controller)
    served = {name.removesuffix("_count") for name, _ in found}
    assert served >= {*FAMILIES, "build_info"}
    team, quota = {"cluster_queue": "team"}, {"flavor": "plain", "resource": GPU}
    local, plain = {"name": "team", "namespace": "default"}, {"priority_class": ""}
    preempted = {"reason": "Preempted", "underlying_cause": ""}
    waits = {"reason": "NoReservation", "underlying_cause": "WaitingForQuota"}
    expected = {
        leaders("admitted_workloads_total", **team, **plain): 3,
        leaders("admitted_workloads_total", **team, priority_class="urgent"): 1,
        leaders("admission_wait_time_seconds_bucket", **team, **plain, le="40960"): 3,
        leaders("local_queue_execution_time_seconds_count", **local, **plain): 1,
        leaders("finished_workloads", **team): 1,
        leaders("evicted_workloads_once_total", **team, **plain, **preempted): 1,
        leaders(
            "preempted_workloads_total", preempting_cluster_queue="team", reason="InClusterQueue"
        ): 1,
        leaders("pending_workloads", **team, status="inadmissible"): 1,
        leaders("pending_workloads", **team, status="active"): 0,
        leaders("unadmitted_workloads", **team, **waits): 1,
        leaders("cluster_queue_resource_pending", **team, resource=GPU): 2,
        leaders("cluster_queue_resource_usage", **team, **quota, cohort="lab"): 3,
        leaders("cluster_queue_borrowing_limit", **team, **quota, cohort="lab"): inf,
        leaders("cluster_queue_status", cluster_queue="stopped", status="pending"): 1,
        leaders("cluster_queue_info", **team, parent_cohort="lab", root_cohort="root"): 1,
        leaders("cohort_subtree_quota", cohort="root", **quota): 3,
        leaders("cohort_subtree_resource_reservations", cohort="root", **quota): 4,
        leaders("cohort_subtree_admitted_workloads_total", cohort="root", **plain): 4,
    }
    assert {key: found.get(key) for key in expected} == expected

    cluster.delete("Workload", cluster.workload_of("done"))
    wait_until(lambda: not controller.metric("kueue_finished_workloads"), "its count to fall")
    for kind, name in (
        ("Workload", "checks"),
        ("LocalQueue", "checked"),
        ("ClusterQueue", "checked"),
    ):
        cluster.delete(kind, name)
    wait_until(lambda: '"checked"' not in controller.get("/metrics")[1], "its series to go")


def test_local_queues_have_metrics_only_if_kueues_configuration_selects_them(cluster, start):
    chosen = builders.queue("chosen", 1)
    chosen[1]["metadata"]["labels"] = {"watched": "yes"}
    selector = "{enable: true, localQueueSelector: {matchLabels: {watched: 'yes'}}}"
    cluster.create(*queue(1), *chosen, kueue_config(f"metrics: {{localQueueMetrics: {selector}}}"))
    controller = start("--stages=admit").deciding()
    cluster.create(workload("one"))
    wait_until(lambda: controller.metric("kueue_admitted_workloads_total"), "an admission")
    names = {dict(labels).get("name") for _, labels in scrape(controller)}
    assert names == {None, "chosen"}


def comparable(found):
    """Without the values that depend on speed. Kueue leaves some series out while they are 0."""
    timed = ("_bucket", "_sum", "admission_attempt")
    return {
        (name, labels): None if any(each in name for each in timed) else round(value, 6)
        for (name, labels), value in found.items()
        if name != "build_info" and (value or any(each in name for each in timed))
    }


def test_a_real_kueue_serves_the_same_series(tmp_path, request):
    kueue_binary()
    ours = scrape(request.getfixturevalue("controller"))
    with ControlPlane(tmp_path, service_accounts=True) as plane:
        kueue = Kueue(plane, FAIR_SHARING, ("batch/job", "pod"))
        kueue.configuration["metrics"]["enableClusterQueueResources"] = True
        cluster = Cluster(plane)
        kueue.install()
        kueue.start()
        plane.start_controller_manager()
        play(cluster)

        def theirs():
            samples = kueue.metrics("kueue_").items()
            return {series(name, labels): n for name, each in samples for labels, n in each}

        def differences():
            one, other = comparable(ours), comparable(theirs())
            keys = (key for key in one | other if one.get(key, "") != other.get(key, ""))
            return {key: (one.get(key, "absent"), other.get(key, "absent")) for key in keys}

        with suppress(TimeoutError):
            wait_until(lambda: not differences(), seconds=10)
        assert not differences(), pformat(differences(), width=250)
        assert {key for key in theirs() if key[0] != "build_info"} <= ours.keys()
