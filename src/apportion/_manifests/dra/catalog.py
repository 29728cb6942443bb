"""A cluster's DeviceClasses, claims and claim templates, and the devices that requests select."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.dra import schemas
from apportion._manifests.dra.schemas import DeviceClaim, ExactRequest
from apportion._manifests.dra.slices import Slices
from apportion._manifests.objects import GroupKind, Object, Ref
from apportion._manifests.values import DeviceSelector

IMPLICIT = "deviceclass.resource.kubernetes.io/"  # before its name, every class is a resource
_COMPUTE_DOMAIN = ("resource.nvidia.com", "ComputeDomain")
ALL_KINDS = "deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates -A"


class MatchingDevices(NamedTuple):
    matches: frozenset[str]  # digests
    problem: str = ""  # why some selector has no value for some device, which then does not match


class Catalog:
    def __init__(self, objects: ClusterObjects) -> None:
        self.objects = objects
        self.propagated: dict[Ref, Object] = {}  # in a member, the templates that the hub sends
        self.select = cache(self._select)

    @cached_property
    def slices(self) -> Slices:
        return Slices(self.objects)

    @cached_property
    def classes(self) -> dict[str, schemas.DeviceClassSpec]:
        found = self.objects.of(kinds.DEVICE_CLASS)
        return {obj.name: obj.decode(schemas.DeviceClassSpec, "spec") for obj in found}

    @cached_property
    def extended(self) -> dict[str, str]:
        """By extended resource, the class that stands for it: the newest, then the first."""

        def created(obj: Object) -> str:
            return obj.meta.creation_timestamp or "later than any"

        by_age = sorted(self.objects.of(kinds.DEVICE_CLASS), key=created, reverse=True)
        named = ((self.classes[obj.name].extended_resource_name, obj.name) for obj in by_age[::-1])
        return {resource: name for resource, name in named if resource}

    def has(self, kind: GroupKind) -> bool:
        """If so, an object of that kind which the input lacks does not exist."""
        return kind in self.objects.kinds

    def template(self, namespace: str, name: str) -> Object | None:
        ref = (*kinds.CLAIM_TEMPLATE, namespace, name)
        return self.objects.get(ref) or self.propagated.get(ref)

    def awaited(self, namespace: str, name: str) -> str:
        """Why a template that the input lacks may yet exist, or else ""."""
        for obj in self.objects.of(_COMPUTE_DOMAIN):
            if (obj.namespace, obj.at("spec.channel.resourceClaimTemplate.name")) == (
                namespace,
                name,
            ):
                return f"is yet to be made for the ComputeDomain {obj.name}"
        return ""

    def claim(self, namespace: str, name: str) -> Object | None:
        return self.objects.get((*kinds.RESOURCE_CLAIM, namespace, name))

    def _select(self, selectors: tuple[DeviceSelector, ...]) -> MatchingDevices:
        """The devices that all of the selectors accept. Each sees only what the earlier left."""
        devices = self.slices.by_digest
        if not (selectors and devices):
            return MatchingDevices(frozenset(devices))
        from apportion._manifests.dra.selectors import SelectorError, compiled  # slow to import

        (among, problem), matches = self.select(selectors[:-1]), []
        expression, name = selectors[-1].cel.expression, ""
        for digest, each in devices.items():
            try:
                if digest in among:
                    name, selector = "", compiled(expression)
                    name = f" for {each.device.name}"
                    matches += [digest] * selector.accepts(each.traits)
            except SelectorError as error:
                shown = " ".join(expression.split())
                shown = shown if len(shown) <= 120 else f"{shown[:117]}..."
                problem = problem or f"the selector `{shown}` cannot be evaluated{name}: {error}"
                if not name:
                    break
        return MatchingDevices(frozenset(matches), problem)


def devices_field(obj: Object) -> str:
    """Where a claim or a template says what it asks for."""
    return "spec.spec.devices" if obj.group_kind == kinds.CLAIM_TEMPLATE else "spec.devices"


def asked_by(obj: Object) -> DeviceClaim:
    return obj.decode(DeviceClaim, devices_field(obj))


def meaning_of(obj: Object) -> object:
    """Of a class or a template, and equal whatever its version and the defaults that it states."""
    if obj.group_kind == kinds.DEVICE_CLASS:
        return obj.decode(schemas.DeviceClassSpec, "spec")
    claim = asked_by(obj)
    requests = [
        (
            name,
            r.device_class_name,
            r.selectors,
            r.wanted,
            r.admin_access,
            r.tolerations,
            r.capacity,
        )
        for each in alternatives(obj, claim)
        for name, r in each
    ]
    return requests, claim.constraints


def alternatives(obj: Object, claim: DeviceClaim) -> Iterator[Sequence[tuple[str, ExactRequest]]]:
    """For each request, the name and the fields of itself or of each of its subrequests."""
    for index, request in enumerate(claim.requests):
        found = [(f"{request.name}/{each.name}", each) for each in request.first_available]
        found = found or [(request.name, request.exactly or request)]
        if not all(each.device_class_name for _, each in found):
            field = f"{devices_field(obj)}.requests[{index}]"
            raise obj.error(field, "expected a deviceClassName, in exactly or in firstAvailable")
        yield found
