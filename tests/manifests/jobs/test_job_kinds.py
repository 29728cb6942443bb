import pytest

from apportion._model.errors import InputError
from apportion._model.work import Work
from apportion._model.workloads import TopologyRequest
from tests.builders import (
    GPU,
    KUEUE,
    QUEUE_LABEL,
    deployment,
    job,
    manifest,
    owned_by,
    pod_spec,
    priority_class,
    queue,
)
from tests.manifests.fleets import annotated, conditions, edited, read, values, warnings, work_of

TEMPLATE = {"spec": pod_spec(1)}
BATCH = {"parallelism": 4, "completions": 3, "template": TEMPLATE}
JOB_SET = {"replicatedJobs": [{"name": "node", "replicas": 2, "template": {"spec": BATCH}}]}
RAY = {
    "headGroupSpec": {"template": TEMPLATE},
    "workerGroupSpecs": [{"groupName": "w", "replicas": 2, "numOfHosts": 4, "template": TEMPLATE}],
}
GROUP = {"size": 4, "workerTemplate": TEMPLATE}


def queued(api, kind, **spec):
    return manifest(api, kind, "x", metadata={"labels": {QUEUE_LABEL: "q"}}, spec=spec)


def kubeflow(kind, field, **counts):
    specs = {name: {"replicas": count, "template": TEMPLATE} for name, count in counts.items()}
    return queued("kubeflow.org/v1", kind, **{field: specs})


def wrapper(*components):
    return queued("workload.codeflare.dev/v1beta2", "AppWrapper", components=list(components))


def leader_worker_set(**group):
    api = "leaderworkerset.x-k8s.io/v1"
    return queued(api, "LeaderWorkerSet", replicas=2, leaderWorkerTemplate=GROUP | group)


def counts(work):
    return [[(each.name, each.count) for each in w.pod_sets] for w in work.workloads]


def member(name, gpus=1, size=3):
    metadata = {
        "labels": {QUEUE_LABEL: "q", "kueue.x-k8s.io/pod-group-name": "team"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": str(size)},
    }
    return manifest("v1", "Pod", name, metadata=metadata, spec=pod_spec(gpus))


KINDS = [
    (queued("batch/v1", "Job", **BATCH), [[("main", 3)]]),
    (queued("batch/v1", "CronJob", jobTemplate={"spec": BATCH}), [[("main", 3)]]),
    (queued("v1", "Pod", **pod_spec(1)), [[("main", 1)]]),
    (queued("apps/v1", "Deployment", replicas=3, template=TEMPLATE), [[("main", 1)]] * 3),
    (queued("apps/v1", "StatefulSet", replicas=3, template=TEMPLATE), [[("main", 3)]]),
    (queued("jobset.x-k8s.io/v1alpha2", "JobSet", **JOB_SET), [[("node", 6)]]),
    (leader_worker_set(), [[("main", 4)]] * 2),
    (leader_worker_set(leaderTemplate=TEMPLATE), [[("leader", 1), ("worker", 3)]] * 2),
    (queued("ray.io/v1", "RayCluster", **RAY), [[("head", 1), ("w", 8)]]),
    (queued("ray.io/v1", "RayService", rayClusterConfig=RAY), [[("head", 1), ("w", 8)]]),
    (
        queued("ray.io/v1", "RayJob", rayClusterSpec=RAY),
        [[("head", 1), ("w", 8), ("submitter", 1)]],
    ),
    (
        kubeflow("MPIJob", "mpiReplicaSpecs", Worker=2, Launcher=1),
        [[("launcher", 1), ("worker", 2)]],
    ),
    (
        kubeflow("TFJob", "tfReplicaSpecs", Evaluator=1, Worker=2, PS=3),
        [[("ps", 3), ("worker", 2), ("evaluator", 1)]],
    ),
    (kubeflow("PyTorchJob", "pytorchReplicaSpecs", Worker=2), [[("worker", 2)]]),
    (kubeflow("XGBoostJob", "xgbReplicaSpecs", Master=1), [[("master", 1)]]),
    (kubeflow("PaddleJob", "paddleReplicaSpecs", Worker=2), [[("worker", 2)]]),
    (kubeflow("JAXJob", "jaxReplicaSpecs", Worker=2), [[("worker", 2)]]),
    (
        wrapper(
            {"template": manifest("v1", "Service", "s")},
            {"template": job("inner", pods=2)},
            {"template": {"pods": TEMPLATE}, "podSets": [{"path": "template.pods", "replicas": 5}]},
        ),
        [[("x-0", 2), ("x-1", 5)]],
    ),
]


@pytest.mark.parametrize(("obj", "expected"), KINDS, ids=[obj["kind"] for obj, _ in KINDS])
def test_each_kind_forms_its_workloads(obj, expected):
    work = work_of(obj)
    assert counts(work) == expected
    assert sum(s.count for s in work.pod_sets) == sum(n for w in expected for _, n in w)
    assert work.workloads[0].pod_sets[0].charge == {GPU: 1}
    assert (work.workloads[0].key == work.key) == (len(expected) == 1)


def test_the_containers_that_ray_adds_are_charged_to_the_head():
    cluster = RAY | {"enableInTreeAutoscaling": True}
    work = work_of(
        queued("ray.io/v1", "RayJob", rayClusterSpec=cluster, submissionMode="SidecarMode")
    )
    assert counts(work) == [[("head", 1), ("w", 8)]]
    assert work.pod_sets[0].charge == {"cpu": 1000, "memory": 712 << 20, GPU: 1}


def test_a_train_job_sizes_the_job_set_of_its_runtime():
    api = "trainer.kubeflow.org/v1alpha1"
    step = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    job_set = edited(JOB_SET, "replicatedJobs.0.template.metadata.labels", step)
    job_set = edited(
        job_set, "replicatedJobs.0.template.spec.template.spec.containers.0.name", "node"
    )
    spec = {"mlPolicy": {"numNodes": 1}, "template": {"spec": job_set}}
    runtime = manifest(api, "ClusterTrainingRuntime", "torch", spec=spec)
    trainer = {"numNodes": 5, "resourcesPerNode": {"limits": {GPU: 8}}}
    train = queued(api, "TrainJob", runtimeRef={"name": "torch"}, trainer=trainer)
    (nodes,) = work_of(runtime, train).pod_sets
    assert (nodes.name, nodes.count, nodes.charge) == ("node", 5, {GPU: 8})
    assert "spec.runtimeRef: torch is not in the input" in warnings(train)[0]


NODES = {"name": "node", "template": {"spec": {"template": TEMPLATE}}}
ON_A = {"nodeSelector": {"pool": "a"}}
PATCHED = {"replicatedJobs": [edited(NODES, "template.spec.template", {"spec": ON_A})]}


@pytest.mark.parametrize(
    "patches",
    [
        {"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": PATCHED}}}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": ON_A}]},
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **ON_A}]},
    ],
)
def test_a_train_job_patches_only_the_jobs_that_it_names(patches):
    api, jobs = "trainer.kubeflow.org/v1alpha1", [NODES | {"name": "other"}, NODES]
    spec = {"template": {"spec": {"replicatedJobs": jobs}}}
    runtime = manifest(api, "ClusterTrainingRuntime", "torch", spec=spec)
    work = work_of(runtime, queued(api, "TrainJob", runtimeRef={"name": "torch"}, **patches))
    found = [(s.charge, s.template.requirements.claim.selector) for s in work.pod_sets]
    assert found == [({GPU: 1}, {}), ({GPU: 1}, {"pool": "a"})]


def test_a_pod_group_is_one_workload_with_a_pod_set_for_each_shape():
    work = work_of(member("a"), member("b", 2), member("c"))
    assert work.key == "default/team"
    assert sorted((s.count, s.charge[GPU]) for s in work.pod_sets) == [(1, 2), (2, 1)]
    assert not work.workloads[0].hold


def test_a_pod_group_waits_until_it_is_whole():
    assert work_of(member("a")).workloads[0].hold.absent_pods == 2
    assert "its group is 2 short" in warnings(member("a"))[0]


def test_a_child_job_is_left_to_its_parent():
    parent = queued("jobset.x-k8s.io/v1alpha2", "JobSet", **JOB_SET)
    child = edited(job("child", queue="q"), "metadata.ownerReferences", owned_by(parent))
    assert work_of(parent, child).key == "default/jobset/x"


def test_a_cron_job_that_has_run_is_represented_by_its_jobs():
    cron = queued("batch/v1", "CronJob", jobTemplate={"spec": BATCH})
    run = edited(job("x-1", queue="q"), "metadata.ownerReferences", owned_by(cron))
    assert work_of(cron, run).key == "default/job/x-1"
    assert not values(read(edited(cron, "status.lastScheduleTime", "2026-01-01T00:00:00Z")), Work)
    assert not values(read(edited(cron, "spec.suspend", True)), Work)


def test_finished_jobs_and_suspended_jobs_without_a_queue_need_nothing():
    done = edited(job("done", queue="q"), "status", conditions(Complete=True))
    assert not values(read(done, edited(job("idle"), "spec.suspend", True)), Work)


@pytest.mark.parametrize(("completions", "succeeded", "left"), [(4, 3, 1), (10, 3, 4), (10, 8, 2)])
def test_completions_that_are_done_need_no_pods(completions, succeeded, left):
    given = edited(job("j", pods=4, queue="q"), "spec.completions", completions)
    (pods,) = work_of(edited(given, "status.succeeded", succeeded)).workloads[0].pod_sets
    assert pods.count - pods.reclaimable == left


def test_a_job_asks_for_partial_admission_and_a_topology():
    given = job("j", pods=8, queue="q")
    given["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "3"}
    given["spec"]["template"]["metadata"] = {
        "annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}
    }
    (pods,) = work_of(given).pod_sets
    assert (pods.min_count, pods.topology) == (3, TopologyRequest("required", "rack"))


def test_a_workload_priority_class_comes_before_the_pods_priority_class():
    plain = job("j", queue="q", priority=5)
    urgent = edited(plain, "metadata.labels.kueue~x-k8s~io/priority-class", "urgent")
    classes = [priority_class(5), manifest(KUEUE, "WorkloadPriorityClass", "urgent", value=90)]
    assert work_of(plain, *classes).workloads[0].priority == 5
    assert work_of(urgent, *classes).workloads[0].priority == 90
    assert work_of(job("j"), priority_class(7) | {"globalDefault": True}).priority == 7
    assert work_of(plain).priority == 0


def test_the_default_local_queue_takes_new_jobs_but_not_started_ones():
    assert work_of(job("j"), *queue("default", 1)).workloads[0].queue == "default"
    started = edited(job("j"), "status.active", 1)
    assert not work_of(started, *queue("default", 1)).workloads


def test_the_sooner_of_two_time_limits_applies():
    given = edited(job("j", queue="q"), "spec.activeDeadlineSeconds", 600)
    assert work_of(given).workloads[0].max_run_time == 600
    given = edited(given, "metadata.labels.kueue~x-k8s~io/max-exec-time-seconds", "90")
    assert work_of(given).workloads[0].max_run_time == 90


def test_annotations_choose_the_strategy_and_the_run_time():
    work = work_of(annotated(deployment("d", 4), strategy="each", limit="2", run_time="1h30m"))
    assert (work.strategy, work.limit, work.run_time, work.allows_partial) == (
        "each",
        2,
        5400,
        True,
    )


def test_a_misspelt_annotation_gets_the_likely_spelling():
    assert "mean apportion.dev/strategy?" in warnings(annotated(job("j"), stratgy="fill"))[0]


def test_another_kind_with_a_queue_label_is_warned_about():
    (found,) = warnings(queued("sparkoperator.k8s.io/v1beta2", "SparkApplication"))
    assert found.startswith(f"SparkApplication default/x: metadata.labels.{QUEUE_LABEL}: ")


def test_two_billion_replicas_are_read_at_once_or_refused():
    assert work_of(deployment("d", 2_000_000_000)).pod_sets[0].count == 2_000_000_000
    with pytest.raises(InputError, match="would queue as 2,000,000,000 Workloads"):
        read(deployment("d", 2_000_000_000, queue="q"))
