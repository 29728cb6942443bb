"""Whatever fails, no quota or node is overcommitted and no work is lost."""

import threading
import time
from collections import Counter

import pytest

from harness.control_plane import wait_until
from tests.builders import BY_ROOM, GPU, ONE_CLUSTER, node
from tests.controller.cluster import condition, holds, name_of
from tests.controller.faults import after, lose_the_answer, refuse
from tests.controller.objects import (
    PREEMPTING,
    binding,
    clusters_of,
    job,
    member,
    pod,
    queue,
    workload,
)

pytestmark = pytest.mark.server

QUOTA, JOBS = 16, 12  # each Job has two Pods of one GPU


def make_room(cluster):
    cluster.create(*queue(QUOTA), *(node(f"n{n}", 2) for n in range(QUOTA // 2)))


def submit(cluster, numbers):
    cluster.create(*(job(f"j{n}", pods=2) for n in numbers))


def assert_full_and_no_more(cluster, controller):
    cluster.until_bound(QUOTA)
    controller.at_rest()
    assert set(Counter(cluster.until_bound(QUOTA).values()).values()) == {2}
    assert len(cluster.admitted()) == QUOTA // 2
    assert len(cluster.all("Workload")) == JOBS


def assert_all_work_ends(cluster):
    def has_ended():
        for each in cluster.all("Pod"):
            if each["spec"].get("nodeName") and each["status"]["phase"] == "Pending":
                cluster.set_status("Pod", name_of(each), phase="Succeeded")
        return all(holds(each, "Finished") for each in cluster.all("Workload"))

    wait_until(has_ended, "all work to end", seconds=90)
    assert sum(holds(each, "Complete") for each in cluster.all("Job")) == JOBS


def test_a_standby_takes_over_within_20_seconds_of_a_kill_in_a_burst(cluster, gateway, start):
    make_room(cluster)
    leader = start(kubeconfig=gateway.kubeconfig).deciding()
    standby = start()
    standby.until_logged("contending")
    assert standby.get("/readyz")[0] == 200

    # The leader dies with one Pod of a gang bound, and the other's binding still on its way.
    never = threading.Event()

    async def first_only(send):
        gateway.faults["/binding"] = after(never)
        return await send()

    gateway.faults["/binding"] = first_only
    submit(cluster, range(JOBS))
    cluster.until_bound(1)
    assert standby.writes() == 0
    leader.kill()
    killed = time.monotonic()
    standby.until_logged('"leading"')
    assert time.monotonic() - killed < 20
    assert_full_and_no_more(cluster, standby)
    assert_all_work_ends(cluster)


def test_it_carries_on_after_the_api_server_restarts(cluster, start):
    make_room(cluster)
    controller = start().deciding()
    submit(cluster, range(JOBS // 2))
    cluster.plane.restart_api_server()
    # The Job controller would back off for up to a minute.
    cluster.plane.restart_controller_manager()
    submit(cluster, range(JOBS // 2, JOBS))
    assert_full_and_no_more(cluster, controller)
    assert_all_work_ends(cluster)


def test_a_leader_that_cannot_renew_stops_writing_before_another_starts(cluster, gateway, start):
    cluster.create(*queue(1))
    leader = start("--stages=admit", kubeconfig=gateway.kubeconfig).deciding()
    standby = start("--stages=admit")
    leader.at_rest()
    gateway.is_cut = True
    (taken,) = standby.until_logged('"leading"')
    (lost,) = leader.logged("no longer leading")
    assert lost["time"] < taken["time"]

    written, gateway.is_cut = len(gateway.writes), False
    cluster.create(workload("first"))
    cluster.until_holds("Workload", "first", "Admitted")
    assert len(gateway.writes) == written
    assert standby.stop() == 0
    cluster.create(workload("second"))
    cluster.until_told("Workload", "second", "not enough")


@pytest.mark.parametrize("code", [403, 500])
def test_what_a_refused_write_would_have_taken_goes_to_other_work(cluster, gateway, start, code):
    cluster.create(*queue(1), node("a", 1), member("east", 1))
    cluster.create(workload("first", priority=1), pod("first"), binding("first", 1))
    cluster.create(workload("second"), pod("second"), binding("second", 1))
    gateway.faults["/first"] = refuse(code)
    controller = start(kubeconfig=gateway.kubeconfig)
    assert cluster.until_admitted(1) == ["second"]
    assert list(cluster.until_bound(1)) == ["second"]
    cluster.until_holds("ResourceBinding", "second", "Scheduled")
    assert controller.logged("refused by the test")

    gateway.faults.clear()
    for kind in ("Workload", "Pod", "ResourceBinding"):
        cluster.delete(kind, "second")
    assert cluster.until_admitted(1) == ["first"]
    assert list(cluster.until_bound(1)) == ["first"]
    cluster.until_holds("ResourceBinding", "first", "Scheduled")


def test_a_write_whose_answer_is_lost_is_counted_once(cluster, gateway, start):
    cluster.create(*queue(2), node("a", 2), member("east", 2))
    gateway.faults["/"] = lose_the_answer
    names = ("a", "b", "c")
    cluster.create(*(job(name) for name in names), *(binding(name, 1) for name in names))
    controller = start(kubeconfig=gateway.kubeconfig).deciding()
    cluster.until_bound(2)
    wait_until(lambda: all(condition(b, "Scheduled") for b in cluster.all("ResourceBinding")))
    gateway.faults.clear()
    controller.at_rest()
    assert (len(cluster.all("Workload")), len(cluster.admitted())) == (3, 2)
    assert sum(len(clusters_of(each)) for each in cluster.all("ResourceBinding")) == 2
    assert controller.metric("apportion_writes_total", result="unanswered") >= 8


def test_a_write_that_timed_out_keeps_its_quota_since_it_may_yet_land(cluster, gateway, start):
    late = threading.Event()

    async def answer_before_it_lands(send):
        gateway.later(after(late)(send))
        gateway.faults["/first"] = refuse(504)
        return await refuse(504)(send)

    cluster.create(*queue(1), workload("first", priority=1), workload("second"))
    gateway.faults["/first"] = answer_before_it_lands
    controller = start("--stages=admit", kubeconfig=gateway.kubeconfig)
    controller.until_logged("a write was not answered", times=3)
    cluster.until_told("Workload", "second", "not enough")
    late.set()
    cluster.until_admitted(1)
    gateway.faults.clear()
    controller.at_rest()
    assert cluster.admitted() == ["first"]
    cluster.add_condition("Workload", "first", "Finished")
    assert cluster.until_admitted(1) == ["second"]


def test_a_write_that_conflicts_is_decided_again_from_what_changed(cluster, gateway, start):
    edited = threading.Event()
    cluster.create(*queue(2, **PREEMPTING), workload("grows", priority=1), workload("relabelled"))
    cluster.create(workload("third", priority=-1))
    gateway.faults["/grows"] = gateway.faults["/relabelled"] = after(edited)
    controller = start("--stages=admit", kubeconfig=gateway.kubeconfig)
    wait_until(
        lambda: sum("/grows" in w or "/relabelled" in w for w in gateway.writes) == 2, seconds=90
    )
    cluster.patch("Workload", "grows", spec=workload("grows", 3, priority=1)["spec"])
    cluster.patch("Workload", "relabelled", metadata={"labels": {"team": "other"}})
    edited.set()
    assert cluster.until_admitted(2) == ["relabelled", "third"]
    assert controller.metric("apportion_writes_total", result="outdated") >= 2

    # With no Job to stop, it is for a Workload's maker to say that it has let go.
    cluster.create(workload("high", priority=9))
    cluster.until_holds("Workload", "third", "Evicted")
    cluster.until_told("Workload", "high", "preempted work to stop")
    cluster.set_status("Workload", "third", admission=None)
    cluster.until_holds("Workload", "high", "Admitted")
    assert cluster.admitted() == ["high", "relabelled"]


def test_a_binding_that_a_federated_quota_refuses_says_so_and_is_tried_again(
    cluster, gateway, start
):
    denial = "denied the request: FederatedResourceQuota(default/q) exceeded for resource cpu"
    parts = [{"name": name, "replicas": 1} for name in ("head", "worker")]
    sized = [each | {"replicaRequirements": {"resourceRequest": {GPU: "1"}}} for each in parts]
    whole = binding("first", 0, BY_ROOM | ONE_CLUSTER, replicaRequirements=None, components=sized)
    cluster.create(member("east", 1), member("west", 2), whole)

    async def let_through(send):
        return await send()

    gateway.faults |= {"/first/status": let_through, "/first": refuse(403, denial)}
    start("--stages=place", kubeconfig=gateway.kubeconfig)
    told = cluster.until("ResourceBinding", "first", lambda obj: condition(obj, "Scheduled"))
    said = condition(told, "Scheduled")
    assert (said["reason"], said["message"]) == ("QuotaExceeded", denial)
    gateway.faults.clear()
    cluster.until_holds("ResourceBinding", "first", "Scheduled")
    placed = cluster.get("ResourceBinding", "first")["spec"]["clusters"]
    assert placed == [{"name": "west", "components": parts}]
