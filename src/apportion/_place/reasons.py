"""Why no cluster takes a piece of work."""

from typing import Literal

from msgspec import field

from apportion._model.reasons import Reason
from apportion._model.selectors import Taint
from apportion._model.text import counted

FilterName = Literal[
    "deleting",
    "affinity",
    "no-region",
    "no-zone",
    "no-provider",
    "evicted",
    "taint",
    "api",
    "passed-over",
]
FILTER_PHRASES: dict[FilterName, str] = {
    "deleting": "being deleted",
    "affinity": "outside its cluster affinity",
    "no-region": "with no region to spread by",
    "no-zone": "with no zone to spread by",
    "no-provider": "with no provider to spread by",
    "evicted": "that it is being evicted from",
    "taint": "with a taint that it does not tolerate",
    "api": "without its kind in status.apiEnablements",
    "passed-over": "where its pods fit no nodes",
}
# What limits a cluster's estimate, where that is not simply a resource.
NO_SUMMARY, MODELS, NODES = "no-summary", "resource-models", "nodes"
DECIMAL_UNITS = "decimal-units"
_LIMITS = {
    DECIMAL_UNITS: "has the room, except that Karmada counts a component's request 1,000 times over"
    " unless it comes to whole Ki",
    NO_SUMMARY: "reports no resource summary",
    MODELS: "is limited by its resource models",
    NODES: "is limited by what fits on its nodes",
    "pods": "is at its limit of pods",
}


class FitError(Reason, frozen=True, kw_only=True, tag="unplaced"):
    # The groups of `clusterAffinities` that were tried. The facts are those of the first.
    affinities: tuple[str, ...] = ()

    def __str__(self) -> str:
        if not self.affinities:
            return self._sentence()
        first, *others = self.affinities
        rest = f"; {', '.join(others)} failed too" if others else ""
        return f"{self._sentence()} (affinity {first}{rest})"

    def _sentence(self) -> str:
        return self.heading()


class NoClusters(FitError, frozen=True, tag="no-clusters"):
    def heading(self) -> str:
        return "there are no Cluster objects to place it on"


class NoClusterFits(FitError, frozen=True, tag="no-cluster-fits"):
    clusters: dict[FilterName, int]  # how many each filter ruled out
    taint: Taint | None = None  # the first that it does not tolerate

    def heading(self) -> str:
        return "every cluster is ruled out"

    def _sentence(self) -> str:
        parts = [
            f"{count:,} {FILTER_PHRASES[failure]}{f' ({self.taint})' if failure == 'taint' else ''}"
            for failure, count in self.clusters.items()
        ]
        return f"every cluster is ruled out: {', '.join(parts)}"


class TooFewGroups(FitError, frozen=True, tag="too-few-groups"):
    field: Literal["cluster", "region"]
    needed: int
    found: int

    def heading(self) -> str:
        return f"too few {self.field}s to spread over"

    def _sentence(self) -> str:
        needed = counted(self.needed, self.field)
        return f"it must spread over {needed}, and may use only {self.found:,}"


class RegionsTooSmall(FitError, frozen=True, tag="regions-too-small"):
    max_regions: int
    min_clusters: int

    def heading(self) -> str:
        return "too few clusters to spread over"

    def _sentence(self) -> str:
        clusters = counted(self.min_clusters, "cluster")
        regions = counted(self.max_regions, "region")
        return f"it must spread over {clusters} in at most {regions}, and none have that many"


class NoGroupsAllowed(FitError, frozen=True, tag="no-groups-allowed"):
    field: Literal["cluster", "region"]

    def heading(self) -> str:
        return "a spread constraint has no maxGroups"

    def _sentence(self) -> str:
        return f"its {self.field} spread constraint has no maxGroups, which Karmada reads as 0"


class UnsupportedSpread(FitError, frozen=True, tag="unsupported-spread"):
    def heading(self) -> str:
        return "Karmada spreads only by cluster and region"

    def _sentence(self) -> str:
        return "Karmada spreads only by cluster and region, and its constraints name neither"


class InsufficientClusterCapacity(FitError, frozen=True, tag="short-of-room"):
    replicas: int
    available: int  # includes the replicas that it already has there
    clusters: int
    best: str = field(name="roomiest", default="")  # by available replicas, then by its summary
    limit: str = ""  # what limits that cluster: a resource, or a key of _LIMITS

    def heading(self) -> str:
        return "the clusters have insufficient capacity"

    def _sentence(self) -> str:
        needs = f"it needs {counted(self.replicas, 'replica')}"
        if self.clusters == 1:
            return f"{needs}, and {self._available()}: {self.best} {self._limit()}"
        clusters = f"the {self.clusters:,} clusters that it may use"
        return f"{needs}, and {self._available()} in {clusters}; {self._about_best()}"

    def _available(self) -> str:
        return f"only {self.available:,} can fit" if self.available else "none can fit"

    def _limit(self) -> str:
        return _LIMITS.get(self.limit) or f"has insufficient {self.limit}"

    def _about_best(self) -> str:
        return f"{self.best} comes closest, but {self._limit()}"


class NoSpreadFits(InsufficientClusterCapacity, frozen=True, tag="spread-short-of-room"):
    """No choice of `maxGroups` clusters fits the replicas."""

    def _sentence(self) -> str:
        within = "one cluster" if self.clusters == 1 else f"at most {self.clusters:,} clusters"
        needs = f"it needs {counted(self.replicas, 'replica')} in {within}"
        return f"{needs}, and {self._available()}; {self._about_best()}"


class NoClusterFitsComponents(
    InsufficientClusterCapacity, frozen=True, tag="components-short-of-room"
):
    def _sentence(self) -> str:
        return f"no cluster fits all of its components together; {self._about_best()}"


class FederatedQuotaExceeded(Reason, frozen=True, tag="federated-quota-exceeded"):
    HEADING = "a FederatedResourceQuota is used up"
    MESSAGE = (
        "the FederatedResourceQuota {quota} allows {limit} {resource}, "
        "of which {used} is used, and it needs {requested} more"
    )
    quota: str
    resource: str
    requested: str
    used: str
    limit: str
