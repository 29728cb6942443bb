"""`apportion controller --preflight`, and the same list from a controller that runs."""

import subprocess
import sys

import pytest

from apportion._controller.preflight.installation import Installation
from harness.control_plane import RequestFailed, wait_until
from harness.webhook import CONFIGURATIONS, Webhook
from tests import builders
from tests.builders import KUEUE, QUEUE_LABEL, manifest
from tests.controller.cluster import COLLECTIONS, NAMESPACE
from tests.controller.objects import job, kueue_config, pod, queue, workload
from tests.kube.faults import scripted

pytestmark = pytest.mark.server

WEBHOOK = ("webhook", "webhook webhook.apportion.dev")


def preflight(kubeconfig, *options):
    """The message for each check and subject."""
    command = [sys.executable, "-m", "apportion", "controller", "--preflight", *options]
    command += [f"--kubeconfig={kubeconfig}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    rows = [line.split(": ", 2) for line in done.stdout.splitlines()]
    assert done.returncode == bool(rows), done.stderr
    return {(check, subject): message for check, subject, message in rows}


@pytest.fixture
def webhook(cluster):
    running = Webhook(cluster.plane)
    yield running
    running.uninstall()
    # The API server calls a webhook for a moment after it is deleted.
    bad = builders.flavor("probe", nodeLabels={"a b": "c"})
    for path, obj in (COLLECTIONS["ResourceFlavor"], bad), (COLLECTIONS["Job"], job("probe")):
        wait_until(lambda path=path, obj=obj: is_accepted(cluster, path, obj), seconds=60)


def is_accepted(cluster, path, obj):
    try:
        return cluster.plane.request("POST", f"{path}?dryRun=All", obj)
    except RequestFailed:
        return False


def test_a_sound_cluster_passes_only_while_the_webhook_answers(cluster, webhook):
    cluster.create(*queue(2), job("waits"), pod("plain"))
    webhook.install()
    assert "never started" in preflight(cluster.kubeconfig)[WEBHOOK]
    webhook.start()
    assert preflight(cluster.kubeconfig) == {}
    webhook.stop()
    ((found, message),) = preflight(cluster.kubeconfig).items()
    assert found == WEBHOOK and "does not answer" in message
    cluster.create(kueue_config("manageJobsWithoutQueueName: true"))
    assert "not registered for" in preflight(cluster.kubeconfig)[WEBHOOK]


def test_it_lists_all_that_would_be_left_and_a_running_controller_lists_the_same(cluster, start):
    frameworks = "[batch/job, pod, deployment, sparkoperator.k8s.io/sparkapplication]"
    check = {"controllerName": "kueue.x-k8s.io/provisioning-request"}
    spark = {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication"}
    theirs = workload("theirs")
    theirs["metadata"]["ownerReferences"] = [spark | {"name": "a", "uid": "1", "controller": True}]
    cluster.create(
        *queue(2),
        kueue_config(f"integrations: {{frameworks: {frameworks}}}"),
        manifest(KUEUE, "AdmissionCheck", "nodes", spec=check),
        theirs,
        job("sound"),
        pod("escaped", metadata={"labels": {QUEUE_LABEL: "team"}}),
        pod("share", 0, metadata={"annotations": {"gpu-fraction": "0.5"}}),
        pod("broken", metadata={"annotations": {"gpu-fraction": "half"}}),
        builders.deployment("unmarked", 0, queue="team"),
        builders.deployment("ignored", 0, queue="team") | {"kind": "StatefulSet"},
    )
    before = [cluster.all(kind) for kind in ("Job", "Workload", "ClusterQueue", "Pod")]
    found = preflight(cluster.kubeconfig)
    assert [cluster.all(kind) for kind in ("Job", "Workload", "ClusterQueue", "Pod")] == before
    assert set(found) == {
        WEBHOOK,
        ("kind", "sparkoperator.k8s.io/sparkapplication"),
        ("admission-check", "AdmissionCheck nodes"),
        ("not-driven", "Workload default/theirs"),
        ("not-driven", "Pod default/share"),
        ("malformed", "Pod default/broken"),
        ("outside-quota", "Pod default/escaped"),
        ("outside-quota", "Deployment default/unmarked"),
        ("outside-quota", "StatefulSet default/ignored"),
    }

    for options in ("--dry-run",), ():
        controller = start(*options)
        entries = controller.until_logged("preflight: ", len(found))
        logged = {(e["check"], e["subject"]): e["message"].split(": ", 1)[1] for e in entries}
        assert logged == found
        assert controller.metric("apportion_preflight_findings") == len(found)
        assert controller.metric("apportion_preflight_findings", check="outside-quota") == 3
        controller.stop()


def test_it_finds_work_that_missed_the_default_queue(cluster):
    def created(obj):
        return obj["metadata"]["creationTimestamp"]

    cluster.create(job("earlier", queue=None))
    since = created(cluster.create(*queue(2, "default")))
    later = job("later", queue=None)
    wait_until(lambda: created(is_accepted(cluster, COLLECTIONS["Job"], later)) > since, seconds=60)
    cluster.create(later)
    found = preflight(cluster.kubeconfig, "--stages=admit")
    assert set(found) == {WEBHOOK, ("outside-quota", "Job default/later")}
    assert "did not get the default queue" in found["outside-quota", "Job default/later"]


def test_it_finds_a_stage_that_cannot_run(cluster):
    cluster.create(kueue_config("manageJobsWithoutQueueName: [1]"))
    ((found, message),) = preflight(cluster.kubeconfig, "--stages=admit,pack").items()
    assert found == ("stage", "admit") and "manageJobsWithoutQueueName" in message


@pytest.fixture
def restricted(cluster):
    """A kubeconfig that may read all that the controller does, but for storage and webhooks."""
    plane, name, rbac = cluster.plane, "restricted", "/apis/rbac.authorization.k8s.io/v1"
    hidden = (["storage.k8s.io"], ["admissionregistration.k8s.io"])
    shipped = plane.request("GET", f"{rbac}/clusterroles/apportion-read")["rules"]
    rules = [rule for rule in shipped if rule["apiGroups"] not in hidden]
    rules.append({"apiGroups": ["coordination.k8s.io"], "resources": ["*"], "verbs": ["*"]})
    plane.request("POST", f"{rbac}/clusterroles", {"metadata": {"name": name}, "rules": rules})
    plane.kubectl("create", "serviceaccount", name, f"--namespace={NAMESPACE}")
    account = f"{NAMESPACE}:{name}"
    binding = ("clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount={account}")
    plane.kubectl("create", *binding)
    nodes = {"resourceAttributes": {"verb": "list", "resource": "nodes"}}
    review = {"spec": nodes | {"user": f"system:serviceaccount:{account}"}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_until(lambda: plane.request("POST", reviews, review)["status"]["allowed"], seconds=60)
    yield plane.kubeconfig_for(NAMESPACE, name)
    kinds = "clusterrolebinding,clusterrole,serviceaccount"
    plane.kubectl("delete", kinds, name, f"--namespace={NAMESPACE}")


def test_it_finds_what_a_lack_of_rights_hides(restricted):
    found = preflight(restricted, "--stages=admit")
    assert {check for check, _ in found} == {"rights"}
    assert "cannot be checked" in found["rights", "webhook"]
    assert any("storageclasses" in subject for _, subject in found)


def test_it_finds_a_kueue_that_it_would_not_wait_for_or_could_not_replace(cluster):
    plane, name = cluster.plane, "kueue-mutating-webhook-configuration"
    rule = {"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["v0"], "resources": ["none"]}
    hook = {"name": "a.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook |= {"clientConfig": {"url": plane.server}, "rules": [rule | {"operations": ["CREATE"]}]}
    collection = CONFIGURATIONS[0].rpartition("/")[0]
    plane.request("POST", collection, {"metadata": {"name": name}, "webhooks": [hook]})
    try:
        checks = {check for check, _ in preflight(cluster.kubeconfig, "--stages=admit")}
        assert checks == {"webhook", "kueue-lease", "kueue-configuration"}
        cluster.create(kueue_config("waitForPodsReady: {timeout: 5m, blockAdmission: true}"))
        cluster.create_as("Kueue's Lease", {"metadata": {"name": "c1f6bfd2.kueue.x-k8s.io"}})
        assert set(preflight(cluster.kubeconfig, "--stages=admit")) == {WEBHOOK}
    finally:
        plane.request("DELETE", f"{collection}/{name}")


@pytest.mark.parametrize(
    ("stored", "count"), [(["v1beta2"], 0), (["v1beta1"], 4), (["v1beta1", "v1beta2"], 4)]
)
async def test_it_finds_objects_that_only_kueue_could_convert(stored, count):
    crd = {"spec": {"conversion": {"strategy": "Webhook"}}, "status": {"storedVersions": stored}}
    async with scripted(*[{"metadata": {}, "items": [crd]}] * 4) as (client, _):
        found = [each async for each in Installation(client, None, None)._stored_versions()]
    assert ["stored as v1beta1," in each.message for each in found] == [True] * count
