"""Listing what `plan` needs from a cluster."""

from collections.abc import Iterable, Iterator
from http import HTTPStatus

from apportion._files import Document
from apportion._files.schema import Raw
from apportion._kube.client import KubeClient, Selection
from apportion._kube.errors import ApiError, Forbidden, NotFound
from apportion._kube.namespace_status import pending_workloads
from apportion._kube.resources import CONFIG_MAPS, EVENTS, ApiResource, Key, key_of
from apportion._kube.snapshot_file import SnapshotContents
from apportion._manifests import kinds, objects
from apportion._manifests.fleet_objects import KNOWN_KINDS
from apportion._manifests.jobs.registry import INTEGRATIONS
from apportion._manifests.kueue.installation import (
    CONFIG_MAP_NAME,
    holds_configuration,
    mounted_config_maps,
)
from apportion._manifests.objects import KUEUE, GroupKind, group_of
from apportion._manifests.redaction.allow_list import redacted
from apportion._manifests.redaction.events import redacted_event
from apportion._manifests.snapshot_record import ALL_NAMESPACES, SnapshotRequest

_BESIDE_PODS = {kinds.DAEMON_SET, kinds.DISRUPTION_BUDGET, kinds.SERVICE}
_ALWAYS = KNOWN_KINDS | _BESIDE_PODS
_HAVE_NO_PODS = (_ALWAYS | {kinds.CONFIG_MAP}) - {*INTEGRATIONS, kinds.WORKLOAD, kinds.DAEMON_SET}
_USUAL_CONFIG = Key("kueue-system", CONFIG_MAP_NAME)
_SECRET = ("", "Secret")
_NOT_LISTABLE = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)


async def take_snapshot(client: KubeClient, namespace: str = "") -> SnapshotContents:
    """The redacted objects of the kinds that `plan` reads, and of those that they refer to.

    For one namespace, also what the cluster has recorded there of why work waits.
    """
    snapshot = SnapshotContents()
    wanted, seen = dict.fromkeys(_ALWAYS, ""), {_SECRET}
    while wanted:
        seen |= wanted.keys()
        start = len(snapshot.objects)
        served = await client.discover({group for group, _ in wanted}, wanted)
        # Work is listed before its Pods, so a Pod made meanwhile is seen and its requests counted.
        for kind in sorted(wanted.keys() & served, key=lambda kind: (kind == kinds.POD, kind)):
            await _add_kind(client, served[kind], namespace, snapshot)
        referred = sorted(set(_references(snapshot.objects[start:])))
        wanted = {kind: version for kind, version in referred if kind not in seen}
    await _add_kueue_config(client, snapshot)
    if namespace:
        await _add_kind(client, EVENTS, namespace, snapshot)
        queues = [key_of(obj) for obj in snapshot.objects if _kind_of(obj) == kinds.LOCAL_QUEUE]
        snapshot.objects += filter(None, [await pending_workloads(client, key) for key in queues])
    return snapshot


def has_anything_to_plan(snapshot: SnapshotContents) -> bool:
    """Whether it holds more than what only changes how other objects are read."""
    passive = {*kinds.ENVIRONMENT, kinds.CONFIG_MAP, *_BESIDE_PODS}
    return any(_kind_of(obj) not in passive for obj in snapshot.objects)


async def _add_kind(
    client: KubeClient, resource: ApiResource, namespace: str, snapshot: SnapshotContents
) -> None:
    namespaces = (namespace or ALL_NAMESPACES,) if resource.namespaced else ()
    request = SnapshotRequest(resource.api_version, resource.kind, namespaces)
    try:
        listing = await client.list_all(resource, Selection(namespace))
    except Forbidden:
        snapshot.forbidden[request] = str(resource)
    except ApiError as error:
        # A policy may name any kind, and a CRD may be deleted meanwhile.
        if error.code not in _NOT_LISTABLE:
            raise
    else:
        snapshot.listed.append(request)
        redact = redacted_event if resource == EVENTS else redacted
        snapshot.objects += map(redact, sorted(listing.objects, key=key_of))
        if listing.objects and not resource.namespaced and _read(listing.objects[0]).namespace:
            snapshot.objects.append(_definition(resource))


def _definition(resource: ApiResource) -> Raw:
    """As much of a custom kind's CRD as shows that it has no namespace."""
    group = group_of(resource.api_version)
    return {
        "apiVersion": f"{kinds.CUSTOM_RESOURCE_DEFINITION[0]}/v1",
        "kind": kinds.CUSTOM_RESOURCE_DEFINITION[1],
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {"group": group, "names": {"kind": resource.kind}, "scope": "Cluster"},
    }


async def _add_kueue_config(client: KubeClient, snapshot: SnapshotContents) -> None:
    """Add the first ConfigMap that `plan` would obey."""
    asked = (*snapshot.listed, *snapshot.forbidden)
    has_kueue = any(group_of(each.api_version) == KUEUE for each in asked)
    deployments = (_read(obj) for obj in snapshot.objects if _kind_of(obj) == kinds.DEPLOYMENT)
    for key in dict.fromkeys((*map(Key._make, mounted_config_maps(deployments)), _USUAL_CONFIG)):
        request = SnapshotRequest("v1", CONFIG_MAPS.kind, (key.namespace,), key.name)
        try:
            found = await client.get(CONFIG_MAPS, key)
        except Forbidden:
            if has_kueue:
                snapshot.forbidden[request] = f"the ConfigMap {key}"
            continue
        except NotFound:
            snapshot.listed.append(request)
            continue
        if holds_configuration(_read(found)):
            # If a policy selects ConfigMaps, it is there already, without its data.
            same = (kinds.CONFIG_MAP, key)
            others = (obj for obj in snapshot.objects if (_kind_of(obj), key_of(obj)) != same)
            snapshot.objects = [*others, redacted(found, configures_kueue=True)]
            snapshot.listed.append(request)
            return


def _references(listed: Iterable[Raw]) -> Iterator[tuple[GroupKind, str]]:
    """The kinds that own, or are selected or placed by, these objects.

    A selector matches one version alone, so that comes too. Any version of an owner will do.
    """
    for obj in listed:
        kind = _kind_of(obj)
        if kind in kinds.POLICIES or kind in kinds.BINDINGS:
            spec = obj.get("spec") or {}
            for each in spec.get("resourceSelectors") or [spec.get("resource")]:
                match each:
                    case {"apiVersion": str(version), "kind": str()}:
                        yield _kind_of(each), version.rpartition("/")[2]
        elif kind not in _HAVE_NO_PODS:
            owners = obj["metadata"].get("ownerReferences") or ()
            yield from ((_kind_of(owner), "") for owner in owners)


def _kind_of(reference: Raw) -> GroupKind:
    return group_of(reference["apiVersion"]), reference["kind"]


def _read(obj: Raw) -> objects.Object:
    return objects.Object.of(Document(obj))
