"""The place stage: which clusters take a piece of work, and how many replicas each.

`algorithm` has Karmada's four steps: `filters`, `ranking` (by the `estimator`), `selection` and
`assignment`. `assumed` keeps the decisions that the clusters' summaries do not show yet.
"""

from apportion._place.assumed import replica_requests
from apportion._place.facts import ClusterFact, ClusterFacts
from apportion._place.filters import ClusterFilters
from apportion._place.placer import Placer
from apportion._place.ranking import OwnRanker

__all__ = [
    "ClusterFact",
    "ClusterFacts",
    "ClusterFilters",
    "OwnRanker",
    "Placer",
    "replica_requests",
]
