"""The place stage: which clusters take a piece of work, and how many replicas each."""

from apportion._place.assumed import replica_requests
from apportion._place.facts import ClusterFact, ClusterFacts
from apportion._place.placer import Placer

__all__ = ["ClusterFact", "ClusterFacts", "Placer", "replica_requests"]
