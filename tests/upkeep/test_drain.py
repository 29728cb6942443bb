"""What `drain` says of each kind of work, and what `--without` says of the same."""

import pytest

import apportion
from apportion._manifests.redaction.allow_list import redacted
from tests import builders as b
from tests.dra import builders as dra
from tests.engine import test_multikueue as multikueue
from tests.manifests.fleets import applied, edited, replica, running_deployment, written
from tests.pods.builders import claim, volume

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NODES = [b.node("a"), b.node("b"), b.node("c")]
TEMPLATE = {"spec": b.pod_spec(1)}
JOB, WEB = "default/job/j", "default/deployment/web"
DISRUPTED = [{"type": "DisruptionTarget"}]


def drain(*objects, **options):
    """Also checks that a snapshot keeps what the answer rests on."""
    options = options or {"node": "a"}
    document = apportion.drain(list(objects), **options).to_dict()
    assert apportion.drain([redacted(each) for each in objects], **options).to_dict() == document
    return document


def outcomes(document):
    return {k: "undecided" if e["undecided"] else e["outcome"] for k, e in document["work"].items()}


def only(*objects, **options):
    (entry,) = drain(*objects, **options)["work"].values()
    return entry


def job_on(*nodes, status=None, notes=None, **spec):
    job = b.job("j", pods=len(nodes))
    job = job | {"spec": job["spec"] | spec, "status": status or {}}
    return [
        job,
        *(replica(job, f"j-{n}", on, annotations=notes or {}) for n, on in enumerate(nodes)),
    ]


def policy(*rules):
    return {"podFailurePolicy": {"rules": list(rules)}}


def on_exit(action, operator, *values):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(values)}}


def budget(name="web", status=None, **spec):
    spec["selector"] = {"matchLabels": {"app": "web"}}
    return b.manifest("policy/v1", "PodDisruptionBudget", name, spec=spec, status=status or {})


IGNORE = {"action": "Ignore", "onPodConditions": DISRUPTED}
FAILED_ONCE = {"batch.kubernetes.io/job-index-failure-count": "1"}


@pytest.mark.parametrize(
    ("spec", "outcome", "pods"),
    [
        ({}, "moves", 2),
        ({"backoffLimit": 0}, "lost", 3),
        ({"backoffLimit": 1}, "lost", 3),
        ({"backoffLimit": 2}, "moves", 2),
        ({"status": {"failed": 5}}, "lost", 3),
        ({"status": {"failed": 4, "uncountedTerminatedPods": {"failed": ["x"]}}}, "lost", 3),
        ({"backoffLimit": 0, **policy(IGNORE)}, "moves", 2),
        ({"backoffLimit": 0, **policy(on_exit("FailJob", "In", 42), IGNORE)}, "moves", 2),
        (policy(on_exit("FailJob", "NotIn", 42), IGNORE), "lost", 3),
        (policy(on_exit("FailJob", "In", 137), IGNORE), "undecided", 3),
        (policy({"action": "FailJob", "onPodConditions": DISRUPTED}), "lost", 3),
        ({"backoffLimitPerIndex": 1, "status": {"failed": 9}}, "moves", 2),
        ({"backoffLimitPerIndex": 1, "notes": FAILED_ONCE}, "lost", 2),
        ({"backoffLimitPerIndex": 0, "maxFailedIndexes": 1}, "lost", 3),
        ({"completions": None, "status": {"succeeded": 1}}, "lost", 2),
    ],
)
def test_a_job_counts_each_evicted_pod_as_a_failure(spec, outcome, pods):
    found = drain(*NODES, *job_on("a", "a", "b", **spec))
    assert (outcomes(found), len(found["work"][JOB]["pods"])) == ({JOB: outcome}, pods)
    assert bool(found["work"][JOB]["to"]) == (outcome == "moves")


def test_a_job_that_fails_frees_its_other_nodes_and_loses_all_that_it_has_run():
    job, *pods = job_on("a", "b", backoffLimit=0)
    pods = [edited(each, "status.startTime", b.time(0)) for each in pods]
    objects = b.node("a", 2), b.node("b", 1), job, *pods, *running_deployment("web", "a")
    found = drain(*objects, node="a", now=b.time(5400))
    assert outcomes(found) == {JOB: "lost", WEB: "moves"}
    assert (found["summary"]["gpuHoursLost"], found["work"][WEB]["gpuHoursLost"]) == (3, 0)


def operated(api, kind, spec, roles, status=None):
    """A custom job with Pods on a, b and c, each with its labels."""
    owner = b.manifest(api, kind, "j", spec=spec, status=status or {})
    pods = (replica(owner, f"j-{on}", on, labels=own) for on, own in zip("abc", roles, strict=True))
    return [owner, *(edited(each, "status.startTime", b.time(0)) for each in pods)]


def job_set(failure_policy=None, status=None, backoff=0):
    job = {"parallelism": 1, "backoffLimit": backoff, "template": TEMPLATE}
    spec = {"replicatedJobs": [{"name": "w", "replicas": 3, "template": {"spec": job}}]}
    spec |= {"failurePolicy": failure_policy} if failure_policy else {}
    roles = [{"jobset.sigs.k8s.io/replicatedjob-name": "w"}] * 3
    return operated("jobset.x-k8s.io/v1alpha2", "JobSet", spec, roles, status)


def kubeflow(kind, field, run_policy=None, api="kubeflow.org/v1", **worker):
    spec = {field: {"Worker": {"replicas": 3, "template": TEMPLATE, **worker}}}
    roles = [{"training.kubeflow.org/replica-type": "worker"}] * 3
    return operated(api, kind, spec | {"runPolicy": run_policy or {}}, roles)


def ray_job(first, **spec):
    workers = [{"groupName": "worker", "replicas": 2, "template": TEMPLATE}]
    spec["rayClusterSpec"] = {"headGroupSpec": {"template": TEMPLATE}, "workerGroupSpecs": workers}
    types = [first, "worker", "worker" if first == "head" else "head"]
    roles = [{"ray.io/node-type": each} for each in types]
    return operated("ray.io/v1", "RayJob", spec | {"submissionMode": "HTTPMode"}, roles)


def leader_worker_set(first="1", **group):
    spec = {"leaderWorkerTemplate": {"size": 3, "workerTemplate": TEMPLATE, **group}}
    prefix = "leaderworkerset.sigs.k8s.io/"
    roles = [{f"{prefix}group-index": "0", f"{prefix}worker-index": n} for n in (first, "2", "3")]
    return operated("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec, roles)


def volcano(action, status=None):
    tasks = [{"name": "t", "replicas": 3, "template": TEMPLATE}]
    spec = {"tasks": tasks, "policies": [{"event": "PodEvicted", "action": action}]}
    return operated("batch.volcano.sh/v1alpha1", "Job", spec, [{}] * 3, status)


def app_wrapper(status=None):
    job = edited(b.job("inner", pods=3), "spec.backoffLimit", 0)
    spec = {"components": [{"template": job}]}
    owner, *pods = operated("workload.codeflare.dev/v1beta2", "AppWrapper", spec, [{}] * 3, status)
    inner = edited(job, "metadata.ownerReferences", b.owned_by(owner))
    return [owner, inner, *(edited(p, "metadata.ownerReferences", b.owned_by(job)) for p in pods)]


FREE_RESTARTS = {"rules": [{"action": "RestartJobSetAndIgnoreMaxRestarts"}]}
OTHER_REASON = {"action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}
MPI = "MPIJob", "mpiReplicaSpecs"


@pytest.mark.parametrize(
    ("objects", "outcome", "pods", "hours"),
    [
        (job_set(), "lost", 3, 3),
        (job_set(backoff=1), "moves", 1, 1),
        (job_set({"maxRestarts": 2}), "moves", 3, 3),
        (job_set({"maxRestarts": 2}, {"restartsCountTowardsMax": 2}), "lost", 3, 3),
        (job_set(FREE_RESTARTS), "moves", 3, 3),
        (job_set({"maxRestarts": 1, "rules": [OTHER_REASON]}), "moves", 3, 3),
        (job_set({"maxRestarts": 1, "rules": [{"action": "FailJobSet"}]}), "lost", 3, 3),
        (kubeflow("PyTorchJob", "pytorchReplicaSpecs"), "moves", 1, 3),
        (kubeflow("PyTorchJob", "pytorchReplicaSpecs", restartPolicy="Never"), "lost", 3, 3),
        (kubeflow("PyTorchJob", "pytorchReplicaSpecs", {"backoffLimit": 0}), "lost", 3, 3),
        (kubeflow("TFJob", "tfReplicaSpecs"), "lost", 3, 3),
        (kubeflow(*MPI, api="kubeflow.org/v2beta1"), "moves", 1, 3),
        (kubeflow(*MPI, {"backoffLimit": 0}, "kubeflow.org/v2beta1"), "lost", 3, 3),
        (ray_job("worker"), "moves", 1, 1),
        (ray_job("head"), "lost", 3, 3),
        (ray_job("head", backoffLimit=1), "moves", 3, 3),
        (leader_worker_set(), "moves", 3, 0),
        (leader_worker_set(restartPolicy="None"), "moves", 1, 0),
        (leader_worker_set("0", restartPolicy="None"), "moves", 3, 0),
        (volcano("RestartJob"), "moves", 3, 3),
        (volcano("RestartJob", {"retryCount": 2}), "lost", 3, 3),
        (volcano("AbortJob"), "lost", 3, 3),
        (app_wrapper(), "moves", 3, 3),
        (app_wrapper({"resettingCount": 3}), "lost", 3, 3),
    ],
)
def test_gangs_restart_or_fail_as_their_operators_have_it(objects, outcome, pods, hours):
    entry = only(*NODES, *objects, node="a", now=b.time(3600))
    assert (entry["outcome"], len(entry["pods"]), entry["gpuHoursLost"]) == (outcome, pods, hours)
    assert sum(entry["to"].values()) == (pods if outcome == "moves" else 0)


def test_pods_go_by_their_owner_and_those_of_the_node_are_no_work():
    def owned(name, kind, api="apps/v1", **more):
        owner = {"apiVersion": api, "kind": kind, "name": "x", "controller": True} | more
        return b.pod(name, "a", 0, ownerReferences=[owner])

    found = drain(
        *NODES,
        b.pod("bare", "a"),
        owned("collected", "ConfigMap", "v1", controller=False, uid="1"),
        owned("replica", "ReplicaSet"),
        owned("task", "Job", "batch/v1"),
        owned("step", "Workflow", "argoproj.io/v1alpha1"),
        owned("agent", "DaemonSet"),
        b.pod("static", "a", annotations={"kubernetes.io/config.mirror": "x"}),
        b.pod("leaving", "a", deletionTimestamp=b.time(0)),
    )
    assert {key.split("/")[2]: each for key, each in outcomes(found).items()} == {
        "bare": "lost",
        "collected": "lost",
        "replica": "moves",
        "task": "undecided",
        "step": "undecided",
    }
    assert found["work"]["default/pod/task"]["outcome"] != "moves"
    assert found["undecided"]["default/pod/task"]["commands"] == ["kubectl get jobs -A -o yaml"]
    assert "--force" in found["batches"][-1]["commands"][0]


@pytest.mark.parametrize(("limit", "outcome"), [(1, "moves"), (0, "undecided")])
def test_a_job_under_an_unknown_operator_goes_by_its_own_retries(limit, outcome):
    top = b.manifest("example.com/v1", "Sweep", "s")
    job, pod = job_on("a", backoffLimit=limit)
    owned = (
        edited(o, "metadata.ownerReferences", b.owned_by(top))
        for o in (job, b.running("w", 1, queue="q", on="a")[0])
    )
    found = drain(*NODES, b.flavor(), *b.queue("q", 1), top, *owned, pod)
    assert list(outcomes(found).values()) == [outcome]


def test_a_pod_group_loses_only_its_evicted_pods():
    labels = {b.QUEUE_LABEL: "q", "kueue.x-k8s.io/pod-group-name": "g"}
    size = {"kueue.x-k8s.io/pod-group-total-count": "2"}
    pods = [b.pod(f"p-{on}", on, labels=labels, annotations=size) for on in "ab"]
    objects = [*NODES, b.flavor(), *b.queue("q", 2), *pods]
    entry = only(*applied(objects, written(*objects)))
    assert (entry["outcome"], entry["pods"], entry["to"]) == ("lost", ["default/pod/p-a"], {})


@pytest.mark.parametrize(("limit", "outcome"), [(1, "moves"), (0, "lost")])
def test_a_propagated_job_is_evicted_from_a_members_node(limit, outcome):
    job, pod = job_on("m", backoffLimit=limit)
    objects = [*b.cluster("east", b.node("m"), b.node("n")), b.policy(), job]
    copy = edited(job, "metadata.labels", {"karmada.io/managed": "true"})
    objects = applied(objects, written(*objects))
    for inside in [pod], [copy, pod]:
        found = drain(*objects, *b.inside("east", *inside), node="east/m")
        assert outcomes(found) == {JOB: outcome}
        assert found["work"][JOB]["to"] == ({"east/n": 1} if limit else {})
        assert found["cordon"] == ["kubectl cordon --context=east m"]


def test_a_snapshot_that_kept_no_retries_cannot_tell():
    record = {"listed": [{"apiVersion": "v1", "kind": "Pod", "namespaces": ["*"]}]}
    record = b.manifest("apportion.dev/v1", "SnapshotRecord", "r", snapshot=record)
    job, pod = job_on("a")
    for each, outcome in (pod, "undecided"), (edited(pod, "spec.restartPolicy", "Never"), "moves"):
        found = apportion.drain([record, *NODES, job, each], node="a").to_dict()
        assert outcomes(found) == {JOB: outcome}


def test_live_nodes_without_their_pods_are_not_called_empty():
    nodes = [edited(each, "status.nodeInfo.kubeletVersion", "v1.34.0") for each in NODES]
    result = apportion.drain(nodes, node="a")
    assert (list(result.to_dict()["undecided"]), result.passes) == (["node/a"], False)


@pytest.mark.parametrize(
    ("budgets", "room", "outcome", "evicted", "rounds"),
    [
        ([budget(maxUnavailable=1)], 4, "moves", 3, 3),
        ([budget(maxUnavailable="50%")], 4, "moves", 3, 2),
        ([budget(maxUnavailable=1)], 2, "waits", 3, 3),
        ([budget(maxUnavailable=1)], 1, "blocked", 2, 2),
        ([budget(minAvailable=3)], 4, "blocked", 0, 0),
        ([budget(minAvailable=1, status={"disruptionsAllowed": 0})], 4, "blocked", 0, 0),
        ([budget(minAvailable=0), budget("again", minAvailable=0)], 4, "blocked", 0, 0),
    ],
)
def test_a_budget_blocks_only_once_pods_that_stay_down_have_used_it(
    budgets, room, outcome, evicted, rounds
):
    objects = [b.node("a"), b.node("b", room), *running_deployment("web", *"aaa"), *budgets]
    found = drain(*objects)
    (batch,) = found["batches"]
    assert outcomes(found) == {WEB: outcome}
    assert (sum(map(len, batch["rounds"])), len(batch["rounds"])) == (evicted, rounds)
    plan = apportion.plan(objects, without="node/a").to_dict()
    assert plan["disrupted"][WEB]["outcome"] == outcome
    failed = only(*objects, node="a", outage=True)
    assert failed["outcome"] == ("moves" if room > 2 else "waits")


@pytest.mark.parametrize(
    ("spec", "outcome"),
    [
        ({"minAvailable": 2}, "blocked"),
        ({"minAvailable": 1}, "moves"),
        ({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, "moves"),
    ],
)
def test_a_pod_that_is_not_ready_goes_if_the_budget_is_met_or_says_so(spec, outcome):
    *others, pod = running_deployment("web", "b", "a")
    unready = edited(pod, "status.conditions", [{"type": "Ready", "status": "False"}])
    assert only(*NODES, *others, unready, budget(**spec))["outcome"] == outcome


def test_an_edited_budget_outranks_its_old_status():
    objects = [*NODES, *running_deployment("web", "a")]
    objects.append(budget(minAvailable=1, status={"disruptionsAllowed": 0}))
    assert apportion.drain(objects, node="a", with_=budget(maxUnavailable=1)).passes


def with_spec(objects, **fields):
    """A Deployment's objects, with these fields in every pod spec."""
    for name, value in fields.items():
        paths = {"Pod": f"spec.{name}"}
        objects = [
            edited(o, paths.get(o["kind"], f"spec.template.spec.{name}"), value) for o in objects
        ]
    return objects


def test_a_local_volume_keeps_a_pod_waiting_and_an_empty_dir_is_noted():
    volumes = [
        {"name": "d", "persistentVolumeClaim": {"claimName": "d"}},
        {"name": "e", "emptyDir": {}},
    ]
    storage = volume("disk", on=(HOSTNAME, "a")), claim("d", volumeName="disk")
    found = drain(*NODES, *storage, *with_spec(running_deployment("web", "a"), volumes=volumes))
    assert outcomes(found) == {WEB: "waits"}
    assert "volume" in found["work"][WEB]["message"]
    assert found["work"][WEB]["notes"] == ["the data in its emptyDir volumes is lost"]
    assert "--delete-emptydir-data" in found["batches"][0]["commands"][0]


@pytest.mark.parametrize("shared", [None, "j-0-gpu"])
@pytest.mark.parametrize(("free", "outcome"), [(1, "moves"), (0, "waits")])
def test_a_replacement_claims_devices_anew(shared, free, outcome):
    job = dra.job("j", shared=shared)
    pod, own = dra.running("j-0", "a", 0, ownerReferences=b.owned_by(job))
    pod["spec"]["resourceClaims"] = job["spec"]["template"]["spec"]["resourceClaims"]
    objects = [dra.CLASS, dra.template(), *dra.node("a"), *dra.node("b", 1 + free), job, own]
    objects += [edited(pod, "status.startTime", b.time(0)), *dra.running("other", "b", 0)]
    found = drain(*objects, node="a", now=b.time(3600))
    assert (outcomes(found), found["summary"]["gpuHoursLost"]) == ({JOB: outcome}, int(not shared))
    assert found["headroom"][b.GPU]["free"] == "0"
    assert (
        apportion.plan(objects, without="node/a").to_dict()["disrupted"][JOB]["outcome"] == outcome
    )


def test_a_template_that_names_the_node_cannot_move():
    assert (
        only(*NODES, *with_spec(running_deployment("web", "a"), nodeName="a"))["outcome"] == "waits"
    )


def test_a_cordoned_node_still_counts_for_spread():
    spread = [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}]
    web = with_spec(running_deployment("web", *"abc"), topologySpreadConstraints=spread)
    assert only(*NODES, *web)["outcome"] == "waits"
    plan = apportion.plan([*NODES, *web], without="node/a").to_dict()
    assert plan["disrupted"][WEB]["outcome"] == "waits"


def test_pods_that_waited_before_do_not_count_against_a_move():
    top, *rest = running_deployment("web", "a")
    objects = b.node("a", 1), b.node("b", 1), edited(top, "spec.replicas", 5), *rest
    assert only(*objects)["outcome"] == "moves"


def test_a_move_that_preempts_names_its_victim_and_fails_the_check():
    web = with_spec(running_deployment("web", "a"), priority=9)
    result = apportion.drain([b.node("a"), b.node("b", 1), b.pod("low", "b"), *web], node="a")
    found = result.to_dict()
    assert (outcomes(found), list(found["others"])) == ({WEB: "moves"}, ["default/pod/low"])
    assert not result.passes


def test_a_pod_that_is_queued_by_itself_goes_to_the_back_of_the_queue():
    top, replicas, pod = running_deployment("web", "a", queue="q")
    admitted = edited(
        b.running("w", 1, queue="q", on="a")[0], "metadata.ownerReferences", b.owned_by(pod)
    )
    objects = [*NODES, b.flavor(), *b.queue("q", 1), top, replicas, pod, admitted]
    alone = only(*objects)
    assert (alone["outcome"], alone["requeued"]) == ("moves", True)
    behind = only(*objects, b.workload("earlier", queue="q"))
    assert (behind["outcome"], behind["reason"]) == ("waits", "short-of-quota")


def assigned(*nodes):
    """A Job of two whole-node Pods that must share a rack, running in the rack of a and b."""
    levels = [{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME}]
    required = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    job = edited(b.job("j", 4, pods=2, queue="q"), "spec.template.metadata.annotations", required)
    topology = b.manifest(b.KUEUE, "Topology", "t", spec={"levels": levels})
    objects = [b.node(name, labels={"rack": "r"}) for name in "ab"]
    objects += [topology, b.flavor(topologyName="t"), *b.queue("q", 8), job]
    objects = applied(objects, [*written(*objects), edited(job, "spec.suspend", False)])
    pods = [edited(replica(job, f"j-{n}", n, 4), "spec.nodeSelector", {HOSTNAME: n}) for n in "ab"]
    return [*objects, *pods, *(b.node(name, labels={"rack": rack}) for name, rack in nodes)]


@pytest.mark.parametrize(
    ("spare", "drained", "outcome", "to", "requeued"),
    [
        (["cr", "ds", "es"], "a", "moves", {"c": 1}, False),
        (["ds", "es"], "a", "moves", {"d": 1, "e": 1}, True),
        (["ds"], "a", "waits", {}, True),
        (["cr", "dr"], "a,b", "moves", {"c": 1, "d": 1}, True),
    ],
)
def test_kueue_replaces_one_node_in_its_domain_or_requeues(spare, drained, outcome, to, requeued):
    entry = only(*assigned(*spare), node=drained)
    assert (entry["outcome"], entry["to"], entry["requeued"]) == (outcome, to, requeued)
    assert len(entry["pods"]) == 1 + requeued


def test_the_batches_go_from_the_least_harm_to_the_most():
    nodes = [b.node(name) for name in "abcdef"]
    objects = *nodes, b.pod("bare", "a"), *running_deployment("web", "c"), *job_on("b")
    objects = [
        edited(o, "status.startTime", b.time(0)) if o["kind"] == "Pod" else o for o in objects
    ]
    found = drain(*objects, node=list("abcd"), now=b.time(3600))
    assert [(each["nodes"], each["harm"]) for each in found["batches"]] == [
        (["d"], "empty"),
        (["c"], "moves"),
        (["b"], "restarts"),
        (["a"], "lost"),
    ]
    assert found["cordon"] == ["kubectl cordon a b c d"]


def test_a_cordoned_node_empties_when_its_last_job_must_end():
    limited = job_on("a", activeDeadlineSeconds=7200, status={"startTime": b.time(0)})
    objects = *NODES, b.node("d"), *limited, b.pod("bare", "b"), *running_deployment("web", "c")
    found = drain(*objects, selector=HOSTNAME, now=b.time(1800))["ifCordoned"]
    assert {node: (each["empties"], each["inSeconds"]) for node, each in found.items()} == {
        "a": ("by", 5400),
        "b": ("unknown", None),
        "c": ("never", None),
        "d": ("now", None),
    }


def members(west=4, placement=b.ONE_CLUSTER):
    """A Deployment of two that Karmada has placed in east, and a Pod of east's own."""
    objects = [*b.cluster("east", b.node("n")), b.policy(placement), b.deployment("web", 2)]
    objects = applied(objects, written(*objects))
    return [*objects, *b.inside("east", b.pod("own", "n")), *b.cluster("west", b.node("n", west))]


@pytest.mark.parametrize(("room", "outcome"), [(4, "moves"), (1, "waits")])
def test_a_members_own_work_is_lost_and_propagated_work_is_placed_again(room, outcome):
    found = drain(*members(room), member="east")
    assert outcomes(found) == {WEB: outcome, "east:default/pod/own": "lost"}
    assert found["work"][WEB]["from"] == {"east": 2}


@pytest.mark.parametrize(("effect", "outcome"), [("NoExecute", "moves"), ("NoSchedule", "waits")])
def test_work_leaves_a_member_that_fails_only_if_karmada_evicts_it(effect, outcome):
    down = {"conditionType": "Ready", "operator": "NotIn", "statusValues": ["True"]}
    spec = {"addOnConditions": [down], "taints": [{"key": "down", "effect": effect}]}
    taints = b.manifest("policy.karmada.io/v1alpha1", "ClusterTaintPolicy", "down", spec=spec)
    found = drain(*members(), taints, each="member")
    assert (found["cases"]["east"]["work"][WEB]["outcome"], found["assumptions"]) == (outcome, [])
    assert outcomes(drain(*members(), taints, member="east"))[WEB] == "moves"
    assert drain(*members(), each="member")["assumptions"]


@pytest.mark.parametrize(("quota", "outcome", "to"), [(1, "moves", {"w2": 1}), (0, "waits", {})])
def test_multikueue_sends_a_lost_workers_work_to_another(quota, outcome, to):
    objects = [*multikueue.fleet({"w1": 1, "w2": quota}), b.job("j", queue="main")]
    for given in objects, multikueue.applied(objects):
        entry = only(*given, member="w1")
        assert (entry["outcome"], entry["to"]) == (outcome, to)


@pytest.mark.parametrize(("limit", "outcome"), [(1, "moves"), (0, "lost")])
def test_a_job_is_evicted_from_a_multikueue_workers_node(limit, outcome):
    job = edited(b.job("j", queue="main"), "spec.backoffLimit", limit)
    objects = multikueue.applied([*multikueue.fleet({"w1": 1}), job])
    copy = edited(job, "metadata.labels.kueue~x-k8s~io/multikueue-origin", "manager")
    there = edited(copy, "spec.suspend", False), replica(job, "j-0", "a")
    found = drain(*objects, *b.inside("w1", b.node("a"), b.node("b"), *there), node="a")
    assert outcomes(found) == {JOB: outcome}
    assert found["work"][JOB]["to"] == ({"w1/b": 1} if limit else {})


def zones():
    nodes = [b.node(name, labels={ZONE: zone}) for name, zone in ("ax", "by", "cz", "dz")]
    return [*nodes, *running_deployment("web", "a"), b.pod("bare", "b")]


def test_each_has_the_worst_case_first_and_the_headroom_that_is_left():
    result = apportion.drain(zones(), each="zone")
    found = result.to_dict()
    assert list(found["cases"]) == found["order"] == ["y", "z", "x"]
    assert found["cases"]["z"]["headroom"][b.GPU] == {"free": "6", "share": 0.75}
    for zone, case in found["cases"].items():
        assert case["work"] == drain(*zones(), selector=f"{ZONE}={zone}")["work"]
    assert [(row["case"], row["outcome"]) for row in result.rows()] == [
        ("y", "lost"),
        ("x", "moves"),
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "expected one of --node, --selector, --member and --each"),
        ({"node": "a", "each": "zone"}, "expected one of"),
        ({"node": "aa"}, "--node: the input has no node aa; did you mean a?"),
        ({"selector": "pool=x"}, "no node of the input matches"),
        ({"selector": "=x"}, "--selector: expected labels"),
        ({"member": "east"}, "the input has no cluster east"),
        ({"each": "member"}, "the input has no member cluster"),
        ({"each": "rack"}, "no node of the input has the label 'rack'"),
    ],
)
def test_naming_nothing_is_an_error_and_never_a_pass(options, words):
    with pytest.raises(apportion.InputError, match=words):
        apportion.drain(zones(), **options)


def test_plan_diff_and_explain_say_what_drain_says():
    objects = [*NODES, b.pod("bare", "a"), *job_on("a", "b", backoffLimit=0)]
    objects += [*running_deployment("web", "a"), budget(minAvailable=1)]
    plan = apportion.plan(objects, without="node/a")
    assert plan.to_dict()["disrupted"] == drain(*objects)["work"]
    assert not any(each["nodes"] for each in plan.to_dict()["packing"].values())
    expected = {"default/pod/bare": "lost", JOB: "lost", WEB: "blocked"}
    assert {row["key"]: row["state"] for row in plan.rows()} == expected
    changes = apportion.diff(objects, without="node/a").to_dict()["work"]
    assert {each["key"]: each["after"]["state"] for each in changes if each["harm"]} == expected
    for key, state in expected.items():
        assert apportion.explain(key, objects, without="node/a").to_dict()["state"] == state


@pytest.mark.parametrize(
    "change",
    [
        NODES[0] | {"$patch": "delete"},
        edited(NODES[0], "spec.taints", [{"key": "broken", "effect": "NoExecute"}]),
    ],
)
def test_a_deleted_or_tainted_node_loses_the_same_work_whatever_the_budgets(change):
    objects = [*NODES, b.pod("bare", "a"), *running_deployment("web", "a"), budget(minAvailable=1)]
    found = apportion.plan(objects, with_=change).to_dict()["disrupted"]
    assert {k: e["outcome"] for k, e in found.items()} == {"default/pod/bare": "lost", WEB: "moves"}


def test_a_node_that_is_down_is_no_headroom():
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    down = b.node("d") | {"spec": {"taints": [taint]}}
    assert drain(*NODES, down, *job_on("a"))["headroom"] == drain(*NODES, *job_on("a"))["headroom"]


def test_an_input_with_no_budgets_is_said_to_be_one():
    (assumption,) = drain(*NODES, *job_on("a"))["assumptions"]
    assert "kubectl get poddisruptionbudgets -A" in assumption
    assert not drain(*NODES, *job_on("a"), node="a", outage=True)["assumptions"]


def test_nodes_whose_pods_are_not_known_are_not_called_empty():
    live = b.node("a")
    live["status"]["nodeInfo"] = {"kubeletVersion": "v1.33.1"}
    found = apportion.drain([live], node="a").to_dict()
    assert (list(found["undecided"]), found["batches"], found["ifCordoned"]) == (["node/a"], [], {})
    planned = drain(NODES[0], b.job("j"))["ifCordoned"]["a"]
    assert (planned["empties"], planned["keptBy"]) == ("unknown", JOB)
