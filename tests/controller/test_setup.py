"""A cluster that lacks something, and the files in deploy/."""

import json
import subprocess
import sys

import pytest

from harness.control_plane import ControlPlane, wait_until
from harness.machine import ROOT
from tests.builders import node
from tests.controller.cluster import NAMESPACE, Cluster
from tests.controller.objects import binding, job, member, pod
from tests.controller.program import Controller

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    with ControlPlane(
        tmp_path_factory.mktemp("bare"), service_accounts=True, mutating_policies=True
    ) as plane:
        yield Cluster(plane)


def error_of(kubeconfig, *options):
    command = [sys.executable, "-m", "apportion", "controller", f"--kubeconfig={kubeconfig}"]
    command += ["--listen=127.0.0.1:0", *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    return done.stderr.splitlines()[-1]


def test_a_stage_needs_only_its_own_crds_and_names_those_that_are_missing(bare, tmp_path):
    error = error_of(bare.kubeconfig, "--stages=admit,pack")
    assert "the admit stage needs" in error
    assert "workloads.kueue.x-k8s.io" in error
    assert "karmada" not in error

    bare.plane.install_karmada()
    bare.create(node("a"), pod("plain"), member("east", 1), binding("web", 1))
    controller = Controller(tmp_path / "log", bare.kubeconfig)
    try:
        bare.until_bound(1)
        bare.until_holds("ResourceBinding", "web", "Scheduled")
        assert (
            "clusterqueues.kueue.x-k8s.io" in controller.logged("running without it")[0]["message"]
        )
    finally:
        controller.kill()


def test_a_lack_of_rights_or_a_bad_setting_is_a_clear_error(bare, tmp_path):
    nobody = bare.plane.kubeconfig_for(NAMESPACE, "nobody")
    assert "you may not list deployments.apps, jobs.batch" in error_of(
        nobody, "--stages=pack", "--dry-run"
    )
    reader = ("create", "clusterrolebinding", "reader", "--clusterrole=apportion-read")
    bare.plane.kubectl(*reader, f"--serviceaccount={NAMESPACE}:reader")
    assert 'resource "leases"' in error_of(
        bare.plane.kubeconfig_for(NAMESPACE, "reader"), "--stages=pack"
    )
    (tmp_path / "kueue.yaml").write_text(json.dumps(node("a")))
    error = error_of(bare.kubeconfig, "--kueue-config", tmp_path / "kueue.yaml")
    assert error.endswith("kueue.yaml: expected Kueue's Configuration, or its ConfigMap")


def test_the_deployments_are_accepted_under_the_restricted_pod_standard(bare):
    for name in ("controller", "router"):
        path = ROOT / f"deploy/{name}.yaml"
        made = bare.plane.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f", path)
        assert f"deployment.apps/apportion-{name} created" in made


def test_the_policy_suspends_new_jobs_that_name_a_queue(bare):
    def is_suspended(made, **metadata):
        made["spec"]["suspend"] = False
        made["metadata"] |= metadata
        path = "/apis/batch/v1/namespaces/default/jobs?dryRun=All"
        return bare.plane.request("POST", path, made)["spec"]["suspend"]

    bare.plane.kubectl("create", "-f", ROOT / "deploy/suspend-jobs.yaml")
    wait_until(lambda: is_suspended(job("queued")), "the policy to come into force", seconds=60)
    assert not is_suspended(job("free", queue=None))
    job_set = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "name": "a", "uid": "1"}
    assert not is_suspended(job("part"), ownerReferences=[job_set])
