"""What `defrag` moves and leaves, for free nodes and for a waiting job."""

import json
import subprocess
import sys

import pytest

import apportion
from tests import builders as b
from tests.dra import builders as dra
from tests.upkeep.builders import owned

RACK = "example.com/rack"
HOSTNAME = "kubernetes.io/hostname"


def nodes(count, gpus=4):
    return [b.node(f"n{number}", gpus) for number in range(count)]


def defrag(*objects, **options):
    return apportion.defrag(objects, **options).to_dict()


def moves(document):
    return [(m["pod"].rpartition("/")[2], m["from"], m["to"]) for m in document["moves"]]


def obstacles(document):
    return {each["object"].rpartition("/")[2]: each["reason"] for each in document["obstacles"]}


def budget(name, **rule):
    spec = rule | {"selector": {"matchLabels": {"app": name}}}
    return b.manifest("policy/v1", "PodDisruptionBudget", name, spec=spec)


def pair(**fields):
    """`one` is the cheaper to move, and `two` is the other way to free a node."""
    return [*nodes(2), *owned("one", "n0", **fields), *owned("two", "n1", "n1")]


def test_the_node_with_the_fewest_pods_is_freed():
    document = defrag(*pair(), free_nodes=1)
    assert moves(document) == [("one-0", "n0", "n1")]
    assert (document["freed"], document["bound"]) == (["n0"], 1)


def annotated(objects, **annotations):
    objects[3]["metadata"]["annotations"] = annotations
    return objects


@pytest.mark.parametrize(
    ("objects", "options"),
    [
        (pair(kind="Job", backoffLimit=0), {}),
        ([*pair(), budget("one", minAvailable=1)], {}),
        (pair(pod={"nodeSelector": {HOSTNAME: "n0"}}), {}),
        (pair(pod={"tolerations": [{"operator": "Exists"}]}), {}),
        (annotated(pair(), **{"karpenter.sh/do-not-disrupt": "true"}), {}),
        (pair(), {"protect": "app in (one, three)"}),
        (pair(pod={"priority": 10}), {"protect_priority": 10}),
    ],
)
def test_a_pod_that_may_not_move_stays(objects, options):
    document = defrag(*objects, free_nodes=1, **options)
    assert moves(document) == [("two-0", "n1", "n0"), ("two-1", "n1", "n0")]


def test_a_replacement_has_the_constraints_of_its_owners_template():
    objects = pair()
    objects[2]["spec"]["template"]["spec"]["nodeSelector"] = {HOSTNAME: "n0"}
    assert defrag(*objects, free_nodes=1)["freed"] == ["n1"]


def test_moves_use_up_a_jobs_retries():
    full = owned("large", "n2", gpus=2, kind="Job", backoffLimit=0)
    objects = [*nodes(3), *owned("train", "n0", "n1", kind="Job", backoffLimit=1), *full]
    document = defrag(*objects, free_nodes=2)
    assert (document["met"], document["impossible"], document["moves"]) == (False, True, [])
    assert document["nearest"] == {"reached": 1, "moves": 1}
    assert obstacles(document)["large-0"] == "retries-exhausted"


def test_a_budget_allows_one_move_after_another():
    objects = [
        *nodes(2),
        *owned("web", "n0", "n0"),
        b.pod("bare", "n1"),
        budget("web", minAvailable=1),
    ]
    document = defrag(*objects, free_nodes=1)
    assert len(document["moves"]) == 2
    assert sum("DisruptionAllowed" in line for line in document["steps"]) == 2


def test_a_pod_of_a_kept_node_makes_room_first():
    objects = [*nodes(3), *owned("large", "n0", gpus=3), *owned("small", "n1")]
    objects += [b.pod("a", "n1"), b.pod("b", "n2", 3)]
    document = defrag(*objects, free_nodes=1)
    assert moves(document) == [("small-0", "n1", "n2"), ("large-0", "n0", "n1")]
    assert document["bound"] == 2


def test_pods_that_restart_together_move_together():
    template = {"spec": b.pod_spec(1)}
    spec = {"replicas": 1, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}
    group = b.manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec=spec)
    prefix = "leaderworkerset.sigs.k8s.io"
    pods = [
        b.pod(
            f"serve-{n}",
            f"n{n}",
            labels={f"{prefix}/group-index": "0", f"{prefix}/worker-index": str(n)},
            ownerReferences=b.owned_by(group),
        )
        for n in range(2)
    ]
    document = defrag(*nodes(3), group, *pods, b.pod("bare", "n2"), free_nodes=2)
    assert moves(document) == [("serve-0", "n0", "n2"), ("serve-1", "n1", "n2")]
    assert [line for line in document["steps"] if line.startswith("move ")] == [
        "move default serve-0 n0 n2 2"
    ]


def test_moves_can_be_limited_or_weighed_by_the_work_lost():
    objects = [*nodes(2), *owned("old", "n0", kind="Job"), *owned("new", "n1", "n1", kind="Job")]
    for each in objects[3:]:
        each["metadata"]["creationTimestamp"] = b.time(0 if "old" in str(each) else 36_000)
    document = defrag(*objects, free_nodes=1)
    assert (document["freed"], document["gpuHoursLost"]) == (["n0"], 10)
    assert defrag(*objects, free_nodes=1, weigh="gpu-hours")["freed"] == ["n1"]
    assert defrag(*objects, free_nodes=1, weigh="gpu-hours", max_moves=1)["freed"] == ["n0"]
    assert not defrag(*objects, free_nodes=1, max_moves=0)["met"]


def test_only_gpu_nodes_count_unless_a_selector_says_otherwise():
    objects = [*pair(), b.node("plain", 0, labels={"pool": "cpu"})]
    assert defrag(*objects, free_nodes=1)["freed"] == ["n0"]
    assert defrag(*objects, free_nodes=1, selector="pool=cpu")["freed"] == ["plain"]


def test_a_node_that_pending_work_is_about_to_take_is_not_free():
    document = defrag(*pair(), b.node("new"), b.job("next", 4), free_nodes=1)
    assert document["freed"] == ["n0"]


def test_pods_stay_in_their_own_cluster():
    east = [*b.cluster("east", *nodes(2)), *b.inside("east", *pair()[2:])]
    west = [*b.cluster("west", b.node("n0")), *b.inside("west", *owned("lone", "n0"))]
    document = defrag(*east, *west, free_nodes=1)
    assert [m["pod"] for m in document["moves"]] == ["east:default/pod/one-0"]
    assert moves(document) == [("one-0", "east/n0", "east/n1")]
    assert "move default one-0 n0 n1 1 --context=east" in document["steps"]
    assert not defrag(*east, *west, free_nodes=1, member="west")["met"]


@pytest.mark.parametrize(
    ("waiting", "freed"), [([], ["n0"]), ([b.job("next", 3, queue="q")], ["n1"])]
)
def test_a_queued_replica_moves_only_if_it_wins_its_quota_again(waiting, freed):
    objects = [
        *nodes(2),
        *owned("two", "n1", "n1"),
        b.flavor(),
        *b.queue("q", 3, queueingStrategy="StrictFIFO"),
    ]
    admitted, pod = b.running("web-0", 1, queue="q", on="n0")
    web = b.deployment("web", 1, queue="q")
    pod["metadata"] |= {
        "ownerReferences": b.owned_by(web),
        "labels": {"app": "web", b.QUEUE_LABEL: "q"},
    }
    admitted["metadata"]["ownerReferences"] = b.owned_by(pod)
    assert defrag(*objects, web, admitted, pod, *waiting, free_nodes=1)["freed"] == freed


def test_room_is_made_for_a_job_that_fits_no_node():
    document = defrag(*pair(), b.job("big", 4), for_="big")
    assert (document["met"], moves(document)) == (True, [("one-0", "n0", "n1")])
    assert defrag(*pair(), b.job("small", 2), for_="small")["moves"] == []


def test_work_that_is_ahead_takes_the_first_room():
    objects = [*nodes(3), *owned("web", "n0", "n1", "n2"), b.job("first", 4), b.job("big", 4, at=9)]
    document = defrag(*objects, for_="big")
    assert (document["met"], len(document["moves"])) == (True, 2)
    assert document["alsoStarted"] == ["default/job/first"]


def test_no_move_helps_a_job_that_lacks_quota():
    objects = [*pair(), b.flavor(), *b.queue("q", 2), b.job("big", 4, queue="q")]
    document = defrag(*objects, for_="big")
    assert (document["met"], document["impossible"]) == (False, True)
    assert obstacles(document)["big"] == "exceeds-quota"


def test_a_job_gets_room_within_one_rack():
    racks = [b.node(f"n{n}", labels={RACK: "ab"[n // 2], "pool": "x"}) for n in range(4)]
    levels = [{"nodeLabel": each} for each in (RACK, HOSTNAME)]
    topology = b.manifest(b.KUEUE, "Topology", "racks", spec={"levels": levels})
    quota = [topology, b.flavor(topologyName="racks", nodeLabels={"pool": "x"}), *b.queue("q", 16)]
    job = b.job("big", 4, pods=2, queue="q")
    required = {"kueue.x-k8s.io/podset-required-topology": RACK}
    job["spec"]["template"]["metadata"] = {"annotations": required}
    # Emptying n0 and n2 would take fewer moves, but they are in different racks.
    running = [*owned("a", "n1", "n1", "n1"), *owned("b", "n2", "n3")]
    document = defrag(*racks, *quota, job, *running, for_="big")
    assert (document["met"], document["bound"]) == (True, 2)
    assert {move["from"] for move in document["moves"]} == {"n2", "n3"}


def test_a_job_is_told_what_stands_in_its_way():
    objects = [*nodes(3), *owned("web", "n0"), b.pod("a", "n1"), b.pod("b", "n2")]
    document = defrag(*objects, b.job("big", 4, pods=2), for_="big")
    assert document["nearest"] == {"reached": 1, "moves": 1}
    assert {"a": "no-owner", "b": "no-owner"}.items() <= obstacles(document).items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"free_nodes": 1, "balance": True}, "give one of"),
        ({"free_nodes": 0}, "--free-nodes: expected at least 1"),
        ({"for_": "one", "selector": "a"}, "--selector: applies only with --free-nodes"),
        ({"free_nodes": 1, "protect": "a=b,"}, "--protect: expected labels"),
        ({"free_nodes": 1, "selector": "pool=none"}, "no schedulable node"),
        ({"for_": "absent"}, "no work"),
        ({"balance": True}, "needs two member clusters"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(apportion.InputError, match=message):
        defrag(*pair(), **options)


def test_the_command_prints_each_form_and_fails_its_check(tmp_path):
    (path := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": pair()}))

    def run(*options):
        command = [sys.executable, "-m", "apportion", "defrag", path, "--check", *options]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout

    assert json.loads(run("--free-nodes=1", "-ojson")[1]) == defrag(*pair(), free_nodes=1)
    for form in ("table", "markdown"):
        code, text = run("--free-nodes=1", "-o", form)
        assert code == 0 and "It takes 1 move" in text and "kubectl cordon n0" in text
    code, script = run("--free-nodes=2", "-o", "shell")
    assert (code, script.splitlines()[-1]) == (1, "exit 1")


def test_a_pod_whose_replica_set_is_only_named_moves_as_in_a_drain():
    objects = [each for each in pair() if each["kind"] != "ReplicaSet"]
    assert moves(defrag(*objects, free_nodes=1)) == [("one-0", "n0", "n1")]
    assert apportion.drain(objects, node="n0").passes


def test_a_goal_is_not_impossible_for_pods_whose_jobs_the_input_lacks():
    objects = [*nodes(2), *owned("one", "n0", kind="Job")[1:], *owned("two", "n1", kind="Job")[1:]]
    document = defrag(*objects, free_nodes=1)
    assert (document["met"], document["impossible"]) == (False, False)
    assert set(obstacles(document).values()) == {"may-be-movable"}


def test_live_nodes_without_their_pods_are_not_called_free():
    (node,) = nodes(1)
    node["status"]["nodeInfo"] = {"kubeletVersion": "v1.33.1"}
    with pytest.raises(apportion.InputError, match=r"without their Pods.*kubectl get pods -A"):
        defrag(node, free_nodes=1)


def test_undecided_work_is_not_said_to_start(tmp_path):
    job = b.job("j")
    job["spec"]["template"]["spec"]["volumes"] = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}
    ]
    (path := tmp_path / "fleet.json").write_text(
        json.dumps({"kind": "List", "items": [*pair(), job]})
    )
    command = [sys.executable, "-m", "apportion", "defrag", path, "--for", "j", "--check"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stdout.startswith("Cannot tell whether default/job/j would start")


def test_gpus_of_dra_count_for_free_nodes_and_for_a_waiting_job():
    owner = owned("web")[0]
    objects = [dra.CLASS, dra.template(), *dra.node("a"), *dra.node("b"), b.node("cpu", 0)]
    for name in "ab":
        objects += dra.running(f"web-{name}", name, 0, ownerReferences=b.owned_by(owner))
    either = ([("web-a", "a", "b")], [("web-b", "b", "a")])
    assert moves(defrag(*objects, free_nodes=1)) in either
    started = defrag(*objects, dra.template("two", count=2), dra.job("j", "two"), for_="j")
    assert (moves(started) in either, started["met"], started["bound"]) == (True, True, 1)


def test_a_failure_names_the_limit_on_moves():
    report = apportion.defrag(pair(), free_nodes=1, max_moves=0).to_dict()
    assert (report["impossible"], report["maxMoves"]) == (True, 0)
