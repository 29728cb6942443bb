"""Replay a trace of LLM requests over simulated replicas, to compare routing policies."""

from apportion._simulation.requests.measures import PolicyResult, RequestResults
from apportion._simulation.requests.policies import BUILT_IN_POLICIES
from apportion._simulation.requests.replay import simulate_requests
from apportion._simulation.requests.replica import ReplicaModel
from apportion._simulation.requests.traces import is_request_trace

__all__ = [
    "BUILT_IN_POLICIES",
    "PolicyResult",
    "ReplicaModel",
    "RequestResults",
    "is_request_trace",
    "simulate_requests",
]
