"""Flow control: llm-d's under its configs, and our own by default."""

import math
from random import Random

import pytest

from apportion._route.flow.controller import FlowController
from apportion._route.values import Rejected
from apportion.route import Endpoint, NoEndpoint, Pick, Request
from tests.route.builders import config, gated, picker_of, plugin


def ask(name, tokens=1, **fields):
    return Request("m", name.ljust(4 * tokens, "."), **fields)


class Router:
    """A picker behind flow control, whose requests are known by their prompts' first letters."""

    def __init__(self, policy=None, endpoints="a"):
        self.picker = picker_of(endpoints, policy)
        self.flow = FlowController(self.picker)
        self.sent, self.errors, self.now = [], {}, 0.0

    def submit(self, *requests, among=None):
        for request in requests:
            name = request.prompt.rstrip(".")
            result = self.flow.submit(request, among, self.now, name)
            if isinstance(result, Pick):
                self.sent.append((name, result))
        return result

    def wait(self, seconds=0):
        self.now += seconds
        for queued in self.flow.dispatch(self.now):
            if queued.pick:
                self.sent.append((queued.owner, queued.pick))
            else:
                self.errors[queued.owner] = queued.error

    def finish(self, at, seconds=0):
        self.picker.finish(self.sent[at][1])
        self.wait(seconds)

    def drain(self):
        """End each request in turn. Returns the order in which all were sent."""
        at = 0
        while at < len(self.sent):
            self.finish(at)
            at += 1
        return self.order

    @property
    def order(self):
        return " ".join(name for name, _ in self.sent)


def refusal(error):
    return error.status, error.reason


def test_the_highest_band_goes_first_and_the_oldest_within_it():
    router = Router(gated())
    router.submit(
        ask("first"), ask("low", priority=-1), ask("x"), ask("high", priority=5), ask("y")
    )
    assert router.flow.depths() == {-1: 1, 0: 2, 5: 1}
    assert router.drain() == "first high x y low"
    assert (router.flow.queued, router.flow.next_due) == (0, math.inf)


def tenants(*names):
    return [ask(name, tenant=name[0]) for name in names]


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        ("global-strict-fairness-policy", "a0 a1 a2 a3 b1 b2 c1"),
        ("round-robin-fairness-policy", "a0 a1 b1 c1 a2 b2 a3"),
    ],
)
def test_the_fairness_policy_chooses_the_tenant(policy, order):
    router = Router(gated(policy, defaultPriorityBand={"fairnessPolicyRef": policy}))
    router.submit(*tenants("a0", "a1", "a2", "a3", "b1", "b2", "c1"))
    assert router.drain() == order


@pytest.mark.parametrize(("idle", "order"), [(0, "x0 b1 a1"), (600, "x0 a1 b1")])
def test_the_least_served_tenant_goes_first_and_service_fades(idle, order):
    policy = "program-aware-fairness"
    router = Router(gated(policy, defaultPriorityBand={"fairnessPolicyRef": policy}))
    assert router.flow.counts_service
    router.flow.served(Request(tenant="a"), 100, 300)
    router.wait(idle)
    router.flow.served(Request(tenant="b"), 600, 0)
    router.submit(*tenants("x0", "a1", "b1"))
    assert router.drain() == order


def test_the_nearest_objective_goes_first_and_a_request_without_one_last():
    router = Router(
        gated(defaultPriorityBand={"orderingPolicyRef": "slo-deadline-ordering-policy"})
    )
    slos = {"first": "1", "none": "soon", "far": "900", "near": "200"}
    router.submit(*(ask(name, headers={"X-LLM-D-SLO-TTFT-MS": ms}) for name, ms in slos.items()))
    assert router.drain() == "first near far none"


@pytest.mark.parametrize(
    "limit",
    [
        {"maxRequests": 2},
        {"maxBytes": "2k"},
        {"priorityBands": [{"priority": 0, "maxRequests": "2"}]},
        {"defaultPriorityBand": {"maxBytes": 2500}},
    ],
    ids=str,
)
def test_a_full_queue_refuses_with_429_until_a_request_leaves(limit):
    router = Router(gated(**limit))
    last = router.submit(*(ask(name, size=1000) for name in "pqr"))
    with pytest.raises(Rejected) as refused:
        router.submit(ask("s", size=1000))
    assert refusal(refused.value) == (429, "rejected-saturated")
    for _ in range(2):
        router.flow.cancel(last)
    router.submit(ask("t", size=1000))
    assert router.drain() == "p q t"


def test_negative_priorities_have_their_own_default_band():
    router = Router(gated(defaultNegativePriorityBand={"maxRequests": 1}))
    router.submit(ask("p"), ask("q"), ask("r"), ask("s", priority=-3))
    with pytest.raises(Rejected):
        router.submit(ask("t", priority=-3))


def test_a_request_expires_at_the_time_that_is_due():
    router = Router(gated(defaultRequestTTL="2s"))
    router.submit(ask("p"), ask("q"))
    router.wait(1)
    router.submit(ask("r"))
    assert (router.flow.next_due, router.errors) == (2, {})
    router.wait(1)
    assert refusal(router.errors["q"]) == (429, "rejected-ttl-expired")
    assert (router.flow.next_due, router.drain()) == (3, "p r")


def test_an_empty_pool_holds_requests_for_its_own_time_and_then_gives_503():
    router = Router(gated(defaultRequestTTL="1s", noEndpointRequestTTL="1m"), endpoints="")
    router.submit(ask("p"))
    router.wait(59.5)
    router.submit(ask("q"))
    router.wait(0.5)
    assert refusal(router.errors["p"]) == (503, "rejected-no-endpoints")
    router.picker.update([Endpoint("a")])
    router.wait()
    assert router.order == "q"


def test_without_the_gate_nothing_waits_and_only_negative_priority_is_shed():
    router = Router(config("queue-scorer"), [Endpoint("a", waiting=5, kv_cache_usage=0)])
    router.submit(ask("p"), ask("q"))
    with pytest.raises(Rejected) as refused:
        router.submit(ask("r", priority=-1))
    assert refused.value.status == 429
    router.picker.update([Endpoint("a", waiting=4, kv_cache_usage=0.79)])
    router.submit(ask("s", priority=-1))
    assert router.order == "p q s"


@pytest.mark.parametrize(("prefill_waiting", "order"), [(4, "p"), (5, "")])
def test_the_more_saturated_role_counts(prefill_waiting, order):
    fleet = [Endpoint(name, {"llm-d.ai/role": "decode"}, waiting=0) for name in "abc"]
    fleet.append(Endpoint("d", {"llm-d.ai/role": "prefill"}, waiting=prefill_waiting))
    router = Router(gated(detector=plugin("utilization-detector")), fleet)
    router.submit(ask("p"))
    assert router.order == order


def test_a_holdback_keeps_room_for_higher_priorities():
    holdback = plugin("priority-holdback-policy", minCeiling=0.5)
    detector = plugin("concurrency-detector", maxConcurrency=4)
    bands = [{"priority": 9}]
    policy = gated(
        holdback, detector=detector, usageLimitPolicyPluginRef=holdback[0], priorityBands=bands
    )
    router = Router(policy)
    router.submit(*map(ask, "pqr"), *(ask(name, priority=9) for name in "XYZ"))
    assert router.order == "p q X Y"


def test_a_soft_ceiling_gives_the_lower_band_one_turn_in_several():
    name = "soft-reflective-ceiling-policy"
    policy = gated(detector=plugin("utilization-detector"), usageLimitPolicyPluginRef=name)
    router = Router(policy, [Endpoint("a", waiting=4)])  # 0.8 saturated: one turn in 4
    router.submit(ask("low", priority=-1))
    turns = 1
    while router.flow.queued:
        router.wait(router.flow.next_due - router.now)
        turns += 1
    assert (turns, router.order) == (4, "low")


def test_an_admitter_sheds_negative_priority_by_chance():
    policy = config(plugin("probabilistic-admitter", power=2, k=1))
    router, shed = Router(policy, [Endpoint("a", waiting=0, kv_cache_usage=0.4)]), 0
    for _ in range(1000):
        router.submit(ask("p"))
        try:
            router.submit(ask("q", priority=-1))
        except Rejected:
            shed += 1
    assert shed == pytest.approx(250, abs=40)


BUSY = 4000  # tokens that fill an endpoint


def test_by_default_requests_wait_while_all_are_busy_and_the_cheapest_goes_first():
    router = Router(endpoints="ab")
    router.submit(ask("p", BUSY), ask("q", BUSY), ask("long", 9000), ask("short", 3000))
    assert router.order == "p q"
    router.finish(1)
    assert router.order == "p q short"
    assert router.sent[2][1].endpoint == router.sent[1][1].endpoint


def test_a_cached_prompt_is_cheap_and_waits_for_the_endpoint_that_holds_it():
    router = Router(endpoints="ab")
    router.picker.record(ask("warm", 50_000), "a")
    router.submit(ask("p", BUSY), among=frozenset("a"))
    router.submit(ask("q", BUSY), ask("cold", 3000), ask("warm", 50_000), ask("other", 3500))
    router.finish(1)
    router.finish(0)
    sent = [(name, pick.endpoint) for name, pick in router.sent[2:]]
    assert sent == [("cold", "b"), ("warm", "a"), ("other", "a")]


def test_a_long_prompt_is_passed_by_no_more_than_its_own_cost():
    router = Router(endpoints=[Endpoint("a", waiting=1)])
    router.submit(ask("p", BUSY), ask("long", 10 * BUSY))
    for number in range(30):
        router.submit(ask(f"s{number}", BUSY))
        router.finish(-1, seconds=1)
    assert router.order.split().index("long") == 10


def test_by_default_priority_comes_before_cost():
    router = Router()
    router.submit(ask("p", BUSY), ask("cheap", BUSY), ask("urgent", 9 * BUSY, priority=1))
    assert router.drain() == "p urgent cheap"


def test_by_default_tenants_get_equal_shares_of_the_tokens():
    router = Router()
    router.submit(ask("p", BUSY), *(ask(f"a{n}", BUSY, tenant="a") for n in range(20)))
    router.submit(*(ask(f"b{n}", 3 * BUSY, tenant="b") for n in range(3)))
    assert "".join(name[0] for name in router.drain().split()[1:13]) == "aaabaaabaaab"


def test_by_default_only_negative_priority_expires():
    router = Router(endpoints=[Endpoint("a", waiting=3)])
    router.submit(ask("p", BUSY), ask("patient"), ask("sheddable", priority=-1))
    router.wait(3600)
    assert {name: error.status for name, error in router.errors.items()} == {"sheddable": 429}
    assert router.drain() == "p patient"


def test_one_models_queue_does_not_hold_another_models_requests():
    router = Router(gated(), endpoints="ab")
    router.submit(ask("p"), ask("q", priority=1), among=frozenset("a"))
    router.submit(ask("x"), ask("y"), among=frozenset("b"))
    router.finish(1)
    assert router.order == "p x y"


def test_an_endpoint_that_proves_fast_stops_being_busy():
    router = Router()
    router.submit(*(ask(f"first{number}", 1000) for number in range(32)))
    assert router.flow.queued == 29
    for number in range(200):  # 32 clients, and a million tokens a second
        router.finish(number, seconds=1e-3)
        router.submit(ask(str(number), 1000))
    assert router.flow.queued == 0


def test_each_rank_of_an_endpoint_gets_a_prompt():
    router = Router(endpoints=[Endpoint("a", ranks=3)])
    router.submit(*(ask(name, 50_000) for name in "pqrs"))
    assert router.order == "p q r"


@pytest.mark.parametrize(("waiting", "soon", "later"), [(None, 1, 9), (0, 2, 2), (1, 1, 1)])
def test_an_overdue_request_goes_to_a_busy_endpoint_that_shows_no_queue(waiting, soon, later):
    router = Router()
    router.submit(*(ask(str(number), BUSY) for number in range(9)))
    router.picker.update([Endpoint("a", waiting=waiting)])
    router.wait(0.5)
    assert len(router.sent) == soon
    router.wait(router.flow.next_due - router.now)
    assert (router.now, len(router.sent)) == (5, later)


def test_a_waiting_request_fails_when_its_endpoints_have_all_left():
    router = Router()
    router.submit(ask("p", BUSY), ask("q"))
    router.picker.update([])
    router.wait()
    assert isinstance(router.errors["q"], NoEndpoint)


@pytest.mark.parametrize("seed", range(4))
def test_every_request_ends_once_whatever_happens_meanwhile(seed):
    chance, router, cancelled, waiting = Random(seed), Router(), set(), []
    policies = [None, None, gated(maxRequests=20), config("queue-scorer")]
    for number in range(400):
        fields = {"priority": chance.randint(-1, 1), "tenant": chance.choice("xyz"), "size": 10}
        request = ask(str(number), chance.choice([1, 900, 9000]), **fields)
        try:
            result = router.submit(request, among=chance.choice([None, frozenset("ab")]))
            waiting += [] if isinstance(result, Pick) else [result]
        except (Rejected, NoEndpoint) as error:
            router.errors[str(number)] = error
        if chance.random() < 0.05 and waiting and not (waiting[-1].pick or waiting[-1].error):
            router.flow.cancel(waiting[-1])
            cancelled.add(waiting.pop().owner)
        if chance.random() < 0.03:
            router.picker.reconfigure(chance.choice(policies))
        if chance.random() < 0.05:
            router.picker.update(
                Endpoint(n, waiting=1) for n in chance.sample("abc", chance.randint(0, 3))
            )
        if router.sent:
            router.finish(chance.randrange(len(router.sent)), chance.random())
    router.picker.update(map(Endpoint, "abc"))
    ended = [*router.drain().split(), *router.errors, *cancelled]
    assert sorted(map(int, ended)) == list(range(400))
    assert (router.flow.depths(), [router.picker.in_flight(n) for n in "abc"]) == ({}, [0, 0, 0])
