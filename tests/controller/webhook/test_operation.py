"""The webhook in service: every kind, Kueue's settings, outages, replicas and certificates."""

import base64
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from apportion._controller.webhook import certificates
from apportion._kube.client import connect
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import Key
from apportion._manifests.jobs.registry import INTEGRATIONS
from harness.control_plane import wait_until
from harness.machine import ROOT, program
from harness.webhook import CONFIGURATIONS
from tests import builders
from tests.builders import KUEUE, manifest
from tests.controller.webhook.api import (
    NAMESPACE,
    QUEUE,
    Api,
    K,
    configured,
    gates_of,
    job,
    owned,
    pod,
    serving,
)

pytestmark = pytest.mark.server

SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/apportion-webhook"
TEMPLATE = {"template": {"spec": builders.pod_spec(1)}}
RAY = {"headGroupSpec": TEMPLATE}
# The version and a spec of each kind that has a CRD, and the field that stops it.
SUSPENDED = {
    "JobSet": ("v1alpha2", {"replicatedJobs": [{"name": "a", "template": {"spec": TEMPLATE}}]}, ""),
    "RayCluster": ("v1", RAY, ""),
    "RayJob": ("v1", {"rayClusterSpec": RAY, "shutdownAfterJobFinishes": True}, ""),
    "RayService": ("v1", {"rayClusterConfig": RAY}, "rayClusterConfig"),
    "TrainJob": ("v1alpha1", {"runtimeRef": {"name": "torch"}}, ""),
    "AppWrapper": ("v1beta2", {"components": [{"template": job(None)}]}, ""),
    **{
        kind: ("v1", {f"{prefix}ReplicaSpecs": {"Worker": TEMPLATE}}, "runPolicy")
        for kind, prefix in zip(
            ("JAXJob", "MPIJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob"),
            ("jax", "mpi", "paddle", "pytorch", "tf", "xgb"),
            strict=True,
        )
    },
}
GROUPS = {kind: group for group, kind in INTEGRATIONS}


def custom(plane, kind, version, spec):
    """A queued job, of a kind that is installed only now."""
    plane.install_stand_in(GROUPS[kind], version, kind)
    labels = {"labels": {QUEUE: "team"}}
    return manifest(f"{GROUPS[kind]}/{version}", kind, "work", metadata=labels, spec=spec)


def test_every_kind_is_stopped_at_creation_and_its_children_are_left_to_it(api):
    assert {kind for (_, kind), each in INTEGRATIONS.items() if each.suspend} == {
        *("Job", "CronJob", *SUSPENDED)
    }
    for kind, (version, spec, holder) in SUSPENDED.items():
        made = api.create(custom(api.plane, kind, version, spec))
        assert (made["spec"][holder] if holder else made["spec"])["suspend"], kind
        assert not api.tried(owned(job(), made))["spec"]["suspend"], kind
        if kind == "TrainJob":
            assert [each["manager"] for each in made["spec"]["runtimePatches"]] == [f"{K}manager"]
    child = api.create(owned(job(None), made))
    assert not gates_of(api.tried(owned(pod(), child)))
    made["metadata"]["uid"] = "of-an-earlier-namesake"
    assert gates_of(api.tried(owned(pod(), made)))


def test_a_leader_worker_set_has_its_pods_gated_and_its_stateful_sets_left_alone(api):
    templates = {f"{role}Template": TEMPLATE["template"] for role in ("leader", "worker")}
    spec = {"replicas": 2, "leaderWorkerTemplate": {"size": 3, **templates}}
    made = api.create(custom(api.plane, "LeaderWorkerSet", "v1", spec))
    leader, worker = (made["spec"]["leaderWorkerTemplate"][name] for name in templates)
    assert leader["metadata"]["labels"] == worker["metadata"]["labels"] == {QUEUE: "team"}
    offset = {f"{K}pod-index-offset": "1"}
    assert worker["metadata"]["annotations"] == leader["metadata"]["annotations"] | offset
    assert gates_of(api.tried(manifest("v1", "Pod", "worker", **worker)))
    assert "size" in api.refusal(made, {"spec": {"leaderWorkerTemplate": {"size": 4}}})
    assert not api.refusal(made, {"spec": {"replicas": 5}})

    part = serving("StatefulSet")
    part["spec"]["template"]["metadata"]["annotations"] = leader["metadata"]["annotations"]
    part = api.create(part)
    assert part["spec"]["template"]["metadata"]["annotations"] == leader["metadata"]["annotations"]
    assert not api.refusal(part, {"spec": {"replicas": 5}})


def test_kueues_configuration_says_which_kinds_and_namespaces_are_guarded(api):
    other = Api(api.plane)
    names = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [other.namespace]}
    settings = {"manageJobsWithoutQueueName": True, "integrations": {"frameworks": ["batch/job"]}}
    with configured(api, managedJobsNamespaceSelector={"matchExpressions": [names]}, **settings):
        wait_until(lambda: api.tried(job(None))["spec"]["suspend"], seconds=60)
        assert not gates_of(api.tried(pod()))
        assert not other.tried(job())["spec"]["suspend"]
        other.namespace = NAMESPACE  # where the webhook's own Pods must start without it
        assert not other.tried(job(None))["spec"]["suspend"]


def test_an_outage_blocks_only_work_that_names_a_queue_until_any_replica_answers(api, webhook):
    plane, second = api.plane, "127.0.0.2"
    webhook.launch(host=second)
    api.create(manifest(KUEUE, "LocalQueue", "default", spec={"clusterQueue": "none"}))
    wait_until(lambda: api.tried(job(None))["spec"]["suspend"], seconds=60)
    gated = api.create(pod() | {"metadata": pod()["metadata"] | {"name": "gated"}})
    wait_until(lambda: "serving the webhook" in webhook.log(second), seconds=120)
    before = [plane.request("GET", path) for path in (SECRET, *CONFIGURATIONS)]
    webhook.stop()
    try:
        of_a_queued_set = pod(None, annotations={"pod-suspending-parent": "statefulset"})
        for queued in job(), pod(), of_a_queued_set, serving("Deployment"):
            assert "failed calling webhook" in api.refusal(queued)
        for free in job(None), pod(None), serving("Deployment", None):
            assert not api.refusal(free)
            assert not Api(plane).refusal(free)
        assert not api.refusal(gated, {"metadata": {"finalizers": None}})
        as_controller = f"--as=system:serviceaccount:{NAMESPACE}:apportion"
        lift = ("--type=merge", '--patch={"spec": {"schedulingGates": null}}')
        plane.kubectl(as_controller, "-n", api.namespace, "patch", "pod/gated", *lift)

        webhook.route_to(second)
        assert api.tried(job())["spec"]["suspend"]
        assert [plane.request("GET", path) for path in (SECRET, *CONFIGURATIONS)] == before
    finally:
        webhook.stop(second)
        webhook.start()


def test_a_deleted_certificate_is_replaced(api):
    def trusted():
        hooks = (api.plane.request("GET", path)["webhooks"] for path in CONFIGURATIONS)
        return {each[0]["clientConfig"]["caBundle"] for each in hooks}

    (old,) = trusted()
    api.plane.request("DELETE", SECRET)
    wait_until(lambda: old not in trusted(), "a new certificate", seconds=60)
    wait_until(lambda: not api.refusal(job()), "the new certificate to be served", seconds=60)
    assert b"PRIVATE" not in base64.b64decode(*trusted())


async def test_a_certificate_is_trusted_for_months_before_it_is_served_and_after(api):
    key, now = Key(api.namespace, "certificates"), datetime.now(UTC)
    history = []
    async with connect(find_connection(api.plane.kubeconfig)) as client:
        for _ in range(40):
            trusted = await certificates.renewed(client, key, "a.b.svc", now)
            history.append((certificates.to_serve(trusted, now), trusted))
            assert history[-1][0].expires > now + timedelta(days=29) and len(trusted) <= 2
            now += timedelta(days=20)
        (moved,) = await certificates.renewed(client, key, "a.elsewhere.svc", now)
    assert moved not in trusted
    assert len({served for served, _ in history}) == 3
    for index, (served, _) in enumerate(history):
        assert all(served in trusted for _, trusted in history[max(index - 3, 0) : index + 2])


def test_the_chart_has_put_in_the_image_the_stages_and_the_namespace(api):
    deployments = api.plane.request("GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments")
    controller, hook = (
        d["spec"]["template"]["spec"]["containers"][0] for d in deployments["items"]
    )
    assert controller["image"] == hook["image"] == "example.com/apportion:7"
    assert controller["args"][-1] == "--stages=admit,pack"
    roles = api.plane.kubectl("get", "clusterrolebindings", "-o", "name")
    assert "apportion-pack" in roles and "apportion-place" not in roles


def rendered(*options):
    command = [program("helm"), "template", ROOT / "deploy", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.stderr or list(filter(None, yaml.safe_load_all(done.stdout)))


def test_the_chart_is_the_plain_manifests_and_leaves_out_what_the_stages_do_not_need():
    texts = (
        (ROOT / f"deploy/{name}.yaml").read_text() for name in ("rbac", "controller", "webhook")
    )
    plain, chart = (
        [o for t in texts for o in yaml.safe_load_all(t)],
        rendered("-n=apportion-system"),
    )
    assert sorted(map(yaml.dump, chart)) == sorted(map(yaml.dump, plain))
    packing = yaml.dump(rendered("--set=stages=pack,namespace=123,podSpec.priorityClassName=high"))
    assert "namespace: '123'" in packing and "priorityClassName: high" in packing
    for absent in (
        "apportion-system",
        "name: apportion-webhook",
        "ClusterRole\n    name: apportion-admit",
    ):
        assert absent not in packing
    assert 'got "plaice"' in rendered("--set=stages={admit,plaice}")
