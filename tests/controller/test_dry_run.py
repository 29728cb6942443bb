"""Which of another scheduler's admissions and evictions are put down to timing."""

import copy

import pytest

from apportion._controller.cache.sync import EngineSync
from apportion._controller.cache.watched_kinds import WatchedKinds
from apportion._controller.dry_run import DryRun, Watched
from apportion._controller.metrics import Metrics
from apportion._controller.settings import ControllerSettings
from tests import builders
from tests.builders import GPU
from tests.controller.cache.test_sync import ref_of
from tests.controller.objects import PREEMPTING, queue, workload

LONG_AFTER = 60


class Peer:
    """Shows a dry run what a scheduler does, at the times that a test chooses."""

    def __init__(self, caplog):
        settings = ControllerSettings(kueue_namespace="", karmada_namespace="", dry_run=True)
        sync = EngineSync(WatchedKinds(("admit",), {}, {}), None, settings)
        self.dry_run, self.now = DryRun(None, sync, Metrics()), 0
        self._objects, self._caplog = {}, caplog

    async def begin(self, *objects):
        await self.show(*objects)
        await self.dry_run.begin()
        self.now += LONG_AFTER

    async def show(self, *objects):
        """The verdict on the last change, and its cause."""
        for each in objects:
            self._caplog.clear()
            each["metadata"]["uid"] = name = each["metadata"]["name"]
            self._objects[name] = each
            await self.dry_run.take(Watched(self.now, True, ref_of(each), copy.deepcopy(each)))
        return next(((r.verdict, getattr(r, "cause", "")) for r in self._verdicts()), None)

    async def wait(self, seconds):
        """The Workloads that are reported meanwhile."""
        self._caplog.clear()
        for _ in range(seconds):
            self.now += 1
            await self.dry_run.take(Watched(self.now, True))
        return [each.object for each in self._verdicts()]

    async def admit(self, name, flavor="plain"):
        return await self.show(admitted(self._objects[name], flavor))

    async def finish(self, name):
        await self.show(with_condition(self._objects[name], "Finished"))

    async def preempt(self, name, by):
        message = f"Preempted to accommodate a workload (UID: {by}, JobUID: UNKNOWN)"
        return await self.show(with_condition(self._objects[name], "Evicted", "Preempted", message))

    def _verdicts(self):
        assert not [each for each in self._caplog.records if each.levelname == "ERROR"]
        return [each for each in self._caplog.records if hasattr(each, "verdict")]


def with_condition(obj, kind, reason="", message="", status="True"):
    new = {"type": kind, "status": status, "reason": reason or kind, "message": message}
    before = obj.get("status", {})
    others = [each for each in before.get("conditions", ()) if each["type"] != kind]
    conditions = [*others, new | {"lastTransitionTime": builders.time(0)}]
    return obj | {"status": before | {"conditions": conditions}}


def admitted(obj, flavor="plain"):
    (container,) = obj["spec"]["podSets"][0]["template"]["spec"]["containers"]
    usage = container["resources"]["limits"]
    given = {"name": "main", "count": 1, "flavors": {GPU: flavor}, "resourceUsage": usage}
    admission = {"clusterQueue": obj["spec"]["queueName"], "podSetAssignments": [given]}
    obj = with_condition(with_condition(obj, "QuotaReserved"), "Admitted")
    return obj | {"status": obj["status"] | {"admission": admission}}


@pytest.fixture
def peer(caplog):
    caplog.set_level("INFO")
    return Peer(caplog)


@pytest.mark.parametrize(
    ("delay", "verdict"), [(0.3, ("timing", "batched-requeue")), (6, ("differed", "order"))]
)
async def test_new_work_may_pass_work_that_awaits_its_requeue_but_not_for_long(
    peer, delay, verdict
):
    await peer.begin(*queue(2), admitted(workload("runs", 2)), workload("waits", 2, at=1))
    await peer.finish("runs")
    peer.now += delay
    await peer.show(workload("new", at=2))
    assert await peer.admit("new") == verdict


async def test_work_that_was_requeued_with_the_rest_may_not_pass_it(peer):
    waiting = [workload("first", 2, at=1), workload("second", at=2)]
    await peer.begin(*queue(2), admitted(workload("runs", 2)), *waiting)
    await peer.finish("runs")
    peer.now += 1
    assert await peer.admit("second") == ("differed", "order")
    assert "apportion would first serve default/first" in "\n".join(peer.dry_run.report.lines())


@pytest.mark.parametrize(("strategy", "gpus"), [("StrictFIFO", 1), ("BestEffortFIFO", 2)])
async def test_new_work_may_pass_neither_a_strict_head_nor_its_equal(peer, strategy, gpus):
    queues = queue(2, queueingStrategy=strategy)
    await peer.begin(*queues, admitted(workload("runs", 2)), workload("waits", 2, at=1))
    await peer.finish("runs")
    await peer.show(workload("new", gpus, at=2))
    assert await peer.admit("new") == ("differed", "order")


async def test_work_that_has_long_been_able_to_start_is_not_excused_by_a_release(peer):
    running = [admitted(workload("a", 1)), admitted(workload("b", 1))]
    await peer.begin(*queue(4), *running, workload("could", 2, at=1))
    await peer.finish("a")
    await peer.show(workload("new", 3, at=2))
    assert await peer.admit("new") == ("differed", "order")


async def test_no_timing_excuses_passing_a_quota(peer):
    await peer.begin(*queue(2), admitted(workload("a")), admitted(workload("b")))
    await peer.finish("a")
    await peer.show(workload("new", 2))
    assert await peer.admit("new") == ("differed", "quota")


@pytest.mark.parametrize("is_seen", [False, True])
async def test_a_flavor_may_be_chosen_before_a_release_that_the_scheduler_has_not_seen(
    peer, is_seen
):
    flavors = [builders.flavor("plain"), builders.flavor("spot")]
    queues = builders.queue("team", {"plain": 1, "spot": 1})
    await peer.begin(*flavors, *queues, admitted(workload("runs")))
    if is_seen:  # one watch shows both, so whoever has seen `new` has seen the release
        await peer.finish("runs")
    await peer.show(workload("new"))
    await peer.finish("runs")
    expected = ("differed", "assignment") if is_seen else ("timing", "earlier-state")
    assert await peer.admit("new", "spot") == expected


async def test_a_quota_that_was_just_lowered_may_be_yet_unseen(peer):
    await peer.begin(*queue(2))
    await peer.show(workload("new", 2), builders.queue("team", 1)[0])
    assert await peer.admit("new") == ("timing", "earlier-state")


async def test_a_victim_may_be_chosen_just_before_room_is_freed_but_never_the_wrong_one(peer):
    running = [admitted(workload(name, priority=n)) for n, name in enumerate(("low", "mid", "end"))]
    await peer.begin(*queue(3, **PREEMPTING), *running)
    await peer.show(workload("high", priority=9))
    await peer.finish("end")
    assert await peer.preempt("mid", by="high") == ("differed", "victims")
    assert await peer.preempt("low", by="high") == ("timing", "earlier-state")


async def test_a_preemptor_stays_first_while_its_victims_stop(peer):
    high = workload("high", priority=5)
    high = with_condition(high, "QuotaReserved", "WaitingForPreemptedWorkloads", status="False")
    await peer.begin(*queue(1, **PREEMPTING), high, workload("higher", priority=9))
    assert await peer.admit("high") == ("timing", "preemptor-first")


async def test_work_that_could_start_and_is_left_waiting_is_reported_once(peer):
    await peer.begin(*queue(1), workload("could"), workload("behind", at=1))
    assert await peer.wait(29) == []
    assert await peer.wait(60) == ["Workload default/could"]
    assert peer.dry_run.report.totals()["differed"] == 1


async def test_a_scheduler_that_is_only_behind_is_not_reported(peer):
    await peer.begin(*queue(4), *(workload(f"w{n}", at=n) for n in range(4)))
    for number in range(4):
        assert await peer.wait(20) == []
        assert await peer.admit(f"w{number}") == ("agreed", "")
    assert list(peer.dry_run.report.lines())[-1].strip() == "Nothing differed."
