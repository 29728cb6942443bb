import json
import os
import subprocess
import sys

import pytest

import apportion
from apportion._files import read_documents, read_text
from apportion._kube.redaction import redacted
from apportion._kube.snapshot import save
from apportion._model.errors import InputError
from tests.kube.testbed import ControlPlane, wait_until
from tests.support import ROOT, shared

pytestmark = pytest.mark.server

SECRET = "hunter2"
RUN = {"exec": {"command": [SECRET]}}
TEMPLATE = {
    "metadata": {"labels": {"env": "prod"}, "annotations": {"gpu-fraction": "0.5"}},
    "spec": {
        "restartPolicy": "Never",
        "nodeSelector": {"env": "prod", "command": "centre"},
        "containers": [
            {
                "name": "main",
                "image": "none",
                "command": [SECRET],
                "args": [SECRET],
                "env": [{"name": "PASSWORD", "value": SECRET}],
                "livenessProbe": RUN,
                "readinessProbe": {"httpGet": {"port": 80, "path": f"/?key={SECRET}"}},
                "lifecycle": {"preStop": RUN},
                "resources": {"requests": {"cpu": "2"}},
            }
        ],
    },
}


def manifest(api_version, kind, name="x", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def snapshot(*args):
    command = [sys.executable, "-m", "apportion", "snapshot", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane(
        tmp_path_factory.mktemp("cluster"), controllers=True, scheduler=True
    ) as plane:
        plane.install_stand_in("ray.io", "v1", "RayJob")
        ray = {"entrypoint": SECRET, "runtimeEnvYAML": SECRET, "head": {"template": TEMPLATE}}
        room = {"allocatable": {"cpu": "8", "pods": "8"}}
        node = manifest("v1", "Node", status=room)
        node["metadata"]["labels"] = TEMPLATE["spec"]["nodeSelector"]
        objects = [
            node,
            manifest("batch/v1", "Job", spec={"template": TEMPLATE}),
            manifest("ray.io/v1", "RayJob", spec=ray),
            manifest("v1", "Secret", stringData={"password": SECRET}),
            manifest("v1", "ConfigMap", data={"password": SECRET}),
            manifest("v1", "ConfigMap", "kueue-manager-config", data={"config": "kept"}),
        ]
        # Client-side apply copies each object into an annotation.
        plane.kubectl("apply", "--validate=false", "-f-", stdin="".join(map(json.dumps, objects)))
        bound = "/api/v1/pods?fieldSelector=spec.nodeName%3Dx"
        wait_until(lambda: plane.request("GET", bound)["items"], "the Job's Pod", seconds=90)
        yield plane


@pytest.mark.parametrize("name", ["fleet.json", "fleet.yaml.gz"])
def test_a_snapshot_has_what_decides_and_nothing_secret(cluster, tmp_path, name):
    done = snapshot(tmp_path / name, "--kubeconfig", cluster.kubeconfig)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]
    text = read_text(tmp_path / name)
    assert SECRET not in text
    assert "managedFields" not in text
    by_kind = {doc.value["kind"]: doc.value for doc in read_documents(tmp_path / name)}
    assert by_kind.keys() - {"PriorityClass"} == {
        *("Namespace", "Node", "Job", "Pod", "RayJob", "ConfigMap")
    }
    assert by_kind["ConfigMap"]["data"] == {"config": "kept"}
    pod = by_kind["Pod"]
    assert pod["spec"]["nodeName"] == "x"
    assert pod["spec"]["nodeSelector"] == by_kind["Node"]["metadata"]["labels"]
    assert pod["spec"]["nodeSelector"] == {"env": "prod", "command": "centre"}
    assert pod["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "2"}}
    assert pod["metadata"]["annotations"] == {"gpu-fraction": "0.5"}


def test_kueues_and_karmadas_kinds_are_saved_once_they_are_served(cluster):
    cluster.install_kueue()
    cluster.install_karmada()
    selector = {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}]}
    cluster.create(
        manifest("kueue.x-k8s.io/v1beta2", "ClusterQueue", spec={"cohortName": "all"}),
        manifest("cluster.karmada.io/v1alpha1", "Cluster", spec={"proxyHeader": {"a": SECRET}}),
        manifest("policy.karmada.io/v1alpha1", "PropagationPolicy", spec=selector),
    )
    try:
        printed = snapshot("--kubeconfig", cluster.kubeconfig).stdout
    finally:
        cluster.kubectl("delete", "clusterqueue/x", "cluster/x", "propagationpolicy/x")
    by_kind = {item["kind"]: item for item in json.loads(printed)["items"]}
    assert by_kind["ClusterQueue"]["spec"]["cohortName"] == "all"
    assert {"Cluster", "PropagationPolicy"} <= by_kind.keys()
    assert SECRET not in printed


def test_missing_rights_leave_the_old_file_unless_they_are_waived(cluster, tmp_path):
    file = tmp_path / "fleet.json"
    file.write_text("old")
    options = "--kubeconfig", cluster.kubeconfig_for("default", "nobody")
    refused = snapshot(file, *options)
    assert (refused.returncode, file.read_text()) == (2, "old")
    assert "you may not list" in refused.stderr
    waived = snapshot(file, *options, "--skip-forbidden")
    assert (waived.returncode, read_documents(file)) == (0, [])
    assert "nodes" in waived.stderr


def test_refused_credentials_are_a_plain_error(cluster):
    done = snapshot("--kubeconfig", cluster.write_kubeconfig("bad", {"token": "wrong"}))
    assert done.returncode == 2
    assert done.stderr == "error: cannot read the cluster: Unauthorized (HTTP 401)\n"


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fleet.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="cannot be written: No space"):
        save([], str(tmp_path / "fleet.json"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def plan_of(objects):
    try:
        return apportion.plan(objects).to_dict()
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("sample", ["ours", "public"])
def test_redaction_takes_nothing_that_a_plan_reads(sample):
    folder = ROOT / "examples/fleet" if sample == "ours" else shared("data/manifests")
    paths = [folder] if sample == "ours" else sorted(folder.rglob("*.yaml"))
    decided = 0
    for path in paths:
        objects = [each.value for each in read_documents(path)]
        objects = [each for each in objects if "apiVersion" in each and "kind" in each]
        plan = plan_of(objects)
        assert plan_of(list(map(redacted, objects))) == plan, path
        decided += isinstance(plan, dict) and bool(plan["workloads"])
    assert decided


def test_only_the_schedulers_annotations_are_kept():
    kept = {
        "apportion.dev/strategy": "fill",
        "kueue.x-k8s.io/podset-required-topology": "rack",
        "policy.karmada.io/applied-placement": '{"clusterAffinity":{"matchLabels":{"env":"prod"}}}',
        "kubernetes.io/config.mirror": "abc",
        "leaderworkerset.sigs.k8s.io/size": "2",
    }
    dropped = {
        "kapp.k14s.io/original": SECRET,
        "objectset.rio.cattle.io/applied": SECRET,
        "kubernetes.io/change-cause": f"kubectl set env PASSWORD={SECRET}",
        "policy.karmada.io/applied-overrides": SECRET,
        "other.k8s.io/copy": json.dumps({"spec": SECRET}),
    }
    pod = manifest("v1", "Pod") | {"metadata": {"annotations": kept | dropped}}
    assert redacted(pod)["metadata"]["annotations"] == kept


@pytest.mark.parametrize(
    "obj",
    [
        manifest("v1", "AppWrapper", spec=[{"template": manifest("v1", "Secret", data=SECRET)}]),
        manifest("ray.io/v1", "RayJob", status={"message": f"the logs ended with {SECRET}"}),
        manifest("v1", "Pod", status=[{"state": {"terminated": {"message": SECRET}}}]),
        manifest("v1", "PersistentVolume", spec={"mountOptions": [f"password={SECRET}"]}),
    ],
    ids=lambda obj: obj["kind"],
)
def test_secrets_in_less_obvious_places_are_removed(obj):
    assert SECRET not in json.dumps(redacted(obj))
