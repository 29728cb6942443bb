"""A binding's `spec.replicaRequirements`: what one replica asks for."""

from msgspec.structs import asdict, replace

from apportion._files.schema import Quantity, Raw, Schema
from apportion._manifests import values
from apportion._manifests.memo import by_content
from apportion._manifests.objects import Object
from apportion._model.frozen import Labels
from apportion._model.pods import PodRequirements
from apportion._model.quantities import Amounts, format_amounts
from apportion._model.selectors import NodeClaim, Selector

_FIELD = "spec.replicaRequirements"


class _Claim(Schema, frozen=True):
    hard_node_affinity: values.NodeSelector | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[values.TolerationSpec, ...] = ()


class RequirementsSpec(Schema, frozen=True):
    node_claim: _Claim = _Claim()
    resource_request: dict[str, Quantity] | None = None


@by_content
def read_requirements(obj: Object, raw: object) -> PodRequirements | None:
    if raw is None:
        return None
    spec = obj.convert(raw, RequirementsSpec, _FIELD)
    requests = values.read_amounts(obj, f"{_FIELD}.resourceRequest", spec.resource_request)
    selector = Labels(spec.node_claim.node_selector or {})
    affinity = values.read_node_terms(spec.node_claim.hard_node_affinity)
    claim = NodeClaim(selector, affinity, values.read_tolerations(spec.node_claim.tolerations))
    return PodRequirements(Amounts({name: n for name, n in requests.items() if n}), claim)


def as_in_binding(requirements: PodRequirements) -> PodRequirements:
    """The part of a pod's requirements that a binding can hold."""
    return PodRequirements(requirements.requests, replace(requirements.claim, volumes=()))


def write_requirements(requirements: PodRequirements) -> Raw:
    claim = requirements.claim
    terms = [
        _non_empty(matchExpressions=_expressions(t.labels), matchFields=_expressions(t.fields))
        for t in claim.affinity
    ]
    written = _non_empty(
        hardNodeAffinity=_non_empty(nodeSelectorTerms=terms),
        nodeSelector=dict(sorted(claim.selector.items())),
        tolerations=[_non_empty(**asdict(each)) for each in claim.tolerations],
    )
    return _non_empty(nodeClaim=written, resourceRequest=format_amounts(requirements.requests))


def _expressions(selector: Selector) -> list[Raw]:
    return [
        _non_empty(key=each.key, operator=each.operator, values=list(each.values))
        for each in selector.requirements
    ]


def _non_empty(**fields: object) -> Raw:
    return {name: value for name, value in fields.items() if value}
