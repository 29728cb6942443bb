from fractions import Fraction

import pytest
import yaml

from apportion._files import Document
from apportion._manifests.kueue.configuration import read_configuration
from apportion._manifests.objects import Object
from apportion._model.queues import AdmitSettings, CheckRule, ClusterQueue
from apportion._model.work import Work
from tests.builders import GPU, KUEUE, deployment, flavor, job, manifest, queue, running, workload
from tests.manifests.fleets import (
    conditions,
    container,
    edited,
    job_with,
    one,
    plan,
    read,
    values,
    warnings,
    work_of,
)

OLD = "kueue.x-k8s.io/v1beta1"


def configuration(version="v1beta2", **body):
    return {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **body}


def config_map(config):
    data = {"controller_manager_config.yaml": yaml.safe_dump(config)}
    return manifest("v1", "ConfigMap", "kueue-manager-config", data=data)


def test_v1beta1_reads_as_v1beta2_does():
    old = {
        "cohort": "all",
        "admissionChecks": ["a"],
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    }
    new = {
        "cohortName": "all",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "a"}]},
        "flavorFungibility": {"whenCanPreempt": "MayStopSearch"},
    }
    found = one(ClusterQueue, manifest(OLD, "ClusterQueue", "q", spec=old))
    assert found == one(ClusterQueue, manifest(KUEUE, "ClusterQueue", "q", spec=new))
    assert (found.cohort, found.checks) == ("all", (CheckRule("a"),))


def test_a_weight_is_not_rounded():
    assert one(ClusterQueue, *queue("q", 1, fairSharing={"weight": "1m"})).weight == Fraction(
        1, 1000
    )


def test_a_misspelt_field_in_a_queue_gets_the_likely_spelling():
    path = "spec.resourceGroups.0.flavors.0.resources.0.borowingLimit"
    assert warnings(edited(queue("q", 1)[0], path, 2)) == [
        "ClusterQueue q: spec.resourceGroups[0].flavors[0].resources[0].borowingLimit: "
        "unknown field, ignored; did you mean borrowingLimit?"
    ]


@pytest.mark.parametrize("wrap", [lambda config: config, config_map])
def test_the_configuration_excludes_and_transforms_resources(wrap):
    rules = [
        {"input": "mig", "strategy": "Replace", "outputs": {"credits": "500m"}},
        {"input": "vmem", "multiplyBy": GPU, "outputs": {"total": 1, "credits": 1}},
    ]
    resources = {"excludeResourcePrefixes": ["example.com/"], "transformations": rules}
    asked = {"example.com/nic": 1, "mig": 3, "vmem": 10, GPU: 2}
    fleet = read(wrap(configuration(resources=resources)), job_with(containers=[container(asked)]))
    (pods,) = values(fleet, Work)[0].pod_sets
    assert pods.charge == {"credits": 22, "total": 20, "vmem": 10, GPU: 2}
    assert pods.template.requirements.requests == asked
    assert (fleet.skipped, fleet.warnings) == ({}, [])


def test_clusters_without_a_configuration_are_named():
    assert read(*queue("q", 1)).default_config == [""]
    assert read(*queue("q", 1), config_map(configuration())).default_config == []


@pytest.mark.parametrize(
    ("version", "section", "on"),
    [("v1beta2", {}, True), ("v1beta1", {}, False), ("v1beta1", {"enable": True}, True)],
)
def test_fair_sharing_needs_enabling_only_in_v1beta1(version, section, on):
    assert one(AdmitSettings, configuration(version, fairSharing=section)).fair_sharing == on


def test_a_kind_that_the_configuration_leaves_out_is_not_queued():
    objects = [
        configuration(integrations={"frameworks": ["batch/job"]}),
        deployment("d", 2, queue="q"),
    ]
    assert not work_of(*objects).workloads
    assert "does not enable deployment" in warnings(*objects)[0]


def test_jobs_without_a_queue_wait_where_kueue_manages_them_all():
    found = plan(configuration(manageJobsWithoutQueueName=True), job("j"))
    assert found["workloads"]["default/job/j"]["state"] == "pending"


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"waitForPodsReady": {"blockAdmission": True}}, "waitForPodsReady.blockAdmission"),
        ({"featureGates": {"PartialAdmission": False}}, "featureGates.PartialAdmission"),
        ({"fairSharring": {}}, "fairSharring"),
    ],
)
def test_settings_that_are_not_modelled_are_warned_about(body, field):
    (found,) = warnings(configuration(**body))
    assert found.startswith(f"Configuration: {field}: ")


def test_a_finished_workload_holds_no_quota():
    done, _ = running("done", 4, queue="q", on="n")
    done["status"] |= conditions(QuotaReserved=True, Finished=True)
    found = plan(flavor(), *queue("q", 4), done, workload("next", 4, queue="q"))
    assert {key: w["state"] for key, w in found["workloads"].items()} == {
        "default/next": "admitted"
    }


def test_a_workload_awaits_the_checks_that_are_not_ready():
    held, _ = running("w", 1, queue="q", on="n")
    held["status"] |= conditions(QuotaReserved=True)
    held["status"]["admissionChecks"] = [{"name": "a", "state": "Ready"}, {"name": "b"}]
    assert work_of(held).workloads[0].admission.awaited_checks == ("b",)


def test_both_forms_of_a_topology_assignment_read_alike():
    sliced = {
        "domainCount": 2,
        "podCounts": {"universal": 3},
        "valuesPerLevel": [
            {"universal": "z"},
            {"individual": {"prefix": "r", "roots": ["2", "1"]}},
        ],
    }
    listed = [{"values": ["z", rack], "count": 3} for rack in ("r2", "r1")]
    held, _ = running("w", 1, queue="q", on="n")
    for form in ({"slices": [sliced]}, {"domains": listed}):
        path = "status.admission.podSetAssignments.0.topologyAssignment"
        found = work_of(edited(held, path, {"levels": ["zone", "rack"], **form}))
        domains = found.workloads[0].admission.assignments[0].domains
        # The ranks of pods follow the order as written.
        assert domains.counts == ((("z", "r2"), 3), (("z", "r1"), 3))


def test_a_configuration_says_what_else_kueue_is_set_to_do():
    given = configuration(
        integrations={"externalFrameworks": ["Spark.v1.example.com"]},
        objectRetentionPolicies={"workloads": {"afterFinished": "1h"}},
    )
    found = read_configuration(Object.of(Document(given)), [])
    assert found.external_frameworks == ("Spark.v1.example.com",)
    assert (found.retention.after_finished, found.retention.after_deactivated) == (3600, None)
