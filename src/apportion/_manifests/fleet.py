"""From the input's objects to the events that tell the engine about them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import Struct

from apportion._manifests import karmada, kinds
from apportion._manifests.doubts import doubts_about, unrendered
from apportion._manifests.environment import Environment
from apportion._manifests.inventory import KNOWN_KINDS, Inventory
from apportion._manifests.jobs.adapters import ADAPTERS
from apportion._manifests.join.cluster import Site, Sources
from apportion._manifests.join.owners import Family
from apportion._manifests.join.work import Works
from apportion._manifests.kueue.queues import read_queue_setting
from apportion._manifests.nodes import read_namespace, read_node
from apportion._manifests.objects import Object, Ref, group_of
from apportion._manifests.values import latest_time
from apportion._model.errors import InputWarning
from apportion._model.events import HUB, Put
from apportion._model.work import Work

_KARMADAS = (*kinds.POLICIES, *kinds.BINDINGS)
_NEVER_PROPAGATED = {kinds.NODE, kinds.NAMESPACE, kinds.WORKLOAD, kinds.CLUSTER, *_KARMADAS}


class Fleet(Struct):
    events: list[Put]  # queue settings, namespaces, clusters, nodes, pods, then work
    notices: list[InputWarning]
    skipped: dict[str, int]  # objects that no stage reads, by kind
    latest: float  # the input's latest timestamp
    aliases: dict[str, str]  # a Workload's or binding's own key, to the job's that it takes
    default_config: list[str]  # the clusters that have queues but no Kueue configuration
    inventory: Inventory
    policies: karmada.Policies
    sources: Sources


def assemble(inventory: Inventory) -> Fleet:
    """Read and join everything. The result does not depend on the order of the input."""
    notices: list[InputWarning] = []
    latest, sources = latest_time(_timestamps(inventory)), Sources()
    now = latest + 1 if latest else 0
    envs = {name: Environment(each, notices, now) for name, each in inventory.clusters.items()}
    events = [*_settings(envs, notices), *_clusters_and_nodes(inventory, notices)]
    catalog = inventory.clusters[HUB]
    policies = karmada.Policies(catalog.of(*kinds.POLICIES))
    for obj in catalog.of(*_KARMADAS):
        notices += karmada.notices_for(obj)
    bindings = [(_resource(obj), obj) for obj in catalog.of(*kinds.BINDINGS)]
    known = {ref for ref, _ in bindings}
    hub = Site(HUB, envs[HUB], catalog, known, sources, inventory.replaced)
    if policies:
        _add_selected(hub, policies)
    known = known | hub.families.keys() if len(envs) > 1 else known
    members = {
        name: Site(name, env, catalog, known, sources, inventory.replaced)
        for name, env in envs.items()
        if name != HUB
    }
    sites = {HUB: hub, **members}
    skipped = _unread(inventory, sites, {ref for ref, _ in bindings}, notices)
    work = _work(Works(hub, members, policies, sources), sites, bindings)
    notices += unrendered(inventory)
    notices += _stranded(inventory, work, sources)
    events += [Put(pod, name) for name, site in sites.items() for pod in site.pods]
    return Fleet(
        events + work,
        sorted(set(notices)),
        dict(sorted(skipped.items())),
        latest,
        sources.aliases,
        [name for name, env in envs.items() if env.has_queues and not env.configured_by],
        inventory,
        policies,
        sources,
    )


def _timestamps(inventory: Inventory) -> set[str]:
    found = {obj.meta.creation_timestamp for obj in inventory}
    for catalog in inventory.clusters.values():
        for obj in catalog.of(kinds.WORKLOAD, *kinds.BINDINGS, *kinds.QUEUE_SETTINGS):
            if isinstance(status := obj.raw.get("status"), dict):
                conditions = status.get("conditions")
                times = [status.get("lastScheduledTime")] + [
                    each.get("lastTransitionTime")
                    for each in (conditions if isinstance(conditions, list) else ())
                    if isinstance(each, dict)
                ]
                found.update(time for time in times if isinstance(time, str))
    return found


def _settings(envs: Mapping[str, Environment], notices: list[InputWarning]) -> Iterator[Put]:
    for name, env in envs.items():
        if env.configured_by:
            yield Put(env.configuration.settings, name)
        for obj in env.catalog.of(*kinds.QUEUE_SETTINGS):
            yield Put(read_queue_setting(obj, notices), name)
    for name, env in envs.items():
        yield from (Put(read_namespace(obj), name) for obj in env.catalog.of(kinds.NAMESPACE))


def _clusters_and_nodes(inventory: Inventory, notices: list[InputWarning]) -> Iterator[Put]:
    clusters: dict[str, Object] = {}
    for catalog in inventory.clusters.values():
        for obj in catalog.of(kinds.CLUSTER):
            clusters.setdefault(obj.name, obj)
    for _, obj in sorted(clusters.items()):
        yield Put(karmada.read_cluster(obj))
        notices += karmada.notices_for(obj)
    for name, catalog in inventory.clusters.items():
        yield from (Put(read_node(obj, notices), name) for obj in catalog.of(kinds.NODE))


def _resource(binding: Object) -> Ref:
    resource = karmada.resource_of(binding)
    return group_of(resource.api_version), resource.kind, resource.namespace, resource.name


def _add_selected(hub: Site, policies: karmada.Policies) -> None:
    """Objects that are no jobs become work too, if a policy propagates them."""
    catalog = hub.env.catalog
    others = (kind for kind in catalog.kinds if kind not in ADAPTERS)
    for obj in catalog.of(*(kind for kind in others if kind not in _NEVER_PROPAGATED)):
        if policies.policy_for(obj):
            hub.families.setdefault(obj.ref, Family(obj.ref, obj))


def _work(works: Works, sites: Mapping[str, Site], bindings: list[tuple[Ref, Object]]) -> list[Put]:
    hub = sites[HUB]
    bound_by: dict[Ref, Object] = {}
    rivals = []  # further bindings of a resource that already has one
    for ref, obj in bindings:
        if bound_by.setdefault(ref, obj) is not obj:
            rivals.append((Family(ref, None), obj))
        elif ref not in hub.families:
            hub.families[ref] = Family(ref, hub.env.catalog.get(ref))
    for ref, family in hub.families.items():
        works.add(hub, family, bound_by.get(ref) if bound_by else None)
    for family, obj in rivals:
        works.add(hub, family, obj)
    # By now the members hold only their own work.
    for site in sites.values():
        for family in site.families.values() if site is not hub else ():
            works.add(site, family)
    return works.events


def _unread(
    inventory: Inventory, sites: Mapping[str, Site], bound: set[Ref], notices: list[InputWarning]
) -> Counter[str]:
    skipped = Counter(inventory.unnamed)
    for name, site in sites.items():
        catalog = site.env.catalog
        for obj in catalog.of(*(kind for kind in catalog.kinds if kind not in KNOWN_KINDS)):
            family = site.families.get(obj.ref)
            if not (family and family.workloads):
                notices += doubts_about(obj)
            if not (family or obj.ref in bound or obj is site.env.configured_by):
                skipped[obj.kind] += 1
        for obj in catalog.of(*_KARMADAS) if name != HUB else ():
            notices.append(obj.notice("", "skipped: policies and bindings belong in the hub"))
            skipped[obj.kind] += 1
    return skipped


def _stranded(inventory: Inventory, events: list[Put], sources: Sources) -> Iterator[InputWarning]:
    """Work in a hub that has no nodes can run only if a policy sends it to a member."""
    with_nodes = [name for name, each in inventory.clusters.items() if kinds.NODE in each.kinds]
    if not with_nodes or HUB in with_nodes:
        return
    for event in events:
        work = event.value
        assert isinstance(work, Work)
        if event.cluster == HUB and not work.binding and any(s.count for s in work.pod_sets):
            job = sources.jobs.get(work.key)
            if obj := job.obj if job else sources.workloads.get(work.key):
                yield obj.notice("", "no policy selects it, and only member clusters have nodes")
