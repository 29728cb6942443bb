"""The facts behind a placement, for `explain`."""

from msgspec import Struct, field

from apportion._model.clusters import Binding, ScheduleResult
from apportion._model.reasons import Reason
from apportion._model.selectors import Taint, untolerated
from apportion._place.algorithm import AffinityAttempt
from apportion._place.estimator import Estimator
from apportion._place.reasons import FILTER_PHRASES, FilterName


class ClusterFact(Struct, kw_only=True, rename="camel"):
    name: str
    region: str
    ruled_out: FilterName | None  # the first filter that it fails, if any
    taint: Taint | None = None  # the first that is not tolerated, if that rules it out
    # How many more replicas fit, by each estimate that the cluster has. Models replace the summary.
    summary: int | None = None
    models: int | None = None
    nodes: int | None = None
    previous: int
    # The rest is known only for clusters that pass.
    available: int | None = None  # the lowest estimate plus `previous`; None without replicas
    limit: str = ""  # what limits the estimate: a resource, "resource-models" or "nodes"
    tier: int = 0
    score: int | None = None
    rank: int | None = None  # from 1
    selected: bool = False
    replicas: int | None  # None if it does not get the work

    @property
    def why_not(self) -> str:
        """Words to follow "a cluster", if it is ruled out."""
        return FILTER_PHRASES[self.ruled_out] if self.ruled_out else ""


class FailedAffinity(Struct, rename="camel"):
    affinity: str
    reason: Reason


class ClusterFacts(Struct, kw_only=True, rename="camel"):
    replicas: int
    components: list[str] = []  # if it has any, estimates count whole sets of them
    division: str
    skip_reason: str | None = field(name="leftAlone")
    affinity: str  # the group that `clusters` is about: the one that succeeded, or the first tried
    failed_affinities: list[FailedAffinity]
    reason: Reason | None
    clusters: list[ClusterFact]  # by rank, then those ruled out by name


def explain(
    binding: Binding,
    attempts: list[AffinityAttempt],
    result: ScheduleResult | Reason,
    estimator: Estimator,
) -> ClusterFacts:
    skipped = binding.skip_reason
    attempt = attempts[-1] if isinstance(result, ScheduleResult) and not skipped else attempts[0]
    given = result.clusters if isinstance(result, ScheduleResult) else {}
    pod, ranking, clusters = binding.requirements, attempt.ranking, []
    failures = ranking.feasible.failures(binding, ())
    for rank, row in enumerate([*ranking.estimates, *sorted(failures)], 1):
        cluster, failure = ranking.feasible.filters.clusters[row], failures.get(row)
        fact = ClusterFact(
            name=cluster.name,
            region=cluster.region,
            ruled_out=failure,
            previous=binding.previous.get(cluster.name, 0),
            replicas=given.get(cluster.name),
        )
        sets = estimator.sets(binding, row) if binding.is_one_set else None
        if sets:
            fact.summary, fact.models, fact.nodes, _ = sets
        elif binding.replicas:
            if cluster.allocatable is not None:
                fact.summary = estimator.by_summaries(pod).item(row)
            fact.models = estimator.by_models(pod, row)
            fact.nodes = estimator.by_nodes(pod, row)
        if failure == "taint":
            fact.taint = untolerated(cluster.taints, binding.placement.tolerations)
        elif failure is None:
            fact.tier, fact.score, fact.rank = ranking.tier(row), ranking.score(row), rank
            fact.selected = cluster.name in given if skipped else row in attempt.selected
            if binding.replicas or sets:
                fact.available = ranking.available(row)
                fact.limit = (
                    sets.limit if sets else estimator.limit(pod, row, ranking.estimates[row])
                )
        clusters.append(fact)
    return ClusterFacts(
        replicas=binding.replicas,
        components=[each.name for each in binding.components if binding.is_one_set],
        division=binding.placement.division,
        skip_reason=skipped,
        affinity=attempt.affinity,
        failed_affinities=[
            FailedAffinity(each.affinity, each.result)
            for each in attempts
            if each.affinity and isinstance(each.result, Reason) and not skipped
        ],
        reason=result if isinstance(result, Reason) else None,
        clusters=clusters,
    )
