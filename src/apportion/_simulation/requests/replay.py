"""Replaying requests in virtual time: arrivals, dispatches, first tokens and ends."""

import math
from collections.abc import Callable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._simulation.requests.measures import PolicyResult, RequestResults, measure
from apportion._simulation.requests.policies import PolicySpec, Route, make_policy
from apportion._simulation.requests.replica import ReplayedRequest, Replica, ReplicaModel
from apportion._simulation.requests.traces import RequestTrace, TracedRequest

# The events, in their order at one instant.
_DECODE_END, _PREFILL_END, _TRANSFERRED, _DUE, _ARRIVAL = range(5)


class RequestRun(Struct, frozen=True):
    policy: PolicySpec
    model: ReplicaModel = ReplicaModel()


def simulate_requests(
    trace: RequestTrace, runs: Mapping[str, RequestRun], *, load: float = 1.0, seed: int = 0
) -> RequestResults:
    """Replay a trace once for each labelled run, with requests arriving `load` times as fast."""
    requests = at_load(trace, load)
    results, notes = [], list(trace.notes)
    for label, run in runs.items():
        try:
            replay = RequestReplay(requests, run, seed)
            results.append(replay.run(label))
        except InputError as error:
            raise InputError(str(error), subject=f"policy {label}") from None
        notes += [f"policy {label}: {note}" for note in replay.routers[0].notes()]
    model, seconds = next(iter(runs.values())).model, requests[-1].arrival
    return RequestResults(
        trace.format, len(requests), seconds, load, seed, model, tuple(results), tuple(notes)
    )


def at_load(trace: RequestTrace, load: float) -> list[TracedRequest]:
    return [replace(request, arrival=request.arrival / load) for request in trace.requests]


class RequestReplay:
    """One policy over one set of replicas."""

    def __init__(self, requests: Sequence[TracedRequest], run: RequestRun, seed: int) -> None:
        self._requests = requests
        self._model = model = run.model
        self._replicas = [Replica(model, requests[0].block_tokens) for _ in range(model.replicas)]
        self.routers = [
            make_policy(run.policy, self._replicas, seed, at) for at in range(model.routers)
        ]
        self._router_of = Random(f"routers {seed}").choices(self.routers, k=len(requests))
        self._routed: dict[int, ReplayedRequest] = {}
        # The time, the kind, and the index of a request, a replica or a router.
        self._events = [(request.arrival, _ARRIVAL, at) for at, request in enumerate(requests)]
        self._pending: set[tuple[float, int, int]] = set()
        heapify(self._events)
        self._arrived, self._now = 0, 0.0  # as of the last arrival

    def run(self, label: str) -> PolicyResult:
        self.play()
        routed = self._routed
        rejected = [each.priority for at, each in enumerate(self._requests) if at not in routed]
        return measure(label, list(routed.values()), rejected, self._model)

    def play(self, should_stop: Callable[[int], bool] = lambda _: False) -> bool:
        """Returns False if `should_stop` said so, given the number that have arrived."""
        while self._events:
            now, kind, index = event = heappop(self._events)
            self._pending.discard(event)
            if kind == _ARRIVAL:
                self._arrived, self._now = index, now
                if should_stop(index):
                    return False
                if route := self._router_of[index].arrive(index, self._requests[index], now):
                    self._send(index, route, now)
            elif self._apply(kind, index, now):
                self._dispatch(now)
            for at, router in enumerate(self.routers):
                self._expect(router.next_due, _DUE, at)
        return True

    def first_token_times(self) -> list[float | None]:
        """Once played: how long each request waited for its first token. None if rejected."""
        found = map(self._routed.get, range(len(self._requests)))
        return [each.first_token - each.request.arrival if each else None for each in found]

    def waits_so_far(self) -> list[float]:
        """Of the requests that have arrived. A rejected one waits for ever."""
        answered = {number: each.first_token for number, each in self._routed.items()}
        arrived = enumerate(self._requests[: self._arrived])
        return [(answered.get(number) or self._now) - each.arrival for number, each in arrived]

    def _apply(self, kind: int, index: int, now: float) -> bool:
        """Returns False for an event whose time has changed since it was expected."""
        if kind == _DUE:
            return now == self.routers[index].next_due
        if kind == _TRANSFERRED:
            routed = self._routed[index]
            self._accept(routed.replica, routed, 0, now)
            return False
        replica = self._replicas[index]
        if kind == _PREFILL_END:
            self._prefilled(index, replica.end_prefill(now), now)
        elif now == replica.decode_ends:
            routed = replica.end_decoding(now)
            routed.end = now
            self._router_of[routed.number].finish(routed.number, routed.request)
        else:
            return False
        self._resume(index, now)
        return True

    def _prefilled(self, at: int, routed: ReplayedRequest, now: float) -> None:
        decoder = self._replicas[routed.replica]
        if at == routed.replica:
            routed.first_token = now
            decoder.start_decoding(routed)
            self._router_of[routed.number].first_token(routed.number)
        else:
            lacking = decoder.uncached_tokens(routed.request)
            arrives = now + lacking / self._model.transfer_tokens_per_second
            self._expect(arrives, _TRANSFERRED, routed.number)

    def _dispatch(self, now: float) -> None:
        for router in self.routers:
            for number, route in router.dispatch(now):
                self._send(number, route, now)

    def _send(self, number: int, route: Route, now: float) -> None:
        request = self._requests[number]
        first = route.replica if route.prefill is None else route.prefill
        hits = self._replicas[first].hit_blocks(request)
        tokens = request.tokens_after(hits)
        routed = ReplayedRequest(number, request, route.replica, route.prefill, hits, tokens)
        self._routed[number] = routed
        self._accept(first, routed, tokens, now)

    def _accept(self, at: int, routed: ReplayedRequest, tokens: int, now: float) -> None:
        self._replicas[at].accept(routed, tokens)
        self._resume(at, now)

    def _resume(self, at: int, now: float) -> None:
        replica = self._replicas[at]
        replica.start_prefill(now)
        self._expect(replica.prefill_ends, _PREFILL_END, at)
        self._expect(replica.decode_ends, _DECODE_END, at)

    def _expect(self, time: float, kind: int, index: int) -> None:
        if time < math.inf and (event := (time, kind, index)) not in self._pending:
            self._pending.add(event)
            heappush(self._events, event)
