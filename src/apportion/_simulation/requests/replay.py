"""Replaying requests in virtual time: arrivals, first tokens and finishes."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from heapq import heappop, heappush

from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._simulation.requests.measures import PolicyResult, RequestResults, measure
from apportion._simulation.requests.policies import PolicyContext, PolicySpec, make_policy
from apportion._simulation.requests.replica import Replica, ReplicaModel, RoutedRequest
from apportion._simulation.requests.traces import TracedRequest, read_trace

_USUAL_POLICIES = ("default", "llm-d-baseline", "least-requests", "round-robin")
_MIN_LOAD, _MAX_LOAD = 0.001, 1_000_000


def simulate_requests(
    text: str,
    policies: Mapping[str, PolicySpec] | None = None,
    *,
    model: ReplicaModel | None = None,
    load: float = 1.0,
    seed: int = 0,
    file: str = "",
) -> RequestResults:
    """Replay a trace once for each policy, with requests arriving `load` times as fast.

    `policies` maps a label to the name of a built-in policy or to an EndpointPickerConfig.
    """
    if not _MIN_LOAD <= load <= _MAX_LOAD:
        raise InputError(f"expected {_MIN_LOAD} to {_MAX_LOAD:,}, found {load}", field="load")
    model = model or ReplicaModel()
    trace = read_trace(text, file)
    requests = [replace(request, arrival=request.arrival / load) for request in trace.requests]
    results = []
    for label, spec in (policies or {name: name for name in _USUAL_POLICIES}).items():
        try:
            results.append(replay(requests, label, spec, model, seed))
        except InputError as error:
            raise InputError(str(error), subject=f"policy {label}") from None
    seconds = requests[-1].arrival
    return RequestResults(trace.format, len(requests), seconds, load, seed, model, tuple(results))


def replay(
    requests: Sequence[TracedRequest], label: str, spec: PolicySpec, model: ReplicaModel, seed: int
) -> PolicyResult:
    """Run one policy over the requests, and measure it."""
    run = _Run(spec, model, seed)
    for request in requests:
        run.advance(request.arrival)
        run.arrive(request)
    run.advance(math.inf)
    return measure(label, run.routed_requests, model.replicas)


class _Event(IntEnum):
    FINISH = 0
    FIRST_TOKEN = 1


class _Run:
    def __init__(self, spec: PolicySpec, model: ReplicaModel, seed: int) -> None:
        self.routed_requests: list[RoutedRequest] = []
        self._replicas = [Replica(model) for _ in range(model.replicas)]
        self._policy = make_policy(spec, PolicyContext(model, self._replicas, seed))
        self._events: list[tuple[float, _Event, int]] = []  # when, what, and which request

    def arrive(self, request: TracedRequest) -> None:
        number = len(self.routed_requests)
        chosen = self._policy.choose(number, request)
        replica = self._replicas[chosen]
        routed = RoutedRequest(number, request, chosen, replica.hit_blocks(request))
        self.routed_requests.append(routed)
        replica.accept(routed)
        self._start_prefill(replica, request.arrival)

    def advance(self, until: float) -> None:
        while self._events and self._events[0][0] <= until:
            now, event, number = heappop(self._events)
            routed = self.routed_requests[number]
            replica = self._replicas[routed.replica]
            if event is _Event.FIRST_TOKEN:
                routed.wait = now - routed.request.arrival
                self._policy.first_token(number)
                heappush(self._events, (replica.start_decoding(routed, now), _Event.FINISH, number))
            else:
                self._policy.finish(number)
                replica.finish(routed)
            self._start_prefill(replica, now)

    def _start_prefill(self, replica: Replica, now: float) -> None:
        if started := replica.start_prefill(now):
            routed, ends = started
            heappush(self._events, (ends, _Event.FIRST_TOKEN, routed.number))
