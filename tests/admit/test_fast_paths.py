"""The quick ways against plain ones, and sizes at which a careless way would not end."""

from random import Random

import numpy as np

from apportion._admit.cache.fair_sharing import NOTHING, share_of
from apportion._admit.explain import diagnosis
from apportion._admit.preemption import Classic
from apportion._admit.scheduler import atomic as fitting
from apportion._admit.scheduler import heads, scheduler
from apportion._admit.topology.domains import Hierarchy
from apportion._model.queues import AdmitSettings
from apportion._model.workloads import TopologyRequest
from tests.admit.builders import RECLAIM, Cluster, cohort, group, job, pods, queue, running
from tests.admit.fleets import any_job, any_nodes, any_settings


def outcome(seed, *settings, atomic=False):
    rng = Random(seed)
    cluster = Cluster(*any_settings(rng), *settings, nodes=any_nodes(rng) if atomic else None)
    history = []
    for wave in range(3):
        cluster.add(*(any_job(rng, f"w{wave}-{n}") for n in range(12)))
        history += [cluster.settle("requeue"), cluster.evictions]
    return history, {k: cluster.admitter.admission(k) or cluster.why(k) for k in cluster.workloads}


def replayed_tournament(bids, before_match):
    """Every match is played again after each visit, on accounts that really hold the bid."""

    def winner(member):
        entrants = [(b, b.queue.member) for b in bids if b.queue.member.parent is member]
        entrants += [(bid, child) for child in member.cohorts if (bid := winner(child))]
        return min(entrants, key=lambda each: standing(*each))[0] if entrants else None

    def standing(bid, child):
        bid.queue.member.charge(bid.grant.usage, 1)
        turn = bid.entry.rank[:2], child is bid.queue.member, bid.entry.rank
        key = child.borrows(bid.grant.usage), share_of(child) or NOTHING, turn
        bid.queue.member.charge(bid.grant.usage, -1)
        return key

    root, bids = bids[0].queue.member, list(bids)
    while root.parent:
        root = root.parent
    while bids:
        before_match()
        bids.remove(bid := winner(root) or bids[0])
        yield bid


def test_the_tournament_equals_one_played_afresh(monkeypatch):
    fair = AdmitSettings(fair_sharing=True)
    quick = [outcome(seed, fair) for seed in range(40)]
    monkeypatch.setattr(scheduler, "by_share", replayed_tournament)
    assert [outcome(seed, fair) for seed in range(40)] == quick


def test_a_plain_shortage_equals_what_a_bid_lacks(monkeypatch):
    quick = [outcome(seed) for seed in range(40)]
    monkeypatch.setattr(diagnosis, "plain_shortage", lambda entry, queue: None)
    assert [outcome(seed) for seed in range(40)] == quick


def test_skipping_searches_that_must_fail_equals_making_them(monkeypatch):
    quick = [outcome(seed, atomic=True) for seed in range(60)]
    monkeypatch.setattr(fitting, "_may_fit_on_any_flavor", lambda room, entry, queue: True)
    assert [outcome(seed, atomic=True) for seed in range(60)] == quick


def test_sparing_neighbours_early_equals_putting_them_back(monkeypatch):
    def victims(seed):
        rng = Random(seed)
        queues = [
            queue(f"q{n}", rng.randint(4, 9), cohort="c", preemption=RECLAIM) for n in range(3)
        ]
        cluster = Cluster(*queues)
        for n in range(40):
            work = job(f"w{n}", f"q{rng.randint(0, 2)}", rng.randint(1, 4), priority=n // 5)
            cluster.add(work).settle()
            yield cluster.evictions

    quick = [list(victims(seed)) for seed in range(20)]
    monkeypatch.setattr(Classic, "_only_own_work_helps", lambda search: False)
    assert [list(victims(seed)) for seed in range(20)] == quick


def dealt_plainly(leaves, fits, depth, count):
    def rooms(depth, within):
        totals = {}
        for leaf, fit in zip(leaves, fits, strict=True):
            if within is None or leaf[: depth - 1] in within:
                totals[leaf[:depth]] = totals.get(leaf[:depth], 0) + fit
        return totals

    def fill(totals, left):
        holding = [(room, name) for name, room in totals.items() if room >= left]
        if holding:
            return {min(holding)[1]: left}
        name = min(totals, key=lambda name: (-totals[name], name))
        room = totals.pop(name)
        return {name: room} | fill(totals, left - room)

    while depth > 1 and max(rooms(depth, None).values()) < count:
        depth -= 1
    dealt = None
    for lower in range(depth, 4):
        dealt = fill(rooms(lower, dealt), count)
    return {leaves.index(leaf): pods for leaf, pods in dealt.items()}


def test_dealing_over_columns_equals_dealing_domain_by_domain():
    rng, levels = Random(0), ("block", "rack", "host")
    for _ in range(300):
        leaves = sorted({tuple(str(rng.randint(0, 2)) for _ in levels) for _ in range(14)})
        fits = [rng.randint(0, 4) for _ in leaves]
        depth, count = rng.randint(1, 3), rng.randint(1, sum(fits))
        request = TopologyRequest("preferred", levels[depth - 1])
        dealt = Hierarchy(levels, leaves).deal(np.array(fits), request, count)
        assert dealt == dealt_plainly(leaves, fits, depth, count)


def test_a_chain_of_5000_cohorts_needs_no_recursion():
    chain = [cohort(f"c{n}", f"c{n - 1}" if n else "") for n in range(5000)]
    queues = queue("top", 4, cohort="c0", preemption=RECLAIM), queue("deep", 0, cohort="c4999")
    work = running(job("guest", "deep", 4)), job("owner", "top", 4), job("late", "deep", 1)
    for fair in (False, True):
        cluster = Cluster(AdmitSettings(fair), *chain, *queues, *work)
        assert (cluster.settle(), cluster.victims) == (["owner"], ["guest"])
        assert cluster.admitter.cohorts()["c0"].reserving == 1


def test_a_very_deep_tree_with_many_queues_is_stopped_until_it_is_cut_down():
    chain = [cohort(f"c{n}", f"c{n - 1}" if n else "") for n in range(200)]
    queues = [queue(f"q{n}", 1, cohort=f"c{n}") for n in range(200)]
    work = job("deep", "q199", 2), job("free", "apart", 1)
    cluster = Cluster(AdmitSettings(True), *chain, *queues, queue("apart", 1), *work)
    assert cluster.settle() == ["free"]
    assert cluster.why("deep").condition == "CohortTooDeep"
    (notice,) = cluster.admitter.warnings()
    assert "200 levels, which may have 125 ClusterQueues and has 200" in notice.message
    assert cluster.add(cohort("c100")).settle() == ["deep"]
    assert cluster.admitter.warnings() == []


def served(seed):
    """The order of admission in one queue of two flavors, as work ends bit by bit."""
    rng = Random(seed)
    cluster = Cluster(queue("q", group(a=rng.randint(2, 9), b=rng.randint(0, 9))))
    for n in range(40):
        wanted = pods(rng.randint(0, 5), rng.randint(1, 4), min_count=rng.choice((None, 1)))
        cluster.add(job(f"w{n}", "q", wanted, priority=rng.randint(0, 2)))
    history = []
    while True:
        history += [(key, cluster.admitter.admission(key)) for key in cluster.settle()]
        if not cluster.holding:
            return history, {key: cluster.why(key) for key in cluster.workloads}
        cluster.finish(rng.choice(cluster.holding))


def test_parking_without_a_turn_equals_giving_every_head_its_turn(monkeypatch):
    quick = [served(seed) for seed in range(20)]
    monkeypatch.setattr(heads, "_fails_unnoticed", lambda entry, queue: False)
    assert [served(seed) for seed in range(20)] == quick
