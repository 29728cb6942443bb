"""The ResourceClaims of pods, as kube-scheduler sees them."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from apportion._files.schema import Raw, unknown_fields
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.dra import catalog, schemas
from apportion._manifests.dra.catalog import ALL_KINDS, IMPLICIT, Catalog
from apportion._manifests.dra.schemas import ClaimStatus, DeviceClaim, ExactRequest
from apportion._manifests.dra.slices import thousandths
from apportion._manifests.objects import GroupKind, Object
from apportion._manifests.pods.spec import ClaimStatuses, FieldWarning, PodClaim, PodSpec
from apportion._manifests.values import read_node_terms, read_tolerations
from apportion._model.devices import (
    MOST_DEVICES,
    Allocation,
    DeviceConstraint,
    DeviceRequest,
    DeviceUse,
    ResourceClaim,
    ResourceClaimSpec,
)
from apportion._model.errors import InputWarning
from apportion._model.frozen import FrozenMap
from apportion._model.refusals import ResourceClaimUnusable
from apportion._model.selectors import untolerated

_IGNORED = "so its devices are ignored when nodes are chosen"
_IN_QUOTAS = (".deviceclass.resource.k8s.io/devices", "count/resourceclaims.resource.k8s.io")


class PodClaims(Struct):
    """What the claims and extended resources of one pod come to."""

    claims: list[ResourceClaim] = []
    refusal: ResourceClaimUnusable | None = None
    doubts: list[FieldWarning] = []


class _Found(NamedTuple):
    """What one claim or template comes to."""

    spec: ResourceClaimSpec = ResourceClaimSpec()
    unusable: str = ""  # why no pod can have it
    doubt: str = ""  # why the input cannot tell
    lacking: str = ""  # what `kubectl get` must list to settle that


class Claims:
    def __init__(self, objects: ClusterObjects) -> None:
        self.catalog, self._objects = Catalog(objects), objects
        self._spec_of, self._for_resources = cache(self._read_spec), cache(self._read_resources)
        self._specs: dict[
            ResourceClaimSpec, ResourceClaimSpec
        ] = {}  # so that equal ones compare at once
        self._traits_of = cache(self._read_traits)

    def read(self, namespace: str, spec: PodSpec, requests: Mapping[str, int]) -> PodClaims:
        """Of a pod that needs a node. Without Nodes, it matters only that it has claims."""
        if not self.catalog.has(kinds.NODE):
            return PodClaims([ResourceClaim()] * len(spec.resource_claims))
        result = PodClaims()
        for index, entry in enumerate(spec.resource_claims):
            claim, found = self._of_entry(namespace, entry)
            if not (claim.key and claim in result.claims):
                result.claims.append(claim)
            kind = kinds.RESOURCE_CLAIM if entry.resource_claim_name else kinds.CLAIM_TEMPLATE
            name = entry.resource_claim_name or entry.resource_claim_template_name
            self._note(result, f"spec.resourceClaims[{index}]", kind[1], name, found)
        if implied := self._extended(requests):
            result.claims += [ResourceClaim(implied.spec)] if implied.spec.requests else []
            self._note(result, "spec.containers", "its claim", "for extended resources", implied)
        if result.claims and not result.doubts and (doubt := self._doubt_in(namespace)):
            result.doubts.append(doubt)
        if result.refusal:
            result.doubts = []
        return result

    def with_own_claims(self, pod: Object, spec: PodSpec, *, is_bound: bool = False) -> PodSpec:
        """A Pod's spec, naming each claim that was made for it and differs from a new one."""
        made, entries = _made_for(pod), []
        for entry in spec.resource_claims:
            claim = self.catalog.claim(pod.namespace, made.get(entry.name, ""))
            template = self.catalog.template(pod.namespace, entry.resource_claim_template_name)
            if claim and (is_bound or not template or claim.at("status.allocation")):
                entry = replace(entry, resource_claim_name=claim.name)
            entries.append(entry)
        return replace(spec, resource_claims=tuple(entries))

    def in_use(
        self, pod: Object, spec: PodSpec, requests: Mapping[str, int]
    ) -> tuple[ResourceClaim, ...]:
        """Those of a Pod that has its node, with the devices that the input shows them to have."""
        if not self.catalog.has(kinds.NODE):
            return ()
        claims: list[ResourceClaim] = []
        entries = self.with_own_claims(pod, spec, is_bound=True) if spec.resource_claims else spec
        for entry in entries.resource_claims:
            claim = self._of_entry(pod.namespace, entry)[0]
            claims.append(replace(claim, allocation=self._allocations.get(claim.key)))
        named = {each.key for each in claims}
        others = [key for key in self._reserved_for.get(pod.path, ()) if key not in named]
        if (found := self._extended(requests)) and found.spec.requests:
            key = others.pop(0) if others else ""
            claims.append(ResourceClaim(found.spec, key, self._allocations.get(key)))
        claims += (ResourceClaim(key=key, allocation=self._allocations[key]) for key in others)
        return tuple(claims)

    def kept(self, given: ClusterObjects) -> tuple[Allocation, ...]:
        """The allocations that do not end with bound Pods. `given` is the input before what-ifs."""

        def keeps(claim: Object, name: str) -> bool:
            ref = (*kinds.POD, claim.namespace, name)
            if (pod := given.get(ref)) is None:
                return True
            node = pod.get(str, "spec.nodeName", "")
            is_counted = given.get((*kinds.NODE, "", node)) is not None
            return not (is_counted or _has_ended(pod) or self._objects.get(ref) is None)

        return tuple(
            self._allocations[obj.path]
            for obj, status in self._statuses
            if not status.reserved_for
            or any(each.resource != "pods" or keeps(obj, each.name) for each in status.reserved_for)
        )

    def warnings(self) -> Iterator[InputWarning]:
        yield from self.catalog.slices.unusable
        for obj in self._objects.of(kinds.CLAIM_TEMPLATE, kinds.RESOURCE_CLAIM):
            field = catalog.devices_field(obj)
            for each in unknown_fields(obj.at(field), DeviceClaim, field):
                yield obj.warning(each.field, each.problem)
        for obj, status in self._statuses:
            if device := self._evicting(obj):
                message = (
                    f"its device {device} is tainted NoExecute, and the eviction is not modelled"
                )
                refs = ((*kinds.POD, obj.namespace, each.name) for each in status.reserved_for)
                pods = filter(None, map(self._objects.get, refs))
                yield from (pod.undecided("spec.resourceClaims", message) for pod in pods)

    def _evicting(self, claim: Object) -> str:
        """A device of an allocated claim with a `NoExecute` taint that will evict its Pods."""
        for use in self._allocations[claim.path].uses:
            if taints := [each for each in use.device.taints if each.effect == "NoExecute"]:
                requests = catalog.alternatives(claim, catalog.asked_by(claim))
                given = (each for request in requests for _, r in request for each in r.tolerations)
                lasting = read_tolerations(t for t in given if t.toleration_seconds is None)
                if untolerated(taints, lasting):
                    return use.device.name
        return ""

    def _note(self, result: PodClaims, field: str, kind: str, name: str, found: _Found) -> None:
        if found.unusable:
            result.refusal = result.refusal or ResourceClaimUnusable(kind, name, found.unusable)
        elif found.doubt:
            message = f"{kind} {name}{found.doubt}"
            result.doubts.append(FieldWarning(field, message, found.lacking, True))

    def _of_entry(self, namespace: str, entry: PodClaim) -> tuple[ResourceClaim, _Found]:
        key = ""
        if name := entry.resource_claim_name:
            kind, obj = kinds.RESOURCE_CLAIM, self.catalog.claim(namespace, name)
            key = f"{namespace}/{name}"
        else:
            kind = kinds.CLAIM_TEMPLATE
            obj = self.catalog.template(namespace, entry.resource_claim_template_name)
        if not (name or entry.resource_claim_template_name):
            return ResourceClaim(), _Found(doubt=f"is not named, {_IGNORED}")
        if obj is None and (
            why := self.catalog.awaited(namespace, entry.resource_claim_template_name)
        ):
            return ResourceClaim(), _Found(doubt=f" {why}, {_IGNORED}")
        if obj is None:
            return ResourceClaim(), self._absent(kind, "does not exist", " is not in the input")
        found = self._spec_of(obj)
        if key in self._allocations:  # its class and its selectors no longer matter
            found = _Found(found.spec)
        if key and obj.meta.deletion_timestamp:
            found = found._replace(unusable="is being deleted")
        is_own = entry.resource_claim_template_name
        return ResourceClaim(found.spec, key, gpus=self._gpus(found.spec) if is_own else 0), found

    def _absent(self, kind: GroupKind, unusable: str, doubt: str) -> _Found:
        if self.catalog.has(kind):
            return _Found(unusable=unusable)
        return _Found(doubt=f"{doubt}, {_IGNORED}", lacking=ALL_KINDS)

    def _read_spec(self, obj: Object) -> _Found:
        asked = catalog.asked_by(obj)
        given = list(catalog.alternatives(obj, asked))
        if sum(min(r.wanted or 1 for _, r in each) for each in given) > MOST_DEVICES:
            return _Found(unusable=f"asks for more than the {MOST_DEVICES} devices of one claim")
        for name in (each.device_class_name for request in given for _, each in request):
            if name not in self.catalog.classes:
                names = f"names the DeviceClass {name}, which"
                unusable, doubt = f"{names} does not exist", f" {names} is not in the input"
                return self._absent(kinds.DEVICE_CLASS, unusable, doubt)
        field = catalog.devices_field(obj)
        read = [[self._request(obj, field, *each) for each in request] for request in given]
        requests = tuple([tuple([each for each, _ in request]) for request in read])
        problem = next((text for request in read for _, text in request if text), "")
        return self._checked(requests, _constraints(asked, requests), problem)

    def _request(
        self, obj: Object, field: str, name: str, given: ExactRequest
    ) -> tuple[DeviceRequest, str]:
        selectors = self.catalog.classes[given.device_class_name].selectors + given.selectors
        matches, problem = self.catalog.select(selectors)
        capacity = FrozenMap(
            (capacity, thousandths(obj, f"{field}.requests", amount))
            for capacity, amount in sorted(given.capacity.requests.items())
        )
        fields = given.wanted, given.admin_access, read_tolerations(given.tolerations), capacity
        return DeviceRequest(name, given.device_class_name, matches, *fields), problem

    def _extended(self, requests: Mapping[str, int]) -> _Found | None:
        """The one claim that kube-scheduler makes for a pod's extended resources."""
        classes, extended = self.catalog.classes, self.catalog.extended
        asked = [
            (resource, name, count)
            for resource, count in sorted(requests.items())
            if count and "/" in resource
            if (name := extended.get(resource, resource.removeprefix(IMPLICIT))) in classes
        ]
        return self._for_resources(tuple(asked)) if asked else None

    def _read_resources(self, asked: tuple[tuple[str, str, int], ...]) -> _Found:
        requests, problems = [], []
        for at, (resource, name, count) in enumerate(asked):
            matches, problem = self.catalog.select(self.catalog.classes[name].selectors)
            problems += [problem] if problem else []
            if matches:
                requests.append((DeviceRequest(str(at), name, matches, count, resource=resource),))
        return self._checked(tuple(requests), (), problems[0] if problems else "")

    def _checked(
        self,
        requests: tuple[tuple[DeviceRequest, ...], ...],
        constraints: tuple[DeviceConstraint, ...],
        problem: str,
    ) -> _Found:
        """The claim, with the first thing about it that is not known or not modelled."""
        if not self.catalog.has(kinds.RESOURCE_SLICE):
            doubt = f": the input has no ResourceSlice, {_IGNORED}"
            return _Found(doubt=doubt, lacking=ALL_KINDS)
        flat = [each for request in requests for each in request]
        traits = [self._traits_of(each.matches) for each in flat]
        spec = ResourceClaimSpec(requests, constraints, any(each.spans_nodes for each in traits))
        if any(each.takes_from_node for each in traits):
            problem = problem or "its devices take CPU or memory of a node, which is not modelled"
        if self.catalog.slices.unusable and not all(each.count for each in flat):
            problem = problem or "it asks for all devices, while a pool is incomplete or invalid"
        if any(rule.is_distinct and _is_loosely_checked(rule, flat) for rule in constraints):
            problem = problem or (
                "kube-scheduler checks distinctAttribute only in part for such a count,"
                " and the plan checks it in full"
            )
        return _Found(self._specs.setdefault(spec, spec), doubt=problem and f": {problem}")

    def _read_traits(self, matches: frozenset[str]) -> "_Matched":
        found = [each for each in self.catalog.slices.devices if each.device.digest in matches]
        return _Matched(
            not all(each.device.is_local for each in found),
            any(each.fields.node_allocatable_resource_mappings for each in found),
            bool(found) and all(each.device.gpu and not each.device.is_shared for each in found),
        )

    def _gpus(self, spec: ResourceClaimSpec) -> int:
        """The fewest that it can get."""
        return sum(
            min(r.count * (self._traits_of(r.matches).are_gpus and not r.is_admin) for r in each)
            for each in spec.requests
        )

    def _doubt_in(self, namespace: str) -> FieldWarning | None:
        """What leaves every claim of a namespace undecided."""
        field = "spec.resourceClaims"
        if pod := self._pod_of_unknown_claim:
            message = f"the input lacks a claim of Pod {pod}, so which devices are free is unknown"
            return FieldWarning(field, message, ALL_KINDS, True)
        if self.catalog.slices.taints_by_selector:
            message = "a DeviceTaintRule selects by class or CEL, which is not modelled"
            return FieldWarning(field, message, "", True)
        if quota := self._quotas_on_devices.get(namespace):
            message = f"ResourceQuota {quota} limits claims or devices, which is not modelled"
            return FieldWarning(field, message, "", True)
        return None

    @cached_property
    def _quotas_on_devices(self) -> dict[str, str]:
        return {
            obj.namespace: obj.name
            for obj in self._objects.of(kinds.RESOURCE_QUOTA)
            if any(name.endswith(_IN_QUOTAS) for name in obj.decode(Raw, "spec.hard"))
        }

    @cached_property
    def _pod_of_unknown_claim(self) -> str:
        """A bound Pod that has devices which the input does not show."""
        for pod in self._objects.of(kinds.POD):
            entries = pod.get(tuple[PodClaim, ...], "spec.resourceClaims", tuple[PodClaim, ...]())
            if entries and pod.at("spec.nodeName") and not _has_ended(pod):
                made, space = _made_for(pod), pod.namespace
                for entry in entries:
                    name = entry.resource_claim_name or made.get(entry.name)
                    template = self.catalog.template(space, entry.resource_claim_template_name)
                    if not (self.catalog.claim(space, name) if name else template):
                        return pod.path
        return ""

    @cached_property
    def _statuses(self) -> list[tuple[Object, ClaimStatus]]:
        """Of the claims that are allocated."""
        claims = self._objects.of(kinds.RESOURCE_CLAIM)
        read = ((obj, obj.decode(ClaimStatus, "status")) for obj in claims)
        return [(obj, status) for obj, status in read if status.allocation]

    @cached_property
    def _reserved_for(self) -> dict[str, list[str]]:
        """By `namespace/name` of a Pod, the keys of the claims that are reserved for it."""
        found: dict[str, list[str]] = {}
        for obj, status in self._statuses:
            for each in status.reserved_for:
                if each.resource == "pods":
                    found.setdefault(f"{obj.namespace}/{each.name}", []).append(obj.path)
        return found

    @cached_property
    def _allocations(self) -> dict[str, Allocation]:
        found = {}
        for obj, status in self._statuses:
            assert status.allocation is not None
            uses = (self._use(obj, each) for each in status.allocation.devices.results)
            selector = status.allocation.node_selector
            reach = (read_node_terms(selector),) if selector else ()
            found[obj.path] = Allocation(tuple(filter(None, uses)), reach, key=obj.path)
        return found

    def _use(self, claim: Object, result: schemas.AllocatedDevice) -> DeviceUse | None:
        """None for admin access, and for a device that is no longer published."""
        found = self.catalog.slices.by_name.get(f"{result.driver}/{result.pool}/{result.device}")
        if found is None or result.admin_access:
            return None
        device, given, field = found.device, result.consumed_capacity, "status.allocation"
        consumed = [
            (name, thousandths(claim, field, given[name]) if name in given else each.default)
            for name, each in device.capacity.items()
            if device.is_shared
        ]
        return DeviceUse(device, found.node if device.is_local else "", tuple(consumed))


class _Matched(NamedTuple):
    """What holds for the devices that a request matches."""

    spans_nodes: bool
    takes_from_node: bool
    are_gpus: bool


def _constraints(
    claim: DeviceClaim, requests: tuple[tuple[DeviceRequest, ...], ...]
) -> tuple[DeviceConstraint, ...]:
    """One that names a request binds all of its subrequests, and one that names none binds all."""
    names = [each.name for request in requests for each in request]
    return tuple(
        DeviceConstraint(
            rule.match_attribute or rule.distinct_attribute,
            not rule.match_attribute,
            frozenset(
                name
                for name in names
                if not rule.requests or {name, name.partition("/")[0]} & set(rule.requests)
            ),
        )
        for rule in claim.constraints
    )


def _is_loosely_checked(rule: DeviceConstraint, requests: list[DeviceRequest]) -> bool:
    """kube-scheduler remembers one device of each request, which is enough for one pair."""
    counts = [each.count for each in requests if each.name in rule.requests]
    return set(counts) - {1} != set() and not (counts == [2] and len(requests) == 1)


def _made_for(pod: Object) -> dict[str, str]:
    made = pod.decode(ClaimStatuses, "status").resource_claim_statuses
    return {each.name: each.resource_claim_name for each in made}


def _has_ended(pod: Object) -> bool:
    return pod.at("status.phase") in ("Succeeded", "Failed")
