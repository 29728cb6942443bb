"""The first token of a reply that is not streamed is estimated."""

import ssl
from types import SimpleNamespace

import pytest

from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.backends.endpoint_metrics import read_endpoint_metrics
from apportion._proxy.director import Director
from apportion._proxy.records import RequestRecord
from apportion._proxy.settings import Address, EndpointSpec, ProxySettings
from apportion.route import Picker, Request


class Bench:
    def __init__(self):
        target = EndpointSpec("a", Address.parse("http://127.0.0.1:1"))  # never connected to
        self.backend = Backend(target, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        backends = BackendSet(Picker.from_config(None))
        backends.replace([self.backend])
        self.now = 0.0
        self.director = Director(backends, ProxySettings(listen=None), None)
        self.director.clock = lambda: self.now

    def assign(self, letter, tokens, streamed=False):
        self.record = RequestRecord(b"id", b"/", "m", self.now)
        request = Request("m", letter * 4 * tokens)
        requester = SimpleNamespace(request=request, record=self.record, streamed=streamed)
        return self.director.reassign(requester, [frozenset("a")])

    def backlog_at(self, now):
        self.now = now
        self.director.scores(Request())
        return self.backend.backlog_tokens


async def test_prompts_leave_the_backlog_in_turn_at_the_prefill_rate():
    bench = Bench()
    requests = [bench.assign("a", 10_000), bench.assign("b", 20_000)]
    assert [bench.backlog_at(now) for now in (0.9, 1.1, 2.9, 3.1)] == [30_000, 20_000, 20_000, 0]
    for attempt in requests:
        bench.director.release(attempt)
    assert bench.backlog_at(4) == 0


async def test_a_stream_stays_in_the_backlog_until_its_first_event():
    bench = Bench()
    attempt = bench.assign("a", 1000, streamed=True)
    assert bench.backlog_at(60) == 1000
    bench.director.stream_began(bench.record, attempt)
    assert bench.backend.stats["m"].first_token.total == 60
    assert bench.backlog_at(60) == 0


async def test_streams_teach_the_prefill_rate():
    bench = Bench()
    for letter in "abcdefghijklmnopqrstuvwxyz":
        attempt = bench.assign(letter, 1000, streamed=True)
        bench.now += 2
        bench.director.stream_began(bench.record, attempt)
    assert bench.backend.prefill_rate == pytest.approx(500, rel=0.02)


async def test_without_streams_the_servers_metrics_teach_it():
    bench, page = Bench(), b"vllm:prompt_tokens_total %d\nvllm:time_to_first_token_seconds_sum %d"
    for seconds in range(1, 30):
        bench.backend.observe(
            bench.backend.spec, read_endpoint_metrics(page % (seconds * 80_000, seconds))
        )
    assert bench.backend.prefill_rate == pytest.approx(80_000, rel=0.02)
