"""What becomes of work whose nodes or cluster are taken down."""

from typing import Literal, get_args

from msgspec import Struct

from apportion._model.errors import InputWarning
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.reasons import Reason
from apportion._model.text import counted

DrainOutcome = Literal["lost", "blocked", "waits", "moves"]  # the most harmful first
DRAIN_OUTCOMES: tuple[DrainOutcome, ...] = get_args(DrainOutcome)


class NoOwner(Reason, frozen=True, tag="no-owner"):
    HEADING = "the Pod has no owner"
    MESSAGE = "no controller makes the Pod {pod} again"

    pod: str


class RetriesExhausted(Reason, frozen=True, tag="retries-exhausted"):
    HEADING = "no retries are left"

    subject: str
    field: str
    limit: int
    used: int
    needed: int

    def __str__(self) -> str:
        earlier = f" after {self.used:,} earlier" if self.used else ""
        return (
            f"{self.subject} fails: this counts as {counted(self.needed, 'failure')}{earlier},"
            f" and its {self.field} is {self.limit:,}"
        )


class FailsByPolicy(Reason, frozen=True, tag="failure-policy"):
    HEADING = "its failure policy ends it"
    MESSAGE = "{subject} fails, since {policy}"

    subject: str
    policy: str


class OnlyInMember(Reason, frozen=True, tag="only-in-member"):
    HEADING = "it exists only in that member"
    MESSAGE = "it exists only in {cluster}, and Karmada does not propagate it"

    cluster: str


class BudgetExhausted(Reason, frozen=True, tag="disruption-budget"):
    HEADING = "a PodDisruptionBudget forbids it"

    budget: str
    allowed: int

    def __str__(self) -> str:
        if not self.allowed:
            return f"PodDisruptionBudget {self.budget} allows no disruption"
        return (
            f"PodDisruptionBudget {self.budget} allows {counted(self.allowed, 'disruption')},"
            " and the Pods that are evicted first do not run again"
        )


class SeveralBudgets(Reason, frozen=True, tag="several-budgets"):
    HEADING = "several PodDisruptionBudgets select the Pod"

    budgets: tuple[str, ...]

    def __str__(self) -> str:
        return (
            "the API server evicts no Pod that more than one PodDisruptionBudget selects:"
            f" {', '.join(self.budgets)}"
        )


class NotReplaced(Reason, frozen=True, tag="not-replaced"):
    HEADING = "nothing takes its place"
    MESSAGE = "{why}"

    why: str


class StoppedPod(Struct, frozen=True):
    """A Pod that leaves its node, or that a budget keeps on one."""

    key: str  # as in the plan document
    cluster: str
    node: str
    pod_set: str
    is_evicted: bool = True  # false if its owner deletes it, because another was evicted
    is_replaced: bool = True


class Disruption(Struct, frozen=True):
    """What taking hardware down does to one piece of work, before it is planned again."""

    stopped: tuple[StoppedPod, ...] = ()
    blocked: tuple[StoppedPod, ...] = ()
    loss: Reason | None = None  # why some or all of it is never started again
    block: Reason | None = None
    members: tuple[str, ...] = ()  # those that it loses
    clusters: FrozenMap[int] = EMPTY  # if it loses any, the replicas that each cluster had
    stuck: Reason | None = None  # why Karmada would leave it in a member that has failed
    planned: FrozenMap[int] = EMPTY  # if it has no Pods, those that a plan puts on the nodes
    is_gang: bool = False  # Pods stop or restart on account of others
    requeued: bool = False  # it must win its quota again
    gpu_seconds: float = 0  # that the pods which stop or restart have run, unless they only serve
    notes: tuple[str, ...] = ()
    doubts: tuple[InputWarning, ...] = ()  # why the input cannot tell whether it comes back
    if_evicted: "Disruption | None" = None  # what is added if Kueue cannot replace its node

    def __or__(self, other: "Disruption") -> "Disruption":
        later = self.if_evicted, other.if_evicted
        return Disruption(
            stopped=self.stopped + other.stopped,
            blocked=self.blocked + other.blocked,
            loss=self.loss or other.loss,
            block=self.block or other.block,
            members=self.members + other.members,
            clusters=self.clusters or other.clusters,
            stuck=self.stuck or other.stuck,
            planned=self.planned or other.planned,
            is_gang=self.is_gang or other.is_gang,
            requeued=self.requeued or other.requeued,
            gpu_seconds=self.gpu_seconds + other.gpu_seconds,
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            doubts=tuple(dict.fromkeys(self.doubts + other.doubts)),
            if_evicted=later[0] | later[1] if later[0] and later[1] else later[0] or later[1],
        )


class Disrupted(Struct, frozen=True):
    """A `Disruption`, with what a plan then does."""

    outcome: DrainOutcome
    disruption: Disruption
    reason: Reason | None = None  # None if it moves, or if that cannot be told
    to: FrozenMap[int] = EMPTY  # its new pods by `cluster/node`, or else its replicas by cluster
    down: tuple[StoppedPod, ...] = ()  # those that no running pod replaces
