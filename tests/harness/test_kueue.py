"""The real Kueue that tests and benchmarks start."""

from harness.control_plane import ControlPlane, wait_until
from harness.kueue import NAMESPACE, Kueue, kueue_binary

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


def test_it_suspends_a_job_makes_its_workload_and_frees_its_lease(tmp_path):
    kueue_binary()
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app:1"}]}
    job = {
        "metadata": {"name": "train", "labels": {"kueue.x-k8s.io/queue-name": "main"}},
        "spec": {"template": {"spec": pod}},
    }
    with ControlPlane(tmp_path) as plane:
        kueue = Kueue(plane)
        kueue.install()
        kueue.start()
        assert plane.request("POST", JOBS, job)["spec"]["suspend"] is True
        wait_until(lambda: plane.request("GET", "/apis/kueue.x-k8s.io/v1beta1/workloads")["items"])
        assert plane.request("GET", LEASES)["items"][0]["spec"]["holderIdentity"]
        kueue.stop()
        assert not plane.request("GET", LEASES)["items"][0]["spec"].get("holderIdentity")
