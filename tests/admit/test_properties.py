"""What holds on any cohort tree, whatever happens to it."""

import json
import os
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from apportion._admit import reasons
from apportion._model.queues import LocalQueue
from tests.admit.builders import GPU, Cluster
from tests.admit.fleets import (
    COHORTS,
    QUEUES,
    any_cohort,
    any_job,
    any_nodes,
    any_queue,
    any_settings,
    broken_limits,
)

SEEDS = range(int(os.environ.get("APPORTION_SEEDS", "25")))
pytestmark = pytest.mark.parametrize("atomic", [False, True], ids=["staged", "atomic"])


class History:
    """A random fleet, and random things that happen to it."""

    def __init__(self, seed, atomic, *, edits=False):
        self.rng = rng = Random(seed)
        self.seed = seed
        self.edits = edits
        self.nodes = any_nodes(rng) if atomic else None
        self.settings = any_settings(rng)
        self.cluster = Cluster(*self.settings, nodes=self.nodes)

    def step(self, rng=None, victims="requeue"):
        rng, cluster = rng or self.rng, self.cluster
        for _ in range(rng.randint(1, 6)):
            draw = rng.random()
            if draw < 0.2 and cluster.workloads:
                cluster.finish(rng.choice(sorted(cluster.workloads)))
            elif draw < 0.3 and self.edits:
                self._edit(rng)
            else:
                cluster.add(any_job(rng, f"w{rng.getrandbits(40)}"))
        return cluster.settle(victims)

    def _edit(self, rng):
        name = rng.choice(QUEUES)
        value = rng.choice(
            [
                any_queue(rng, name),
                replace(any_queue(rng, name), stop_policy=rng.choice(["Hold", "HoldAndDrain"])),
                any_cohort(rng, rng.choice(COHORTS)),
                replace(any_cohort(rng, "c0"), parent=rng.choice(COHORTS)),
                LocalQueue("lab", name, rng.choice(QUEUES)),
            ]
        )
        self.cluster.add(value)
        self.cluster.journal.edit(self).settings = [*self.settings, value]

    def rebuilt(self):
        """A new cluster that is given only what a dump of this one would hold."""
        old, new = self.cluster, Cluster(nodes=self.nodes)
        for workload in old.workloads.values():
            new.add(replace(workload, admission=old.admitter.admission(workload.key)))
        new.add(*self.settings)
        if old.checker:
            new.checker.reservations = dict(old.checker.reservations)
        new.now = old.now
        return new


def usage(cluster):
    admitter = cluster.admitter
    return (
        admitter.cluster_queues(),
        admitter.local_queues(),
        admitter.cohorts(),
        admitter.warnings(),
    )


def state(cluster):
    admitter = cluster.admitter
    work = {key: admitter.admission(key) or admitter.why(key) for key in cluster.workloads}
    return work, usage(cluster), cluster.checker and dict(cluster.checker.reservations)


def test_settling_with_requeued_victims_ends_within_every_limit(atomic):
    evictions = 0
    for seed in SEEDS:
        history = History(seed, atomic)
        cluster = history.cluster
        for _ in range(12):
            history.step()
            evictions += len(cluster.evictions)
            admissions = [cluster.admitter.admission(key) for key in cluster.holding]
            assert broken_limits(history.settings, admissions) == [], seed
            if atomic:
                assert sorted(cluster.checker.reservations) == cluster.holding, seed
    assert evictions > len(SEEDS)


def test_settling_again_changes_nothing(atomic):
    for seed in SEEDS:
        history = History(seed, atomic, edits=True)
        cluster = history.cluster
        for _ in range(8):
            history.step()
            before = state(cluster)
            for workload in list(cluster.workloads.values()):
                cluster.add(replace(workload, admission=cluster.admitter.admission(workload.key)))
            assert (cluster.settle("requeue"), cluster.evictions) == ([], []), seed
            assert state(cluster) == before, seed


def quota_facts(cluster, key):
    """Without `since` and `planned`, which tell a recorded admission from one that was planned."""

    def keep(entry):
        return {name: value for name, value in entry.items() if name not in ("since", "planned")}

    return json.loads(msgspec.json.encode(cluster.admitter.explain(key).pod_sets), object_hook=keep)


def test_the_incremental_state_equals_one_rebuilt_from_scratch(atomic):
    for seed in SEEDS:
        history = History(seed, atomic, edits=True)
        for _ in range(10):
            history.step()
        old, new = history.cluster, history.rebuilt()
        assert usage(new) == usage(old), seed
        for key in old.workloads:
            assert quota_facts(new, key) == quota_facts(old, key), seed


def test_a_plan_fed_back_in_admits_nothing_more(atomic):
    for seed in SEEDS:
        history = History(seed, atomic)
        for number in range(25):
            history.cluster.add(any_job(history.rng, f"w{number}"))
        history.cluster.settle()
        for eviction in history.cluster.evictions:
            history.cluster.finish(eviction.victim)
        history.cluster.settle()
        if not history.cluster.evictions:
            again = history.rebuilt()
            assert (again.settle(), again.evictions) == ([], []), seed


def test_an_undo_restores_everything(atomic):
    for seed in SEEDS:
        tried, untouched = History(seed, atomic, edits=True), History(seed, atomic, edits=True)
        for turn in range(6):
            with tried.cluster.journal.transaction():
                for detour in range(2):
                    tried.step(Random(f"{seed} {turn} {detour}"), ("linger", "requeue")[detour])
                    usage(tried.cluster)
            assert state(tried.cluster) == state(untouched.cluster), seed
            assert tried.step() == untouched.step(), seed
            assert tried.cluster.evictions == untouched.cluster.evictions, seed


def test_the_order_of_the_input_does_not_matter(atomic):
    for seed in SEEDS:
        history = History(seed, atomic)
        values = history.settings + [any_job(history.rng, f"w{n}") for n in range(25)]
        late = [any_job(history.rng, f"x{n}") for n in range(10)]
        outcomes = []
        for _ in range(2):
            cluster = Cluster(*history.rng.sample(values, len(values)), nodes=history.nodes)
            first = cluster.settle()
            second = cluster.add(*history.rng.sample(late, len(late))).settle()
            outcomes.append((first, second, cluster.evictions, state(cluster)))
        assert outcomes[0] == outcomes[1], seed


def test_all_waiting_work_has_a_specific_reason(atomic):
    for seed in SEEDS:
        history = History(seed, atomic, edits=True)
        cluster = history.cluster
        for _ in range(10):
            history.step()
            for key in set(cluster.workloads) - set(cluster.holding):
                reason = cluster.why(key)
                assert not isinstance(reason, reasons.AwaitingTurn), (seed, key)
                assert reason.to_dict()["message"], seed


def test_lingering_victims_keep_their_quota_and_are_evicted_once(atomic):
    for seed in SEEDS:
        history = History(seed, atomic)
        cluster, leaving = history.cluster, set()
        for _ in range(10):
            history.step(victims="linger")
            leaving &= set(cluster.workloads)
            assert leaving.isdisjoint(cluster.victims), seed
            leaving.update(cluster.victims)
            assert leaving <= set(cluster.holding), seed
            for key in history.rng.sample(sorted(leaving), len(leaving) // 2):
                cluster.release(key)
                leaving.remove(key)


def test_no_node_of_a_topology_is_overcommitted(atomic):
    placed = 0
    for seed in SEEDS:
        history = History(seed, atomic)
        cluster = history.cluster
        free = {v.name: v.allocatable[GPU] for v in history.settings if hasattr(v, "allocatable")}
        for _ in range(10 if free else 0):
            history.step()
        for key in cluster.holding:
            given = cluster.admitter.admission(key).assignments
            for pod_set, each in zip(cluster.workloads[key].pod_sets, given, strict=True):
                for (host,), count in each.domains.counts if each.domains else ():
                    free[host] -= count * pod_set.charge[GPU]
                    placed += count
        assert min(free.values(), default=0) >= 0, seed
    assert placed
