"""The admit stage: may work start now, on whose quota and which flavor, and who must yield?

`admitter` is the way in. `books` holds the state, `scheduler` runs cycles over it, `bidder` works
out what one workload could get, and `diagnosis` asks the same rules why work waits.
"""

from apportion._admit.admitter import Admitter
from apportion._admit.explain.facts import (
    FlavorFacts,
    PodSetQuotaFacts,
    QuotaFacts,
    ResourceFacts,
    WorkloadFacts,
)
from apportion._admit.fit_checker import FitChecker
from apportion._admit.scheduler.cycle import CycleResult

__all__ = [
    "Admitter",
    "CycleResult",
    "FitChecker",
    "FlavorFacts",
    "PodSetQuotaFacts",
    "QuotaFacts",
    "ResourceFacts",
    "WorkloadFacts",
]
