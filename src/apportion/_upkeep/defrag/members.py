"""The goal of evening out the member clusters. An answer counts only if a new plan bears it out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from apportion._engine import Engine, WorkView, plan_all
from apportion._manifests import Fleet, assemble
from apportion._manifests.objects import Object
from apportion._model.outcome import Outcome
from apportion._model.reasons import Reason
from apportion._upkeep.defrag.answer import Obstacle
from apportion._upkeep.defrag.balance import Balance, MemberUse, balance
from apportion._upkeep.defrag.layout import Rules
from apportion._upkeep.defrag.policy_edits import PolicyEdit, policy_edit, with_edits
from apportion._upkeep.defrag.reasons import Unmovable

_TRIES = 6
_NOT_A_SERVICE = Unmovable(
    "only the replicas of a service without claims can go to another cluster"
)
_NOT_DIVIDED = Unmovable("its policy does not divide its replicas")
_SPREAD = Unmovable("static weights would set aside its spread constraints or overflow clusters")
_NO_POLICY = Unmovable("the input lacks the work itself, or its policy")
_NOT_RUNNING = Unmovable("it waits, or that cannot be told")
_NOT_ELSEWHERE = Unmovable("its placement accepts no emptier member, or none has room for it")


class MemberAnswer(Struct):
    balance: Balance
    edits: list[PolicyEdit]
    obstacles: list[Obstacle]


def even_out(
    fleet: Fleet,
    engine: Engine,
    outcome: Outcome,
    members: Mapping[str, MemberUse],
    resource: str,
    within: float,
    rules: Rules,
) -> MemberAnswer:
    roots = {each.work.key: each.objects.root for each in fleet.join.all_work()}
    placed = {w.key: w for w in engine.works() if w.binding and w.result and w.spec.pod_sets}
    staying = {
        key: reason
        for key, work in sorted(placed.items())
        if (reason := next(_obstacles(fleet, work, roots.get(key), outcome, rules), None))
    }
    refused: set[tuple[str, str]] = set()
    for number in range(_TRIES + 1):
        movable = [work for key, work in sorted(placed.items()) if key not in staying]
        goal = members, resource, within, rules.most_moves, refused
        found = balance(engine, movable if number < _TRIES else [], *goal)
        shares = _shares(found, placed)
        edits = [policy_edit(fleet, job, shares[key]) for key in shares if (job := roots[key])]
        if not (failed := set(_failures(fleet, engine, edits, shares, found))):
            break
        refused |= failed
    mean = sum(found.after.values()) / max(len(found.after), 1)
    obstacles = [
        Obstacle(key, name, staying.get(key, _NOT_ELSEWHERE))
        for name in (found.uneven and sorted(n for n, use in found.after.items() if use > mean))
        for key, work in sorted(placed.items())
        if work.result and shares.get(key, work.result.clusters).get(name)
    ]
    return MemberAnswer(found, edits, obstacles)


def _obstacles(
    fleet: Fleet, work: WorkView, root: Object | None, outcome: Outcome, rules: Rules
) -> Iterator[Reason]:
    binding, spec = work.binding, work.spec
    assert binding is not None
    placement, templates = binding.placement, [each.template for each in spec.pod_sets]
    if root is None or fleet.policies.policy_for(root) is None:
        yield _NO_POLICY
        return
    labels = [root.meta.labels, *(each.labels for each in templates)]
    if reason := rules.protection.covers(labels, max(each.priority for each in templates)):
        yield reason
    is_stateless = root.kind != "StatefulSet" and not any(
        each.claims or each.requirements.claim.volumes for each in templates
    )
    if not (spec.allows_partial and is_stateless and binding.requirements):
        yield _NOT_A_SERVICE
    if placement.division == "duplicated" or binding.revision != "replicas":
        yield _NOT_DIVIDED
    if placement.spread or any(each.overflow for each in placement.affinities):
        yield _SPREAD
    if work.key in outcome.undecided or not work.is_running:
        yield _NOT_RUNNING


def _shares(found: Balance, placed: Mapping[str, WorkView]) -> dict[str, dict[str, int]]:
    """The replicas that each member is to have, of the work that changes."""
    changes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for move in found.moves:
        changes[move.work].update({move.source: -move.replicas, move.target: move.replicas})
    return {
        key: dict(sorted((Counter(result.clusters) + change).items()))
        for key, change in sorted(changes.items())
        if (result := placed[key].result)
    }


def _failures(
    fleet: Fleet,
    engine: Engine,
    edits: list[PolicyEdit],
    shares: Mapping[str, Mapping[str, int]],
    found: Balance,
) -> Iterator[tuple[str, str]]:
    """The work and target of each move that a new plan does not bear out."""
    if not edits:
        return
    edited, after = assemble(with_edits(fleet, edits)), Engine(engine.options)
    plan_all(after, edited.events, edited.latest, ())
    stopped = [
        w for w in after.works() if not w.is_running and (e := engine.work(w.key)) and e.is_running
    ]
    full = {u.cluster.name for work in stopped for u in work.member_units if not u.is_running}
    for move in found.moves:
        work = after.work(move.work)
        clusters = (
            {k: n for k, n in work.result.clusters.items() if n} if work and work.result else {}
        )
        if clusters != shares[move.work] or move.target in full or (stopped and not full):
            yield move.work, move.target
