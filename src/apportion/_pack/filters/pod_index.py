"""Which pods are on which nodes, indexed for the rules that relate pods to each other."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from apportion._model.frozen import Labels
from apportion._model.journal import Journal
from apportion._model.pods import HostPort, Namespace, PodTemplate, PodTerm
from apportion._model.selectors import Selector
from apportion._pack.counts import bump

_Label = tuple[str, str]
_UNINDEXED: _Label = ("", "")  # stands for a selector that names no label value
_ANY_ADDRESS = ("", "0.0.0.0")


class _Kin(NamedTuple):
    """Pods that no selector tells apart."""

    namespace: str
    labels: Labels
    terminating: bool


def ports_clash(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (
        one.address == other.address or one.address in _ANY_ADDRESS or other.address in _ANY_ADDRESS
    )


class Neighbours:
    """Bound pods and planned seats alike. Answers are pod counts by node name."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._namespaces: dict[str, Labels] = {}
        self._nodes_of: dict[_Kin, dict[str, int]] = {}
        self._kin_with: dict[_Label, dict[_Kin, int]] = {}
        self._repelling: dict[PodTerm, dict[str, int]] = {}
        self._terms_for: dict[_Label, dict[PodTerm, int]] = {}
        self._listening: dict[int, dict[tuple[HostPort, str], int]] = {}

    def put_namespace(self, namespace: Namespace) -> None:
        self._journal.put(self._namespaces, namespace.name, namespace.labels)

    def remove_namespace(self, name: str) -> None:
        self._journal.pop(self._namespaces, name)

    def add(self, template: PodTemplate, node: str, count: int, terminating: bool) -> None:
        """Count pods in, or out if `count` is negative. The caller records the inverse."""
        sign = 1 if count > 0 else -1
        kin = _Kin(template.namespace, template.labels, terminating)
        if bump(self._nodes_of, kin, node, count):
            for label in template.labels.items():
                bump(self._kin_with, label, kin, sign)
        for term in template.anti_affinity:
            if term.selector and bump(self._repelling, term, node, count):
                for label in _anchors(term.selector)[0]:
                    bump(self._terms_for, label, term, sign)
        for port in template.host_ports:
            bump(self._listening, port.port, (port, node), count)

    def selects(self, term: PodTerm, namespace: str, labels: Mapping[str, str]) -> bool:
        if term.selector is None or not term.selector.matches(labels):
            return False
        if namespace in term.namespaces:
            return True
        known = self._namespaces.get(namespace, {"kubernetes.io/metadata.name": namespace})
        return term.namespace_selector is not None and term.namespace_selector.matches(known)

    def matching(self, terms: Sequence[PodTerm]) -> Counter[str]:
        """The pods that all of the terms select."""
        return self._count(
            kin
            for kin in self._candidates(terms[0].selector)
            if all(self.selects(term, kin.namespace, kin.labels) for term in terms)
        )

    def spreading(self, selector: Selector | None, namespace: str) -> Counter[str]:
        """The pods that a spread constraint counts. To kube-scheduler, `{}` counts none."""
        if selector is None or not selector.requirements:
            return Counter()
        return self._count(
            kin
            for kin in self._candidates(selector)
            if kin.namespace == namespace and not kin.terminating and selector.matches(kin.labels)
        )

    def repelling(self, template: PodTemplate) -> list[tuple[PodTerm, Mapping[str, int]]]:
        """Other pods' anti-affinity terms that select this pod, and where those pods are."""
        if not self._terms_for:
            return []
        return [
            (term, self._repelling[term])
            for label in (_UNINDEXED, *template.labels.items())
            for term in self._terms_for.get(label, ())
            if self.selects(term, template.namespace, template.labels)
        ]

    def listening(self, port: HostPort) -> Iterator[str]:
        """The nodes where a port is taken."""
        users = self._listening.get(port.port, ())
        return (node for other, node in users if ports_clash(port, other))

    def _candidates(self, selector: Selector | None) -> Iterable[_Kin]:
        if selector is None:
            return ()
        labels = min(_anchors(selector), key=lambda any_of: sum(map(len, map(self._with, any_of))))
        return [kin for label in labels for kin in self._with(label)]

    def _with(self, label: _Label) -> Mapping[_Kin, object]:
        return self._nodes_of if label == _UNINDEXED else self._kin_with.get(label, {})

    def _count(self, kins: Iterable[_Kin]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for kin in kins:
            counts.update(self._nodes_of[kin])
        return counts


def _anchors(selector: Selector) -> list[set[_Label]]:
    """Sets of labels. A pod that the selector matches has exactly one label of each set."""
    named = [each for each in selector.requirements if each.operator == "In"]
    return [{(each.key, value) for value in each.values} for each in named] or [{_UNINDEXED}]
