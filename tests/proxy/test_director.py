"""The first token of a reply that is not streamed is estimated."""

import ssl

import pytest

from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.director import Director
from apportion._proxy.settings import Address, EndpointSpec
from apportion.route import Picker, Request


class Bench:
    def __init__(self):
        target = EndpointSpec("a", Address.parse("http://127.0.0.1:1"))  # never connected to
        self.backend = Backend(target, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        backends = BackendSet(Picker.from_config(None))
        backends.replace([self.backend])
        self.now = 0.0
        self.director = Director(backends, lambda: self.now)

    def assign(self, letter, tokens, streamed=False):
        return self.director.assign(Request("m", letter * 4 * tokens), streamed, [frozenset("a")])

    def backlog_at(self, now):
        self.now = now
        self.director.scores(Request())
        return self.backend.backlog_tokens


def test_prompts_leave_the_backlog_in_turn_at_the_prefill_rate():
    bench = Bench()
    requests = [bench.assign("a", 10_000), bench.assign("b", 20_000)]
    assert [bench.backlog_at(now) for now in (0.9, 1.1, 2.9, 3.1)] == [30_000, 20_000, 20_000, 0]
    for in_flight in requests:
        bench.director.release(in_flight)
    assert bench.backlog_at(4) == 0


def test_a_stream_stays_in_the_backlog_until_its_first_event():
    bench = Bench()
    in_flight = bench.assign("a", 1000, streamed=True)
    assert bench.backlog_at(60) == 1000
    bench.director.stream_began(in_flight)
    registry = bench.director.metrics.registry
    assert registry.get_sample_value("apportion_route_first_token_seconds_sum") == 60
    assert bench.backlog_at(60) == 0


def test_streams_teach_the_prefill_rate():
    bench = Bench()
    for letter in "abcdefghijklmnopqrstuvwxyz":
        in_flight = bench.assign(letter, 1000, streamed=True)
        bench.now += 2
        bench.director.stream_began(in_flight)
    assert bench.backend.prefill_rate == pytest.approx(500, rel=0.02)
