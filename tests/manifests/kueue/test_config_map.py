"""Which ConfigMap of an input is Kueue's."""

import json

import pytest

from apportion import plan
from apportion._manifests import assemble
from apportion._manifests.kueue.configuration import Configuration
from apportion._manifests.whatif.overlays import overlay
from apportion._model.errors import InputError
from apportion._model.queues import PodsReady
from tests.builders import GPU, deployment, flavor, job, manifest, queue
from tests.manifests.fleets import documents, edited, read

USUAL = "kueue-manager-config"
NO_QUOTA = f"""
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources: {{excludeResourcePrefixes: [{GPU}]}}
"""


def config_map(namespace, name=USUAL, text=NO_QUOTA, key="controller_manager_config.yaml"):
    return manifest("v1", "ConfigMap", name, metadata={"namespace": namespace}, data={key: text})


def mounting(namespace, *names, app="kueue"):
    made = deployment("manager", 1, 0)
    made["metadata"] |= {"namespace": namespace, "labels": {"app.kubernetes.io/name": app}}
    volumes = [{"name": name, "configMap": {"name": name}} for name in names]
    made["spec"]["template"]["spec"]["volumes"] = [{"name": "tmp", "emptyDir": {}}, *volumes]
    return made


VALUES = {"managerConfig": {"controllerManagerConfigYaml": NO_QUOTA}}


def application(**helm):
    return manifest("argoproj.io/v1alpha1", "Application", "a", spec={"source": {"helm": helm}})


def planned(objects):
    return plan([flavor(), *queue("q", 1), job("large", 2, queue="q"), *objects]).to_dict()


def is_obeyed(objects):
    return planned(objects)["workloads"]["default/job/large"]["state"] == "admitted"


@pytest.mark.parametrize(
    "objects",
    [
        [config_map("kueue-system")],
        [config_map("")],
        [config_map("kueue-system", "batch-kueue-manager-config")],
        [config_map("kueue-system", f"{USUAL}-5hg8d"), config_map("kueue-system", "a", "b: c")],
        [config_map("openshift-kueue-operator")],
        [manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "k", spec={"values": VALUES})],
        [application(valuesObject=VALUES)],
        [application(values=json.dumps(VALUES))],
        [config_map("kueue-system"), config_map("a-team", text="[")],
        [config_map("batch"), mounting("batch", USUAL), config_map("kueue-system", text="[")],
        [
            config_map("batch", "ca", "certificates", key="ca.crt"),
            config_map("batch", "renamed"),
            mounting("batch", "ca", "renamed"),
        ],
    ],
)
def test_kueues_own_is_obeyed(objects):
    assert is_obeyed(objects)


@pytest.mark.parametrize(
    "objects",
    [
        [config_map("lab")],
        [config_map("default")],
        [config_map("lab", text="[")],
        [config_map("lab"), mounting("kueue-system", USUAL)],
        [config_map("lab"), mounting("lab", USUAL, app="web")],
    ],
)
def test_a_teams_namesake_is_ignored(objects):
    assert not is_obeyed(objects)


def test_one_with_the_charts_labels_elsewhere_leaves_admission_undecided():
    labelled = edited(config_map("batch"), "metadata.labels", {"app.kubernetes.io/name": "kueue"})
    assert "default/job/large" in planned([labelled])["undecided"]
    assert not planned([config_map("batch")])["undecided"]


def configuration_in(fleet):
    return fleet.join.clusters[""].env.configuration


def test_the_managers_release_and_arguments_set_the_defaults():
    def run_as(**fields):
        manager = mounting("kueue-system", USUAL)
        manager["spec"]["template"]["spec"]["containers"][0] |= fields
        return read(manager, config_map("kueue-system"))

    modelled = run_as(image="example.com:5000/kueue:v0.20.1")
    assert (configuration_in(modelled).gates, modelled.other_releases) == (
        Configuration().gates,
        [],
    )
    older = run_as(
        image="example.com/kueue:v0.18.3@sha256:0", args=["--feature-gates=AdmissionGatedBy=true"]
    )
    assert older.other_releases == ["Kueue 0.18"]
    assert configuration_in(older).gates == {
        "AdmissionFairSharing",
        "AdmissionGatedBy",
        "ElasticJobsViaWorkloadSlices",
        "FinishOrphanedWorkloads",
        "KueueDRAIntegration",
        "KueueDRARejectWorkloadsWhenDRADisabled",
    }
    assert configuration_in(older).settings.pods_ready is None


def test_openshifts_object_configures_kueue_and_an_edit_to_it_outranks_the_config_map():
    config = {
        "integrations": {
            "frameworks": ["BatchJob", "RayJob", "PyTorchJob", "Pod"],
            "externalFrameworks": [{"group": "a.dev", "version": "v1", "resource": "sweeps"}],
        },
        "workloadManagement": {"labelPolicy": "None"},
        "gangScheduling": {"policy": "ByWorkload", "byWorkload": {"timeoutSeconds": 90}},
        "preemption": {"preemptionPolicy": "FairSharing"},
    }
    operand = manifest("kueue.openshift.io/v1", "Kueue", "cluster", spec={"config": config})
    made = configuration_in(read(operand))
    assert made.frameworks == {"batch/job", "ray.io/rayjob", "kubeflow.org/pytorchjob", "pod"}
    assert made.enables("", ("a.dev", "Sweep")) and made.manages_unlabelled
    assert made.settings.fair_sharing and made.settings.pods_ready == PodsReady(90, 90)
    live = config_map("openshift-kueue-operator")
    assert not configuration_in(read(operand, live)).settings.fair_sharing
    changed = overlay(read(operand, live).fleet_objects, documents([operand]))
    assert configuration_in(assemble(changed)) == made


def test_other_yaml_is_not_taken_for_the_defaults():
    with pytest.raises(InputError, match="expected one Kueue Configuration"):
        is_obeyed([config_map("kueue-system", text="replicas: 2")])
