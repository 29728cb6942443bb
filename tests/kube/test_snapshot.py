import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import apportion
from apportion._files import read_documents, read_text
from apportion._kube.snapshot_file import SnapshotContents, save
from apportion._model.errors import InputError
from harness.control_plane import ControlPlane, wait_until
from harness.machine import ROOT
from tests.builders import manifest
from tests.cli.test_exit_codes import FAULTS, assert_reported
from tests.kube import planted

server = pytest.mark.server
RBAC = "rbac.authorization.k8s.io"
STORED = Path(__file__).with_name("stored")


def snapshot(*args):
    command = [sys.executable, "-m", "apportion", "snapshot", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def install(plane, objects):
    """Apply the objects, which copies each into an annotation, and then set their status."""
    uids = {}
    for is_owned in (False, True):
        alike = [each for each in objects if ("ownerReferences" in each["metadata"]) == is_owned]
        for batch in [[each] for each in alike] if is_owned else [alike]:
            for owner in batch[0]["metadata"].get("ownerReferences", ()):
                owner["uid"] = uids[owner["name"]]
            text = "".join(map(json.dumps, batch))
            made = json.loads(
                plane.kubectl("apply", "--validate=false", "-ojson", "-f-", stdin=text)
            )
            uids |= {o["metadata"]["name"]: o["metadata"]["uid"] for o in made.get("items", [made])}
    for each in objects:
        if "status" in each:
            patch = json.dumps({"status": each["status"]})
            options = "--subresource=status", "--type=merge", "-p", patch
            plane.kubectl("patch", "-f-", *options, stdin=json.dumps(each))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as plane:
        plane.install_kueue()
        plane.install_karmada()
        for stand_in in planted.STAND_INS:
            plane.install_stand_in(*stand_in)
        if "overridepolicies" not in plane.kubectl("get", "crds"):
            plane.install_stand_in("policy.karmada.io", "v1alpha1", "OverridePolicy")
        install(plane, planted.fleet())
        yield plane


@pytest.fixture(scope="module")
def saved(cluster):
    done = snapshot("--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def dump(cluster):
    """Every object that was planted, whole."""
    return json.loads(cluster.kubectl("get", "-f-", "-ojson", stdin=as_list(planted.fleet())))


def as_list(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def secrets_in(value):
    return set(re.findall(rf"{planted.SECRET}-[0-9]+|192\.0\.2\.7", json.dumps(value)))


def named(saved, kind):
    return {each["metadata"]["name"]: each for each in saved["items"] if each["kind"] == kind}


def reader(cluster, name, *rules):
    """The options for a user who has only these rules."""
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    cluster.create(
        manifest(f"{RBAC}/v1", "ClusterRole", name, rules=rules),
        manifest(f"{RBAC}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=[subject]),
    )
    user = f"--as=system:serviceaccount:default:{name}"
    resource = rules[0]["resources"][0]
    wait_until(lambda: resource in cluster.kubectl("auth", "can-i", "--list", user), "RBAC")
    return "--kubeconfig", cluster.kubeconfig_for("default", name)


def may_list(*resources):
    return {"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}


@server
def test_no_planted_secret_is_kept(saved, dump):
    assert len(secrets_in(dump)) > 250
    assert secrets_in(saved) == set()
    assert "managedFields" not in json.dumps(saved)
    assert not named(saved, "Secret")


@server
def test_a_snapshot_is_planned_as_the_whole_objects_are(saved, dump):
    plan, whole = (apportion.plan([each]).to_dict() for each in (saved, dump))
    unrelated = whole["summary"].pop("skipped").items() - plan["summary"].pop("skipped").items()
    assert unrelated == {("ConfigMap", 1), ("Secret", 1), ("Unrelated", 1)}
    assert plan == whole
    assert {each["state"] for each in plan["workloads"].values()} == {"admitted", "pending"}
    assert plan["bindings"]["default/flinkdeployment/stream"]["clusters"] == {"east": 4}
    assert any("OverridePolicy" in each for each in plan["warnings"])


@server
def test_custom_kinds_are_kept_if_they_own_pods_or_are_selected(saved):
    assert all(named(saved, kind) for kind in ("Shard", "Database", "FlinkDeployment"))
    assert not named(saved, "Unrelated")


@server
def test_quotas_budgets_and_the_reason_for_waiting_are_kept(saved):
    assert named(saved, "ResourceQuota")["cap"]["spec"] == {"hard": {"requests.storage": "9Gi"}}
    budget = named(saved, "PodDisruptionBudget")["budget"]
    assert budget["spec"] == {"minAvailable": 1, "selector": {"matchLabels": {"env": "prod"}}}
    assert budget["status"]["disruptionsAllowed"] == 1
    (waits,) = named(saved, "Workload")["waits"]["status"]["conditions"]
    assert waits["message"] == "insufficient unused quota"


@server
def test_the_file_records_what_was_listed(saved):
    record = saved["snapshot"]
    listed = {each.pop("kind"): each for each in map(dict, record["listed"])}
    assert listed["Node"] == {"apiVersion": "v1"}
    assert listed["CronJob"] == {"apiVersion": "batch/v1", "namespaces": ["*"]}
    assert listed["ConfigMap"]["namespaces"] == ["kueue-system"]
    assert {each["kind"] for each in saved["items"]} <= listed.keys()
    assert not listed.keys() & {"Secret", "Binding", "Such", "JobSet"}
    assert record["forbidden"] == []


@server
@pytest.mark.parametrize("name", ["fleet.json", "fleet.yaml", "fleet.yaml.gz"])
def test_kubectl_and_our_readers_take_each_form(cluster, saved, tmp_path, name):
    file = tmp_path / name
    done = snapshot(file, "--kubeconfig", cluster.kubeconfig)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert list(tmp_path.iterdir()) == [file]
    *objects, record = (each.value for each in read_documents(file))
    assert (objects, record["snapshot"]) == (saved["items"], saved["snapshot"])
    names = cluster.kubectl("get", "-f-", "-oname", stdin=read_text(file))
    assert len(names.split()) == len(saved["items"])


@server
def test_missing_rights_leave_the_old_file_unless_they_are_waived(cluster, tmp_path):
    file = tmp_path / "fleet.json"
    file.write_text("old")
    options = reader(cluster, "some", may_list("pods"))
    refused = snapshot(file, *options)
    assert (refused.returncode, file.read_text()) == (2, "old")
    assert "you may not list" in refused.stderr
    waived = snapshot(file, *options, "--skip-forbidden")
    assert (waived.returncode, [each.value["kind"] for each in read_documents(file)]) == (
        0,
        ["Pod", "SnapshotRecord"],
    )
    assert "nodes" in waived.stderr
    forbidden = {each["kind"] for each in json.loads(file.read_text())["snapshot"]["forbidden"]}
    assert {"Node", "Shard", "ConfigMap"} <= forbidden


@server
@pytest.mark.parametrize("resource", ["events", "namespaces"])
def test_nothing_to_plan_is_never_saved(cluster, tmp_path, resource):
    file = tmp_path / "fleet.json"
    file.write_text("old")
    done = snapshot(file, *reader(cluster, resource, may_list(resource)), "--skip-forbidden")
    assert (done.returncode, file.read_text()) == (2, "old")
    assert "nothing to plan" in done.stderr


@server
def test_the_role_in_the_manual_is_enough(cluster, saved, tmp_path):
    (role,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/snapshot.md").read_text(), re.DOTALL)
    (tmp_path / "role.yaml").write_text(role)
    rules = read_documents(tmp_path / "role.yaml")[0].value["rules"]
    custom = may_list("shards", "databases", "bindings", "services")
    done = snapshot(*reader(cluster, "manual", *rules, custom))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == saved


@server
def test_a_custom_kind_without_a_namespace_is_saved_as_such(cluster):
    api = "example.com/v1"
    cluster.install_stand_in("example.com", "v1", "Signer", scope="Cluster")
    spec = {"resourceSelectors": [{"apiVersion": api, "kind": "Signer"}], "placement": {}}
    policy = manifest("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy", "sign", spec=spec)
    added = [policy, manifest(api, "Signer", "main")]
    cluster.create(*added)
    try:
        saved = json.loads(snapshot("--kubeconfig", cluster.kubeconfig).stdout)
    finally:
        cluster.kubectl("delete", "-f-", stdin=as_list(added))
    assert "signer/main" in apportion.plan([saved]).to_dict()["bindings"]


@server
def test_kueues_config_map_is_the_one_that_its_manager_mounts(cluster):
    home, names = {"namespace": "kueue-system"}, ("certificates", "batch-kueue-manager-config")
    config = "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, newField: 1}"
    volumes = [{"name": name, "configMap": {"name": name}} for name in names]
    spec = {"selector": {"matchLabels": {"env": "prod"}}}
    spec["template"] = planted.template("Always", volumes=volumes)
    labelled = home | {"labels": {"app.kubernetes.io/name": "kueue"}}
    added = [
        manifest("v1", "ConfigMap", names[0], metadata=home, data={"a": planted.secret()}),
        manifest("v1", "ConfigMap", names[1], metadata=home, data={"config.yaml": config}),
        manifest("apps/v1", "Deployment", "batch", metadata=labelled, spec=spec),
    ]
    cluster.create(*added)
    try:
        saved = json.loads(snapshot("--kubeconfig", cluster.kubeconfig).stdout)
    finally:
        cluster.kubectl("delete", "-f-", stdin=as_list(added))
    assert (list(named(saved, "ConfigMap")), secrets_in(saved)) == ([names[1]], set())
    assert any("newField" in each for each in apportion.plan([saved]).to_dict()["warnings"])


@server
def test_refused_credentials_are_a_plain_error(cluster):
    done = snapshot("--kubeconfig", cluster.write_kubeconfig("bad", {"token": "wrong"}))
    assert done.returncode == 2
    assert done.stderr == "error: cannot read the cluster: Unauthorized (HTTP 401)\n"


@server
@pytest.mark.parametrize("fault", FAULTS)
def test_standard_output_that_cannot_be_written(cluster, fault):
    assert_reported(f"snapshot --kubeconfig {cluster.kubeconfig}", fault)


@server
@pytest.mark.parametrize("file", ["/dev/full", "/dev/full/fleet.json"])
def test_a_file_that_cannot_be_written(cluster, file):
    done = snapshot(file, "--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 2
    assert re.fullmatch(f"error: {file}: cannot be written: .+\n", done.stderr)


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fleet.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="cannot be written: No space"):
        save(SnapshotContents(), str(tmp_path / "fleet.json"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["snapshot-v1.json", "snapshot-v1.yaml"])
def test_a_snapshot_of_the_first_release_opens_whole(name):
    objects = [each.value for each in read_documents(STORED / name)]
    assert objects == json.loads((STORED / "snapshot-v1.json").read_text())["items"]
    plan = apportion.plan(STORED / name).to_dict()
    states = {key: each["state"] for key, each in plan["workloads"].items()}
    assert states == {"default/job/first": "admitted", "default/job/second": "pending"}
    assert plan["bindings"]["default/deployment/web"]["clusters"] == {"east": 2}
    assert plan["packing"]["default/job/first"]["nodes"] == {"east/n": 1}
