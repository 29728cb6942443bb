"""A binding's `spec.replicaRequirements`: what one replica asks for."""

from typing import Any

from apportion._files.schema import Quantity, Raw, Schema, unknown_fields
from apportion._manifests.memo import by_content
from apportion._manifests.objects import Object
from apportion._manifests.values import (
    NodeSelector,
    TolerationSpec,
    read_amounts,
    read_node_terms,
    read_tolerations,
)
from apportion._model.frozen import Labels
from apportion._model.pods import PodRequirements
from apportion._model.quantities import Amounts, format_amounts
from apportion._model.selectors import NodeClaim, NodeTerm, Selector

_FIELD = "spec.replicaRequirements"


class _Claim(Schema, frozen=True):
    hard_node_affinity: NodeSelector | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[TolerationSpec, ...] = ()


class RequirementsSpec(Schema, frozen=True):
    node_claim: _Claim = _Claim()
    resource_request: dict[str, Quantity] | None = None
    namespace: Any = None
    priority_class_name: Any = None


@by_content
def read_requirements(obj: Object, raw: object) -> PodRequirements | None:
    if raw is None:
        return None
    spec = obj.convert(raw, RequirementsSpec, _FIELD)
    requests = read_amounts(obj, f"{_FIELD}.resourceRequest", spec.resource_request)
    claim = spec.node_claim
    return PodRequirements(
        Amounts({name: amount for name, amount in requests.items() if amount}),
        NodeClaim(
            Labels(claim.node_selector or {}),
            read_node_terms(claim.hard_node_affinity),
            read_tolerations(claim.tolerations),
        ),
    )


@by_content
def misspelt_requirements(_: Object, raw: object) -> tuple[tuple[str, str], ...]:
    return tuple(
        (each.field, each.problem) for each in unknown_fields(raw, RequirementsSpec, _FIELD)
    )


def as_bound(requirements: PodRequirements) -> PodRequirements:
    """The part of a pod's requirements that a binding can hold."""
    claim = requirements.claim
    return PodRequirements(
        requirements.requests, NodeClaim(claim.selector, claim.affinity, claim.tolerations)
    )


def write_shape(requirements: PodRequirements) -> Raw:
    claim, terms = requirements.claim, [_term(term) for term in requirements.claim.affinity]
    written = _set_fields(
        hardNodeAffinity=_set_fields(nodeSelectorTerms=terms),
        nodeSelector=dict(sorted(claim.selector.items())),
        tolerations=[
            _set_fields(key=each.key, operator=each.operator, value=each.value, effect=each.effect)
            for each in claim.tolerations
        ],
    )
    return _set_fields(nodeClaim=written, resourceRequest=format_amounts(requirements.requests))


def _term(term: NodeTerm) -> Raw:
    return _set_fields(
        matchExpressions=_expressions(term.labels), matchFields=_expressions(term.fields)
    )


def _expressions(selector: Selector) -> list[Raw]:
    return [
        _set_fields(key=each.key, operator=each.operator, values=list(each.values))
        for each in selector.requirements
    ]


def _set_fields(**fields: object) -> Raw:
    return {name: value for name, value in fields.items() if value}
