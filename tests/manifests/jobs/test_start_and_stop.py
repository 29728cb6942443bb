"""Starting and stopping a kind that is only data."""

import copy

import pytest

from apportion._files import Document
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.equivalence import equivalent_to_workload
from apportion._manifests.jobs.job import read_job
from apportion._manifests.jobs.pod_set_info import PodSetInfoConflict, pod_set_infos
from apportion._manifests.kueue.workloads import read_workload
from apportion._manifests.objects import Object
from tests.builders import QUEUE_LABEL, flavor, manifest, pod_spec, queue
from tests.manifests.fleets import written

SPOT = {"key": "spot", "operator": "Exists"}
FLAVOR = flavor(nodeLabels={"pool": "spot"}, tolerations=[SPOT])
ENV = Environment(ClusterObjects(), [])


def pytorch_job():
    roles = {
        role: {"replicas": count, "template": {"metadata": {}, "spec": pod_spec(1)}}
        for role, count in (("Worker", 2), ("Master", 1))
    }
    spec = {"runPolicy": {"suspend": True}, "pytorchReplicaSpecs": roles}
    metadata = {"labels": {QUEUE_LABEL: "team"}}
    return manifest("kubeflow.org/v1", "PyTorchJob", "train", metadata=metadata, spec=spec)


def as_object(raw):
    return Object.of(Document(raw))


def as_job(raw):
    return read_job(as_object(raw), ENV)


def admitted_workload(raw):
    objects = written(FLAVOR, *queue("team", 3), raw)
    return as_object(next(each for each in objects if each["kind"] == "Workload"))


def patched(value, changes):
    """RFC 7386."""
    if not isinstance(changes, dict):
        return changes
    merged = value | {name: patched(value.get(name, {}), each) for name, each in changes.items()}
    return {name: each for name, each in merged.items() if each is not None}


def start(raw, workload):
    job, infos = as_job(raw), pod_set_infos(workload, [as_object(FLAVOR)])
    return patched(raw, job.integration.start(job.obj, job.specs, infos).changes)


def test_a_pytorch_job_starts_on_its_flavor_and_stops_as_it_was():
    before = pytorch_job()
    workload = admitted_workload(before)
    raw = start(before, workload)
    assert before == pytorch_job()
    assert raw["spec"]["runPolicy"] == {"suspend": False}
    for role, spec in raw["spec"]["pytorchReplicaSpecs"].items():
        template = spec["template"]
        assert template["metadata"]["labels"]["kueue.x-k8s.io/podset"] == role.lower()
        assert template["metadata"]["annotations"] == {"kueue.x-k8s.io/workload": workload.name}
        assert template["spec"]["nodeSelector"] == {"pool": "spot"}
        assert template["spec"]["tolerations"] == [SPOT]

    states = []
    while patch := (job := as_job(raw)).integration.stop(job.obj, job.specs, workload):
        raw = patched(raw, patch.changes)
        states.append((as_job(raw).suspended, as_job(raw).is_stopped))
    assert states == [(True, True)]
    assert raw["spec"] == before["spec"]
    assert not raw["metadata"].get("annotations")


def test_a_job_that_contradicts_its_flavor_cannot_start():
    raw = pytorch_job()
    workload = admitted_workload(raw)
    worker = raw["spec"]["pytorchReplicaSpecs"]["Worker"]
    worker["template"]["spec"]["nodeSelector"] = {"pool": "reserved"}
    with pytest.raises(PodSetInfoConflict, match="pool=spot"):
        start(raw, workload)


def test_a_job_is_equivalent_to_its_workload_until_a_pod_set_is_resized():
    raw = pytorch_job()
    obj = admitted_workload(raw)
    for each in (copy.deepcopy(raw), start(raw, obj)):
        assert equivalent_to_workload(as_job(each), read_workload(obj, ENV), obj)
        each["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = 3
        assert not equivalent_to_workload(as_job(each), read_workload(obj, ENV), obj)
