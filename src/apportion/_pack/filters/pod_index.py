"""Which pods are on which nodes, indexed for the filters that depend on other pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from apportion._model.frozen import Labels
from apportion._model.pods import HostPort, PodTemplate, PodTerm
from apportion._model.selectors import Selector

K = TypeVar("K")
L = TypeVar("L")
_Label = tuple[str, str]
_UNINDEXED: _Label = ("", "")  # the key for a selector that names no label value
_ANY_ADDRESS = ("", "0.0.0.0")


class _LabelGroup(Struct, frozen=True, gc=False):
    """Pods that no selector tells apart."""

    namespace: str
    labels: Labels
    terminating: bool


def add_count(counts: dict[K, dict[L, int]], key: K, inner_key: L, change: int) -> bool:
    """Change a count, keeping no zeros. Return whether `key` was added or removed."""
    inner = counts.get(key)
    if inner is None:
        counts[key] = {inner_key: change}
        return True
    if total := inner.get(inner_key, 0) + change:
        inner[inner_key] = total
    else:
        del inner[inner_key]
        if not inner:
            del counts[key]
    return not inner


def ports_conflict(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (
        one.address == other.address or one.address in _ANY_ADDRESS or other.address in _ANY_ADDRESS
    )


class PodIndex:
    """Counts bound pods and reservations alike. Answers are pod counts by node name."""

    def __init__(self) -> None:
        self.namespaces: dict[str, Labels] = {}
        self._nodes_of: dict[_LabelGroup, dict[str, int]] = {}
        self._groups_with: dict[_Label, dict[_LabelGroup, int]] = {}
        self._anti_affinity: dict[PodTerm, dict[str, int]] = {}
        self._terms_for: dict[_Label, dict[PodTerm, int]] = {}
        self._ports: dict[int, dict[tuple[HostPort, str], int]] = {}

    def add(self, template: PodTemplate, node: str, count: int, terminating: bool) -> None:
        """Add pods, or remove them if `count` is negative. The caller records the inverse."""
        sign = 1 if count > 0 else -1
        group = _LabelGroup(template.namespace, template.labels, terminating)
        if add_count(self._nodes_of, group, node, count):
            for label in template.labels.items():
                add_count(self._groups_with, label, group, sign)
        for term in template.anti_affinity:
            if term.selector and add_count(self._anti_affinity, term, node, count):
                for label in _required_labels(term.selector)[0]:
                    add_count(self._terms_for, label, term, sign)
        for port in template.host_ports:
            add_count(self._ports, port.port, (port, node), count)

    def selects(self, term: PodTerm, namespace: str, labels: Mapping[str, str]) -> bool:
        if term.selector is None or not term.selector.matches(labels):
            return False
        if namespace in term.namespaces:
            return True
        known = self.namespaces.get(namespace, {"kubernetes.io/metadata.name": namespace})
        return term.namespace_selector is not None and term.namespace_selector.matches(known)

    def matching(self, terms: Sequence[PodTerm]) -> Counter[str]:
        """The pods that all of the terms select."""
        return self._count(
            group
            for group in self._candidates(terms[0].selector)
            if all(self.selects(term, group.namespace, group.labels) for term in terms)
        )

    def spread_counts(self, selector: Selector | None, namespace: str) -> Counter[str]:
        """The pods that a spread constraint counts. To kube-scheduler, `{}` counts none."""
        if selector is None or not selector.requirements:
            return Counter()
        live = (group for group in self._candidates(selector) if not group.terminating)
        near = (group for group in live if group.namespace == namespace)
        return self._count(group for group in near if selector.matches(group.labels))

    def anti_affinity_against(self, pod: PodTemplate) -> list[tuple[PodTerm, Mapping[str, int]]]:
        """Other pods' anti-affinity terms that select this pod, and where those pods are."""
        if not self._terms_for:
            return []
        return [
            (term, self._anti_affinity[term])
            for label in (_UNINDEXED, *pod.labels.items())
            for term in self._terms_for.get(label, ())
            if self.selects(term, pod.namespace, pod.labels)
        ]

    def nodes_using(self, port: HostPort) -> Iterator[str]:
        """The nodes where a port is taken."""
        users = self._ports.get(port.port, ())
        return (node for other, node in users if ports_conflict(port, other))

    def _candidates(self, selector: Selector | None) -> Iterable[_LabelGroup]:
        if selector is None:
            return ()
        choices = _required_labels(selector)
        labels = min(choices, key=lambda any_of: sum(map(len, map(self._with, any_of))))
        return [group for label in labels for group in self._with(label)]

    def _with(self, label: _Label) -> Mapping[_LabelGroup, object]:
        return self._nodes_of if label == _UNINDEXED else self._groups_with.get(label, {})

    def _count(self, groups: Iterable[_LabelGroup]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for group in groups:
            counts.update(self._nodes_of[group])
        return counts


def _required_labels(selector: Selector) -> list[set[_Label]]:
    """Sets of labels. A pod that the selector matches has exactly one label of each set."""
    named = [each for each in selector.requirements if each.operator == "In"]
    return [{(each.key, value) for value in each.values} for each in named] or [{_UNINDEXED}]
