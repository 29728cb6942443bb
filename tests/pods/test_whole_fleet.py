"""One fleet that uses every rule about pods: shuffled, damaged, saved and simulated."""

import copy
import json
import random

import apportion
from apportion._manifests.redaction.allow_list import redacted
from tests.builders import manifest
from tests.manifests.fleets import annotated, edited, plan, what_if
from tests.pods.builders import (
    app,
    batch,
    claim,
    claim_spec,
    cpu_node,
    csi_node,
    existing_pod,
    limit_range,
    mounting,
    outcomes,
    quota,
    replica_set,
    spec,
    storage_class,
    volume,
)

ROUNDS = 200
JUNK = [None, "", "x", "50%", -1, 0, 2**70, 1.5, True, [], [None], [{}], {}, {"a": None}]


def fleet():
    web = app(
        "Deployment", "web", spec(2), replicas=2, strategy={"rollingUpdate": {"maxSurge": "50%"}}
    )
    claims = [{"metadata": {"name": "data"}, "spec": claim_spec("local")}]
    store = app(
        "StatefulSet", "store", replicas=3, volumeClaimTemplates=claims, ordinals={"start": 0}
    )
    agent = app("DaemonSet", "agent", spec("100m"), updateStrategy={"type": "RollingUpdate"})
    resized = existing_pod("agent-a", "elm", spec("100m"), owner=agent)
    resized["status"]["containerStatuses"] = [
        {"name": "app", "resources": {"requests": {"cpu": 1}}}
    ]
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 3}
    task = {"name": "work", "replicas": 2, "template": {"spec": spec()}}
    child = {"name": "w", "template": {"spec": {"template": {"spec": spec()}}}}
    exclusive = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "zone"}}
    scope = {"matchExpressions": [{"scopeName": "NotTerminating", "operator": "Exists"}]}
    record = "metadata.annotations.kubectl~kubernetes~io/last-applied-configuration"
    return [
        *(cpu_node("elm", 8, zone="a"), cpu_node("fir", 8, zone="b"), csi_node("elm", 1, ["zone"])),
        *(edited(web, record, json.dumps(web)), *replica_set(web, "a", spec(), "elm", "fir")),
        *(
            store,
            existing_pod("store-0", "elm", mounting("data-store-0"), owner=store),
            agent,
            resized,
        ),
        *(
            volume("v", on=("zone", "a")),
            claim("data-store-0", volumeName="v"),
            volume("w", "local"),
        ),
        *(
            storage_class("local", "kubernetes.io/no-provisioner"),
            storage_class("fast"),
            claim("new", "fast"),
        ),
        quota({"cpu": 12, "requests.storage": "9Gi", "count/jobs.batch": 2}, used={"cpu": 3}),
        quota({"pods": 30}, "scoped", scopeSelector=scope),
        limit_range({"type": "Container", "max": {"cpu": 4}, "maxLimitRequestRatio": {"cpu": 99}}),
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=target),
        manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "ring", spec={"minMember": 2}),
        manifest("batch.volcano.sh/v1alpha1", "Job", "gang", spec={"tasks": [task]}),
        manifest(
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            "s",
            metadata=exclusive,
            spec={"replicatedJobs": [child]},
        ),
        batch("ring", 2, mounting("new"), labels={"scheduling.x-k8s.io/pod-group": "ring"}),
    ]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_neither_the_order_of_the_objects_nor_a_snapshot_changes_the_plan():
    objects = fleet()
    expected = plan(*objects)["packing"]
    assert {each.get("reason") for each in expected.values()} > {None, "rollout-stuck"}
    random.Random(0).shuffle(objects)
    assert plan(*objects)["packing"] == expected
    assert plan(*map(redacted, objects))["packing"] == expected


def test_a_damaged_object_gives_a_plan_or_an_input_error():
    draw, errors = random.Random(0), 0
    for _ in range(ROUNDS):
        objects = json.loads(json.dumps(fleet()))
        damaged = copy.deepcopy(objects[index := draw.randrange(len(objects))])
        parent, key = draw.choice(list(places(damaged)))
        parent[key] = draw.choice(JUNK)
        change = damaged
        if draw.random() < 0.7:
            change, objects[index] = objects[index], damaged
        try:
            what_if(objects, [change] * draw.randrange(2))
        except apportion.InputError:
            errors += 1
    assert 0 < errors < ROUNDS


def test_in_a_simulation_a_job_waits_for_the_quota_and_the_room_that_others_hold():
    jobs = [annotated(batch(name, 1, spec(2)), run_time="60") for name in "abc"]
    agent = app("DaemonSet", "agent", spec(3))

    def waits(*objects):
        found = apportion.simulate([cpu_node("elm", 6), *jobs, *objects]).to_dict()
        assert found["summary"]["finished"] == found["summary"]["workloads"] == 3
        return found["summary"]

    assert outcomes(plan(cpu_node("elm", 6), *jobs, agent))["b"][1] == 1
    assert [waits(*each)["seconds"] for each in ([], [quota({"pods": 2})], [agent])] == [
        60,
        120,
        180,
    ]
