"""Which propagation policy applies to a piece of work, and why each likely other does not."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from msgspec import Struct

from apportion._manifests import Fleet, kinds
from apportion._manifests.karmada.policies import Policy, ResourceSelector, claiming_policy
from apportion._manifests.objects import Object
from apportion._manifests.values import read_selector
from apportion._model.events import HUB

_SELECTS_BY = ("by name", "by its labels", "by its kind alone")
_SIMILAR = 0.75


class PolicyFacts(Struct, frozen=True, rename="camel"):
    kind: str
    name: str  # with its namespace, if it has one
    priority: int | None  # None if the input lacks the policy
    selects: bool
    applies: bool
    why: str


def policy_facts(fleet: Fleet, key: str) -> list[PolicyFacts]:
    """The one that applies, those that it wins over, and those that nearly select the work."""
    objects = next((e.objects for e in fleet.join.all_work() if e.work.key == key), None)
    if objects is None or objects.cluster != HUB:
        return []
    policies, obj = fleet.policies, objects.root
    claims = (claiming_policy(each) for each in (objects.binding, obj) if each)
    claimed_by = next(filter(None, claims), None)
    if claimed_by and objects.binding and not (obj and policies.named(claimed_by)):
        known = policies.named(claimed_by)
        why = "its binding names it" + ("" if known else ", though the input lacks it")
        priority = known.spec.priority if known else None
        return [PolicyFacts(_kind(claimed_by), _name(claimed_by), priority, True, True, why)]
    if obj is None:
        return []
    selecting, winner = policies.selecting(obj), policies.policy_for(obj, claimed_by)
    found = []
    if winner:
        has_claimed = winner.id == claimed_by
        why = f"it selects it {_SELECTS_BY[_precision(winner, obj)]}"
        why += ", and has claimed it" if has_claimed else ""
        found.append(_facts(winner, why, selects=True, applies=True))
        for at, each in enumerate(selecting):
            if each is not winner:
                is_better = at < selecting.index(winner)
                why = _kept_by(winner, each) if is_better else _outranked(each, winner, obj)
                found.append(_facts(each, why, selects=True))
    others = set(policies) - set(selecting)
    near = filter(None, (_near_miss(fleet, each, obj, winner is None) for each in others))
    return found + [facts for _, facts in sorted(near, key=lambda e: (e[0], e[1].name))]


def _kept_by(winner: Policy, other: Policy) -> str:
    needs = "" if other.spec.preemption == "Always" else "preemption: Always and "
    return (
        f"{winner.id[1]} claimed the work first; to take it over, this one needs {needs}"
        "Karmada's feature gate PropagationPolicyPreemption"
    )


def _outranked(loser: Policy, winner: Policy, obj: Object) -> str:
    name = winner.id[1]
    if winner.id[0] and not loser.id[0]:
        return "a PropagationPolicy goes before a ClusterPropagationPolicy, whatever the priorities"
    if loser.spec.priority != winner.spec.priority:
        return f"its priority {loser.spec.priority} is below {name}'s {winner.spec.priority}"
    own, theirs = _precision(loser, obj), _precision(winner, obj)
    if own != theirs:
        return f"it selects it {_SELECTS_BY[own]}, and {name} more exactly, at the same priority"
    return f"it ties with {name}, whose name sorts first"


def _precision(policy: Policy, obj: Object) -> int:
    """An index into `_SELECTS_BY`, for the most exact of its selectors that match."""
    matching = (s for s in policy.spec.resource_selectors if not any(_misses(policy, s, obj)))
    return min((0 if s.name else 1 if s.label_selector else 2 for s in matching), default=2)


def _near_miss(
    fleet: Fleet, policy: Policy, obj: Object, is_unselected: bool
) -> tuple[int, PolicyFacts] | None:
    """Set if one thing keeps a selector from matching. The lowest number is the likeliest."""
    found = []
    for selector in policy.spec.resource_selectors:
        misses = dict(_misses(policy, selector, obj))
        is_named = selector.name == obj.name
        if not misses:
            found.append((0, _without_effect(fleet, policy, obj)))
        elif len(misses) == 1:
            ((field, why),) = misses.items()
            if field == "name":
                is_near = SequenceMatcher(None, selector.name, obj.name).ratio() > _SIMILAR
                is_near &= is_unselected
            elif field == "kind":
                is_near = is_named or selector.kind.lower() == obj.kind.lower()
            else:
                is_near = is_named or is_unselected or field != "namespace"
            if is_near:
                found.append((1 if is_named else 3 if field == "namespace" else 2, why))
    return (min(found)[0], _facts(policy, min(found)[1])) if found else None


def _misses(policy: Policy, selector: ResourceSelector, obj: Object) -> Iterator[tuple[str, str]]:
    """Each field in which the selector does not match, and how."""
    if selector.kind != obj.kind:
        yield "kind", f"it selects the kind {selector.kind}, not {obj.kind}"
    elif selector.api_version != obj.api_version:
        yield "apiVersion", f"it selects {selector.api_version}, not {obj.api_version}"
    if policy.id[0] not in ("", obj.namespace):
        yield (
            "namespace",
            f"it is in the namespace {policy.id[0]}, and selects nothing outside that",
        )
    elif selector.namespace not in ("", obj.namespace):
        yield "namespace", f"it selects in the namespace {selector.namespace}, not {obj.namespace}"
    if selector.name:
        if selector.name != obj.name:
            yield "name", f"it selects the name {selector.name}, not {obj.name}"
    elif selector.label_selector:
        labels = read_selector(selector.label_selector)
        if not labels.matches(obj.meta.labels):
            yield "labels", f"it selects the labels {labels}, which this {obj.kind} lacks"


def _without_effect(fleet: Fleet, policy: Policy, obj: Object) -> str:
    ref = (kinds.POLICIES[0][0], _kind(policy.id), *policy.id)
    if (source := fleet.fleet_objects.get(HUB, ref)) and source.meta.deletion_timestamp:
        return "it is being deleted"
    return f"Karmada propagates nothing from the namespace {obj.namespace}"


def _facts(
    policy: Policy, why: str, *, selects: bool = False, applies: bool = False
) -> PolicyFacts:
    kind, name = _kind(policy.id), _name(policy.id)
    return PolicyFacts(kind, name, policy.spec.priority, selects, applies, why)


def _kind(policy: tuple[str, str]) -> str:
    return "PropagationPolicy" if policy[0] else "ClusterPropagationPolicy"


def _name(policy: tuple[str, str]) -> str:
    return "/".join(filter(None, policy))
