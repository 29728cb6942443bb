"""The workings of a decision, for `explain`."""

from msgspec import Struct, field

from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.reasons import Reason
from apportion._model.selectors import Taint, untolerated
from apportion._place.algorithm import Attempt
from apportion._place.estimator import Estimates
from apportion._place.reasons import VERDICTS, Verdict


class ClusterFact(Struct, kw_only=True, rename="camel"):
    name: str
    region: str
    ruled_out: Verdict | None  # None if it passes the filters
    taint: Taint | None = None  # the first that is not tolerated, if that rules it out
    # Room for more replicas by each estimate that the cluster has. Models replace the summary.
    summary: int | None = None
    models: int | None = None
    nodes: int | None = None
    previous: int
    # The rest is known only for clusters that pass.
    available: int | None = None  # the lowest estimate plus `previous`; None without replicas
    limit: str = ""  # what holds the estimate down: a resource, "resource-models" or "nodes"
    tier: int = 0
    score: int | None = None
    rank: int | None = None  # from 1
    selected: bool = False
    replicas: int | None  # None if it does not get the work

    @property
    def why_not(self) -> str:
        """Words to follow "a cluster", if it is ruled out."""
        return VERDICTS[self.ruled_out] if self.ruled_out else ""


class FailedAffinity(Struct, rename="camel"):
    affinity: str
    reason: Reason


class ClusterFacts(Struct, kw_only=True, rename="camel"):
    replicas: int
    division: str
    skip_reason: str | None = field(name="leftAlone")
    affinity: str  # the group that `clusters` is about: the one that succeeded, or the first tried
    failed_affinities: list[FailedAffinity]
    reason: Reason | None
    clusters: list[ClusterFact]  # by rank, then those ruled out by name


def gather(
    binding: Binding, attempts: list[Attempt], result: ScheduleResult | Reason, estimates: Estimates
) -> ClusterFacts:
    decided = isinstance(result, ScheduleResult) and not binding.skip_reason
    attempt = attempts[-1] if decided else attempts[0]
    given = result.clusters if isinstance(result, ScheduleResult) else {}
    verdicts = attempt.screen.verdicts(binding, ())
    clusters = []
    for rank, row in enumerate([*attempt.ranking.room, *sorted(verdicts)], 1):
        cluster, verdict = attempt.screen.filters.clusters[row], verdicts.get(row)
        fact = ClusterFact(
            name=cluster.name,
            region=cluster.region,
            ruled_out=verdict,
            previous=binding.previous.get(cluster.name, 0),
            replicas=given.get(cluster.name),
        )
        if binding.replicas:
            fact.summary = estimates.by_summary(binding.requirements, row)
            fact.models = estimates.by_models(binding.requirements, row)
            fact.nodes = estimates.by_nodes(binding.requirements, row)
        if verdict == "taint":
            fact.taint = untolerated(cluster.taints, binding.placement.tolerations)
        elif verdict is None:
            ranking = attempt.ranking
            fact.tier, fact.score, fact.rank = ranking.tier(row), ranking.score(row), rank
            fact.selected = (
                cluster.name in given if binding.skip_reason else row in attempt.selected
            )
            if binding.replicas:
                fact.available = ranking.available(row)
                fact.limit = estimates.limit(binding.requirements, row, ranking.room[row])
        clusters.append(fact)
    return ClusterFacts(
        replicas=binding.replicas,
        division=binding.placement.division,
        skip_reason=binding.skip_reason,
        affinity=attempt.affinity,
        failed_affinities=[
            FailedAffinity(each.affinity, each.result)
            for each in attempts
            if each.affinity and isinstance(each.result, Reason) and not binding.skip_reason
        ],
        reason=result if isinstance(result, Reason) else None,
        clusters=clusters,
    )
