"""Admission fair sharing over time. The corpus has its order at one moment."""

import json
from fractions import Fraction

import pytest

import apportion
from apportion._admit import Admitter
from apportion._model import queues as model
from apportion._model.frozen import FrozenMap
from apportion._model.journal import Journal
from apportion._model.pauses import run_to_end
from apportion._model.pods import PodTemplate
from apportion._model.selectors import Selector
from apportion._model.workloads import PodSet, Workload
from tests.builders import GPU, KUEUE, flavor, manifest, queue, workload
from tests.manifests.kueue.test_queue_objects import config_map
from tests.manifests.redaction.test_redaction import all_redacted
from tests.simulation.fleets import job

HOUR = 3600
BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "admissionFairSharing": {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1m"},
}


def shared(gpus, consumed, **spec):
    """One ClusterQueue, and a LocalQueue for each amount consumed."""
    teams = [
        manifest(KUEUE, "LocalQueue", name, spec={"clusterQueue": "q"})
        | {
            "status": {
                "fairSharing": {"admissionFairSharingStatus": {"consumedResources": {GPU: n}}}
            }
        }
        for name, n in consumed.items()
    ]
    return [CONFIGURATION, flavor(), *queue("q", gpus, **BY_USAGE, **spec), *teams]


def test_a_snapshot_keeps_the_weights_and_what_was_consumed():
    weighed = CONFIGURATION["admissionFairSharing"] | {"resourceWeights": {GPU: 2}}
    settings = config_map(CONFIGURATION | {"admissionFairSharing": weighed})
    objects = [settings, *shared(4, {"a": "3"})[1:], workload("w", 8, queue="a")]
    explained = apportion.explain("w", all_redacted(objects)).to_dict()
    assert '"localQueueUsage": 6.0' in json.dumps(explained)


def simulated(objects):
    run = apportion.simulate(objects, all=True)
    return {row["key"].rpartition("/")[2]: row["started"] for row in run.rows()}


@pytest.mark.parametrize(("hours", "next_is"), [(0.5, "again"), (2, "other")])
def test_old_consumption_fades_while_present_use_counts(hours, next_is):
    """After t hours, a has consumed 4(1 - 2^-t) and b 4 x 2^-t, so they swap after one."""
    work = [
        job("first", 4, 0, hours * HOUR, queue="a"),
        job("other", 4, 1, 60, queue="b"),
        job("again", 4, 2, 60, queue="a"),
    ]
    assert simulated([*shared(4, {"a": 0, "b": 4}), *work])[next_is] == hours * HOUR


def test_time_alone_unblocks_a_strict_queue():
    work = [
        job("first", 3, 0, 9 * HOUR, queue="a"),
        job("blocked", 4, 1, 60, queue="a"),
        job("small", 1, 2, 60, queue="b"),
    ]
    started = simulated([*shared(4, {"a": 0, "b": 3}, queueingStrategy="StrictFIFO"), *work])
    assert started["small"] == HOUR  # the first sample after 0.99 hours


def test_a_simulation_ends_though_samples_go_on():
    work = [job("never", 9, 0, 60, queue="a"), job("behind", 1, 1, 60, queue="b")]
    started = simulated([*shared(4, {"a": 0, "b": 3}, queueingStrategy="StrictFIFO"), *work])
    assert started == {"never": None, "behind": None}


def test_explain_lists_who_is_ahead_by_usage():
    work = [job(name, 4, at, 60, queue=name[0]) for at, name in enumerate(["b1", "a1", "a2"])]
    explained = apportion.explain("default/job/b1", [*shared(4, {"a": 1, "b": 3}), *work])
    (quota,) = (each["quota"] for each in explained.to_dict()["workloads"].values())
    assert (quota["localQueueUsage"], quota["ahead"][0]["workload"]) == (3, "default/job/a2")


def test_a_sample_uses_what_was_admitted_until_then_and_can_be_undone():
    journal, quotas = Journal(), model.FlavorQuotas("f", FrozenMap({GPU: model.Quota(8)}))
    admitter, groups = Admitter(journal, has_clock=True), (model.ResourceGroup((GPU,), (quotas,)),)
    admitter.put(model.AdmitSettings(admission_fair_sharing=model.AdmissionFairSharing(100, 100)))
    admitter.put(model.Flavor("f"))
    admitter.put(model.ClusterQueue("q", groups, "", Selector(()), is_usage_based=True))
    admitter.put(model.LocalQueue("ns", "a", "q", weight=Fraction(2)))
    pods = (PodSet("main", 1, PodTemplate(), FrozenMap({GPU: 8})),)

    def usage_at(now):
        while run_to_end(admitter.cycle(now)):
            pass
        return admitter.local_queue_usage("ns/a").consumption.usage

    admitter.put_workload(Workload("w", "ns", "w", "a", pods))
    assert usage_at(0) == 4 / 2
    with journal.transaction():
        admitter.remove_workload("w")  # at the time of the next cycle
        assert usage_at(250) == 7 / 2
        assert usage_at(300) == 3.5 / 2
    assert usage_at(300) == 7.5 / 2
