"""The settings, and the trees built from them. A change rebuilds only the trees that it touches."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from apportion._admit.cache.cluster_queue import Queue, Tree, may_preempt
from apportion._admit.cache.quota import Member, Slot, fund, quotas_of
from apportion._admit.requests import Group, Levels, Menu
from apportion._model.errors import InputWarning
from apportion._model.journal import Journal
from apportion._model.queues import (
    AdmissionCheck,
    AdmitSettings,
    ClusterQueue,
    Cohort,
    Flavor,
    Quota,
    Topology,
)
from apportion._model.text import counted

Setting = AdmissionCheck | AdmitSettings | ClusterQueue | Cohort | Flavor | Topology
_Name = tuple[bool, str]  # whether it is a queue, and its name
_Funding = list[tuple[Member, dict[Slot, Quota]]]
# Every bid walks up its tree, so a tree that is deeper than any real one may have few queues.
_FREE_LEVELS = 64
_MOST_LEVELS_TIMES_QUEUES = 25_000


class Fault(NamedTuple):
    """Why the queues under a cohort admit nothing."""

    cohort: str  # the root, or the first on the cycle
    condition: str
    name: str  # what a cohort or queue is "under", in a sentence
    message: str


class Forest:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.settings = AdmitSettings()
        self.flavors: dict[str, Flavor] = {}
        self.topologies: dict[str, Topology] = {}
        self.checks: dict[str, AdmissionCheck] = {}
        self.queue_specs: dict[str, ClusterQueue] = {}
        self.cohort_specs: dict[str, Cohort] = {}
        self.queues: dict[str, Queue] = {}
        self.cohorts: dict[str, Member] = {}  # those in a sound tree, named or declared
        self.faults: dict[str, Fault] = {}  # for all other cohorts
        self.stale: dict[_Name, None] = {}
        self._children: dict[str, dict[_Name, None]] = {}
        self._menus: WeakValueDictionary[tuple[Group, ...], Menu] = WeakValueDictionary()

    def queue(self, name: str) -> Queue:
        queue = self.queues.get(name)
        if queue is None:
            queue = Queue(name, self._journal)
            self._journal.put(self.queues, name, queue)
        return queue

    def queues_in(self, cohort: str) -> list[Queue]:
        """Those directly in a cohort, active or not, by name."""
        children = sorted(self._children.get(cohort, ()))
        return [self.queues[name] for is_queue, name in children if is_queue]

    def levels(self, flavor: Flavor) -> Levels:
        topology = self.topologies.get(flavor.topology)
        return topology.levels if topology else ()

    def change(self, value: Setting, *, gone: bool) -> bool:
        """Record a setting. Whether that changed anything."""
        if isinstance(value, AdmitSettings):
            settings = AdmitSettings() if gone else value
            if settings == self.settings:
                return False
            self._journal.assign(self, "settings", settings)
        else:
            known = self._shelf(value)
            old, new = known.get(value.name), None if gone else value
            if old == new:
                return False
            if gone:
                self._journal.pop(known, value.name)
            else:
                self._journal.put(known, value.name, value)
            if isinstance(value, ClusterQueue | Cohort):
                self._move((isinstance(value, ClusterQueue), value.name), old, new)
                return True
        for spec in self.queue_specs.values():
            if (True, spec.name) not in self.stale and self._depends(spec, value):
                self._journal.put(self.stale, (True, spec.name), None)
        return True

    def rebuild(self) -> Iterator[tuple[Tree, Tree]]:
        """Build the stale trees again. Yields the old and new tree of each of their queues."""
        stale = self.stale
        self._journal.assign(self, "stale", {})
        roots: dict[str, tuple[str, bool]] = {}
        for is_queue, name in stale:
            spec = self.queue_specs.get(name) if is_queue else None
            if is_queue and not (spec and spec.cohort):
                yield from self._plant([self._sprout(name, None)], [name])
            else:
                self._find_root(spec.cohort if spec else name, roots)
        for root, is_looped in sorted(set(roots.values())):
            yield from self._cut_off(self._cycle_at(root)) if is_looped else self._grow(root)

    def notices(self) -> Iterator[InputWarning]:
        for fault in sorted(set(self.faults.values())):
            message = f"{fault.message}, so their queues admit nothing"
            yield InputWarning(f"Cohort {fault.cohort}", "spec.parentName", message)

    def _shelf(self, value: Setting) -> dict[str, Any]:
        shelves: dict[type, dict[str, Any]] = {
            AdmissionCheck: self.checks,
            ClusterQueue: self.queue_specs,
            Cohort: self.cohort_specs,
            Flavor: self.flavors,
            Topology: self.topologies,
        }
        return shelves[type(value)]

    def _depends(self, spec: ClusterQueue, value: Setting) -> bool:
        if isinstance(value, AdmissionCheck):
            return any(rule.name == value.name for rule in spec.checks)
        if isinstance(value, Flavor):
            return value.name in _flavor_names(spec)
        return True

    def _move(self, name: _Name, old: object, new: object) -> None:
        journal = self._journal
        journal.put(self.stale, name, None)
        if parent := _parent(old):
            journal.pop(self._children[parent], name)
            journal.put(self.stale, (False, parent), None)
        if parent := _parent(new):
            journal.put(self._children.setdefault(parent, {}), name, None)

    def _find_root(self, name: str, roots: dict[str, tuple[str, bool]]) -> None:
        """Note the root of a cohort and of those above it, and whether that lies on a cycle."""
        path: dict[str, None] = {}
        while name not in roots and name not in path:
            path[name] = None
            if not (parent := _parent(self.cohort_specs.get(name))):
                roots[name] = (name, False)
                break
            name = parent
        names = list(path)
        root = roots.get(name) or (min(names[names.index(name) :]), True)
        roots.update(dict.fromkeys(names, root))

    def _cycle_at(self, first: str) -> Fault:
        names = [first]
        while (parent := self.cohort_specs[names[-1]].parent) != first:
            names.append(parent)
        shown = names if len(names) <= 6 else [*names[:5], "..."]
        message = f"the cohorts form a cycle ({' -> '.join([*shown, first])})"
        return Fault(first, "CohortCycle", f"the cohort cycle at {first}", message)

    def _excess_depth(self, root: str) -> Fault | None:
        level, levels, queues = [root], 0, 0
        while level:
            children = [child for name in level for child in self._children.get(name, ())]
            level = [name for is_queue, name in children if not is_queue]
            levels, queues = levels + 1, queues + len(children) - len(level)
        most = _MOST_LEVELS_TIMES_QUEUES // levels
        if levels <= _FREE_LEVELS or queues <= most:
            return None
        message = (
            f"the cohorts form a tree of {levels:,} levels, which may have"
            f" {counted(most, 'ClusterQueue')} and has {queues:,}"
        )
        return Fault(
            root, "CohortTooDeep", f"the cohort tree at {root}, which is too deep", message
        )

    def _grow(self, root: str) -> Iterator[tuple[Tree, Tree]]:
        if root not in self.cohort_specs and not self._children.get(root):
            self._journal.pop(self.cohorts, root)
            self._journal.pop(self.faults, root)
            return
        if fault := self._excess_depth(root):
            yield from self._cut_off(fault)
            return
        cohorts, queues = [self._branch(root, None)], []
        for cohort, _ in cohorts:  # the list grows as it is read, so depth needs no recursion
            for is_queue, name in sorted(self._children.get(cohort.name, ())):
                if is_queue:
                    queues.append(self._sprout(name, cohort))
                else:
                    cohorts.append(self._branch(name, cohort))
        for cohort, _ in reversed(cohorts):
            below = [child.height + 1 for child in cohort.cohorts]
            cohort.height = max(below, default=int(bool(cohort.queues)))
        yield from self._plant(cohorts + queues, [member.name for member, _ in queues])

    def _cut_off(self, fault: Fault) -> Iterator[tuple[Tree, Tree]]:
        names = [fault.cohort]
        for cohort in names:
            self._journal.pop(self.cohorts, cohort)
            self._journal.put(self.faults, cohort, fault)
            for is_queue, name in self._children.get(cohort, ()):
                if is_queue:
                    yield from self._plant([self._sprout(name, None)], [name])
                elif name != fault.cohort:
                    names.append(name)

    def _branch(self, name: str, parent: Member | None) -> tuple[Member, dict[Slot, Quota]]:
        spec = self.cohort_specs.get(name) or Cohort(name)
        member = Member(name, parent, float(spec.weight))
        if parent:
            parent.cohorts.append(member)
        self._journal.put(self.cohorts, name, member)
        self._journal.pop(self.faults, name)
        return member, quotas_of(spec.resource_groups)

    def _sprout(self, name: str, parent: Member | None) -> tuple[Member, dict[Slot, Quota]]:
        queue, assign = self.queue(name), self._journal.assign
        spec = self.queue_specs.get(name)
        assign(queue, "inactive", self._inactive(spec))
        spec = spec or ClusterQueue(name)
        assign(queue, "spec", spec)
        assign(queue, "preempts", may_preempt(spec))
        member = Member(name, parent, float(spec.weight))
        if not queue.inactive:
            assign(queue, "menu", self._menu(spec))
            if parent:
                parent.queues.append(member)
        return member, quotas_of(spec.resource_groups)

    def _plant(self, funding: _Funding, names: list[str]) -> Iterator[tuple[Tree, Tree]]:
        """Make a tree of the members, the last of which are the named queues."""
        fund(funding)
        tree = Tree()
        for name, (member, _) in zip(names, funding[len(funding) - len(names) :], strict=True):
            queue = self.queues[name]
            usage = {slot: each.used for slot, each in queue.member.accounts.items() if each.used}
            member.open(usage)
            member.charge(usage, 1)
            tree.all_queues.append(queue)
            if not queue.inactive:
                tree.queues[name] = queue
                tree.backfills |= queue.spec.backfill
                tree.has_topology |= queue.menu.has_topology
            yield queue.tree, tree
            self._journal.assign(queue, "member", member)
            self._journal.assign(queue, "tree", tree)

    def _menu(self, spec: ClusterQueue) -> Menu:
        groups = []
        for group in spec.resource_groups:
            flavors = [self.flavors[each.name] for each in group.flavors]
            groups.append((group.resources, tuple((each, self.levels(each)) for each in flavors)))
        key = tuple(groups)
        return self._menus.get(key) or self._menus.setdefault(key, Menu(key))

    def _inactive(self, spec: ClusterQueue | None) -> tuple[str, str] | None:
        """The reason of the Active condition, and what follows the queue's name in a sentence."""
        if spec is None:
            return "NotFound", "does not exist"
        names, checks = _flavor_names(spec), [rule.name for rule in spec.checks]
        topologies = {self.flavors[name].topology for name in names if name in self.flavors}
        idle = [name for name in checks if name in self.checks and not self.checks[name].active]
        missing = (
            ("FlavorNotFound", "missing ResourceFlavor", set(names) - self.flavors.keys()),
            ("AdmissionCheckNotFound", "missing AdmissionCheck", set(checks) - self.checks.keys()),
            ("AdmissionCheckInactive", "inactive AdmissionCheck", set(idle)),
            ("TopologyNotFound", "missing Topology", topologies - self.topologies.keys() - {""}),
        )
        troubles = [
            (reason, f"names the {kind} {', '.join(sorted(found))}")
            for reason, kind, found in missing
            if found
        ]
        if spec.stop_policy != "None":
            troubles.insert(0, ("Stopped", f"is stopped ({spec.stop_policy})"))
        if fault := self.faults.get(spec.cohort):
            troubles.append((fault.condition, f"is under {fault.name}"))
        if not troubles:
            return None
        return troubles[0][0], " and ".join(text for _, text in troubles)


def _parent(spec: object) -> str:
    if isinstance(spec, ClusterQueue):
        return spec.cohort
    return spec.parent if isinstance(spec, Cohort) else ""


def _flavor_names(spec: ClusterQueue) -> list[str]:
    return [flavor.name for group in spec.resource_groups for flavor in group.flavors]
