"""Finding the labels that stand for a GPU type, which a trace may spell `a100` and a node
`NVIDIA-A100-SXM4-80GB`."""

import re
from collections.abc import Collection, Iterable, Mapping

from apportion._files.schema import Raw
from apportion._manifests import FleetObjects, kinds
from apportion._manifests.objects import Object
from apportion._model.errors import InputWarning

GPU_PRODUCT = "nvidia.com/gpu.product"
ALIBABA_MODEL = "alibabacloud.com/gpu-card-model"
_NAMES_A_TYPE = re.compile(
    r"(gpu|accelerator|card)[-_.]?(type|model|product|name|class)?$", re.IGNORECASE
)
_NAMES_NO_TYPE = ("", "true", "false", "on", "yes", "no")
_Labels = Mapping[str, str]


def matching(wanted: str, values: Collection[str]) -> set[str]:
    """The values that are this type, or else those that hold all of its words."""
    words = _words(wanted)
    equal = {value for value in values if "".join(_words(value)) == "".join(words)}
    return equal or {value for value in values if words and set(words) <= set(_words(value))}


def flavor_labels(flavor: Object) -> dict[str, str]:
    return flavor.get(dict[str, str], "spec.nodeLabels", dict[str, str]())


def with_flavors_labels(node: Raw, flavors: Iterable[_Labels]) -> Raw:
    """A listed node, with each label by which a flavor names its GPU type."""
    labels = node["metadata"]["labels"]
    if GPU_PRODUCT not in labels:
        return node
    offered: dict[str, set[str]] = {}
    for key, value in (label for flavor in flavors for label in flavor.items()):
        offered.setdefault(key, set()).add(value)
    found = {key: matching(labels[GPU_PRODUCT], values) for key, values in offered.items()}
    added = {key: values.pop() for key, values in found.items() if len(values) == 1}
    return node | {"metadata": node["metadata"] | {"labels": added | labels}}


class GpuTypes:
    """The GPU types of a fleet's nodes, or of its flavors if it shows no nodes."""

    def __init__(self, fleet_objects: FleetObjects, offered: Iterable[Object]) -> None:
        clusters = fleet_objects.clusters.values()
        flavors = [(obj.name, flavor_labels(obj)) for c in clusters for obj in c.of(kinds.FLAVOR)]
        self._flavors = [(name, labels) for name, labels in flavors if labels]
        nodes = [obj.meta.labels for each in clusters for obj in each.of(kinds.NODE)]
        nodes += [obj.meta.labels for obj in offered]
        self._machines = nodes or [labels for _, labels in self._flavors]
        self._flavor_keys = sorted({key for _, labels in self._flavors for key in labels})
        self._values: dict[str, set[str]] = {}  # of each label that may name a type
        for key, value in {label for labels in self._machines for label in labels.items()}:
            is_type = key in self._flavor_keys or _NAMES_A_TYPE.search(key)
            if is_type and value.lower() not in _NAMES_NO_TYPE:
                self._values.setdefault(key, set()).add(value)
        self._terms: dict[str, list[Raw]] = {}
        self.warnings: list[InputWarning] = []

    def terms(self, types: Collection[str]) -> list[Raw]:
        """The node selector terms that accept any of these types; none if any node will do."""
        for wanted in types:
            if wanted not in self._terms:
                self._terms[wanted] = self._find(wanted)
        found = [term for wanted in types for term in self._terms[wanted]]
        return found or [term for wanted in types for term in self._unknown(wanted)]

    def _find(self, wanted: str) -> list[Raw]:
        keys = sorted(self._values)
        found = [{key: each} for key in keys if (each := matching(wanted, self._values[key]))]
        if not found:
            named = matching(wanted, [name for name, _ in self._flavors])
            chosen = (labels for name, labels in self._flavors if name in named)
            found = [{key: {value} for key, value in labels.items()} for labels in chosen]
        terms = [_term(self._for_flavors(accepted)) for accepted in found]
        return [term for at, term in enumerate(terms) if term not in terms[:at]]

    def _for_flavors(self, accepted: dict[str, set[str]]) -> dict[str, set[str]]:
        """Kueue chooses a flavor by the flavors' own labels alone, so a term must name those."""
        machines = [
            labels
            for labels in self._machines
            if all(labels.get(key) in values for key, values in accepted.items())
        ]
        shared = [key for key in self._flavor_keys if all(key in each for each in machines)]
        return {key: {each[key] for each in machines} for key in shared if machines} | accepted

    def _unknown(self, wanted: str) -> list[Raw]:
        known = sorted({v for k, vs in self._values.items() if _NAMES_A_TYPE.search(k) for v in vs})
        message = "no node or flavor has a label for a GPU type, so any GPU will do"
        if known:
            message = (
                f"no node has it, so its jobs cannot start; the fleet has {', '.join(known[:8])}"
            )
        self.warnings.append(InputWarning("job trace", f"GPU type {wanted}", message))
        return [_term({GPU_PRODUCT: {wanted}})] if known else []


def _term(accepted: Mapping[str, set[str]]) -> Raw:
    rules = [{"key": k, "operator": "In", "values": sorted(accepted[k])} for k in sorted(accepted)]
    return {"matchExpressions": rules}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
