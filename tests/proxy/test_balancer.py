"""The first token of a reply that is not streamed is estimated."""

import ssl

import pytest

from apportion._proxy.backend import Backend
from apportion._proxy.balancer import Balancer
from apportion._proxy.roster import Roster
from apportion._proxy.targets import Address, Target
from apportion.route import Picker, Request


class Bench:
    def __init__(self):
        target = Target("a", Address.parse("http://127.0.0.1:1"))  # never connected to
        self.backend = Backend(target, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        roster = Roster(Picker.from_config(None))
        roster.replace([self.backend])
        self.now = 0.0
        self.balancer = Balancer(roster, lambda: self.now)

    def claim(self, letter, tokens, streamed=False):
        return self.balancer.claim(Request("m", letter * 4 * tokens), streamed, [frozenset("a")])

    def backlog_at(self, now):
        self.now = now
        self.balancer.scores(Request())
        return self.backend.backlog_tokens


def test_prompts_leave_the_backlog_in_turn_at_the_prefill_rate():
    bench = Bench()
    claims = [bench.claim("a", 10_000), bench.claim("b", 20_000)]
    assert [bench.backlog_at(now) for now in (0.9, 1.1, 2.9, 3.1)] == [30_000, 20_000, 20_000, 0]
    for claim in claims:
        bench.balancer.release(claim)
    assert bench.backlog_at(4) == 0


def test_a_stream_stays_in_the_backlog_until_its_first_event():
    bench = Bench()
    claim = bench.claim("a", 1000, streamed=True)
    assert bench.backlog_at(60) == 1000
    assert bench.balancer.stream_began(claim) == 60
    assert bench.backlog_at(60) == 0


def test_streams_teach_the_prefill_rate():
    bench = Bench()
    for letter in "abcdefghijklmnopqrstuvwxyz":
        claim = bench.claim(letter, 1000, streamed=True)
        bench.now += 2
        bench.balancer.stream_began(claim)
    assert bench.backend.prefill_rate == pytest.approx(500, rel=0.02)
