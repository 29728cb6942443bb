"""Replaying requests in virtual time: arrivals, first tokens and finishes."""

from collections.abc import Mapping, Sequence
from heapq import heapify, heappop, heappush

from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._simulation.requests.measures import PolicyResult, RequestResults, measure
from apportion._simulation.requests.policies import PolicySpec, make_policy
from apportion._simulation.requests.replica import Replica, ReplicaModel, RoutedRequest
from apportion._simulation.requests.traces import TracedRequest, read_trace

_USUAL_POLICIES = ("default", "llm-d-baseline", "least-requests", "round-robin")
_FINISH, _FIRST_TOKEN, _ARRIVAL = range(3)  # the events, in their order at one instant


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
    model = model or ReplicaModel()
    trace_format, traced = read_trace(text, file)
    requests = [replace(request, arrival=request.arrival / load) for request in traced]
    results = []
    for label, spec in (policies or {name: name for name in _USUAL_POLICIES}).items():
        try:
            results.append(replay(requests, label, spec, model, seed))
        except InputError as error:
            raise InputError(str(error), subject=f"policy {label}") from None
    seconds = requests[-1].arrival
    return RequestResults(trace_format, len(requests), seconds, load, seed, model, tuple(results))


def replay(
    requests: Sequence[TracedRequest], label: str, spec: PolicySpec, model: ReplicaModel, seed: int
) -> PolicyResult:
    """Run one policy over the requests, and measure it."""
    replicas = [Replica(model) for _ in range(model.replicas)]
    policy = make_policy(spec, replicas, seed)
    routed: list[RoutedRequest] = []
    events = [(request.arrival, _ARRIVAL, number) for number, request in enumerate(requests)]
    heapify(events)
    while events:
        now, event, number = heappop(events)
        request = requests[number]
        chosen = policy.choose(number, request) if event == _ARRIVAL else routed[number].replica
        replica = replicas[chosen]
        if event == _ARRIVAL:
            hits = replica.hit_blocks(request)
            routed.append(RoutedRequest(number, request, chosen, hits, request.tokens_after(hits)))
            replica.accept(routed[number])
        elif event == _FIRST_TOKEN:
            routed[number].wait = now - request.arrival
            policy.first_token(number)
            heappush(events, (replica.start_decoding(request, now), _FINISH, number))
        else:
            policy.finish(number)
            replica.finish(request)
        if started := replica.start_prefill(now):
            following, ends = started
            heappush(events, (ends, _FIRST_TOKEN, following.number))
    return measure(label, routed, model.replicas)
