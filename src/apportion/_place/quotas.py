"""What the bindings of each namespace count against its FederatedResourceQuotas."""

from collections import Counter

from apportion._model.clusters import Binding, FederatedQuota
from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.journal import Journal
from apportion._model.quantities import Amounts, format_amount
from apportion._place.reasons import FederatedQuotaExceeded


class FederatedQuotas:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.by_namespace: dict[str, dict[str, FederatedQuota]] = {}  # and then by name
        self._used: dict[tuple[str, str], Amounts] = {}  # by namespace and name
        self._charges: dict[str, Amounts] = {}  # by binding

    def put(self, quota: FederatedQuota) -> None:
        """Add a quota, before any binding is charged."""
        others = self.by_namespace.get(quota.namespace, {})
        self._journal.put(self.by_namespace, quota.namespace, others | {quota.name: quota})
        self._journal.put(self._used, (quota.namespace, quota.name), quota.used)
        for key, amounts in quota.used_by.items():
            self._journal.put(self._charges, key, amounts)

    def namespace_of(self, binding: Binding) -> str:
        """Its namespace if that has a quota, or else ""."""
        namespace = binding.key.partition("/")[0]
        return namespace if namespace in self.by_namespace else ""

    def check(self, binding: Binding, clusters: FrozenMap[int]) -> FederatedQuotaExceeded | None:
        """Karmada refuses any change of usage that leaves a quota exceeded, in any resource."""
        if not (namespace := self.namespace_of(binding)):
            return None
        change = self._change(binding.key, binding.usage(clusters))
        for name, quota in sorted(self.by_namespace[namespace].items()):
            used = self._used[namespace, name]
            for resource, limit in sorted(quota.overall.items()):
                before, more = used.get(resource, 0), change[resource]
                if before + more > limit and any(change[each] for each in quota.overall):
                    amounts = (format_amount(resource, n) for n in (max(more, 0), before, limit))
                    return FederatedQuotaExceeded(f"{namespace}/{name}", resource, *amounts)
        return None

    def charge(self, binding: Binding, clusters: FrozenMap[int] = EMPTY) -> bool:
        """Count a binding as being in these clusters. Return whether that frees anything."""
        if not (namespace := self.namespace_of(binding)):
            return False
        change = self._change(binding.key, usage := binding.usage(clusters))
        self._journal.put(self._charges, binding.key, usage)
        for name in self.by_namespace[namespace]:
            used = Counter(self._used[namespace, name])
            used.update(change)
            self._journal.put(self._used, (namespace, name), Amounts(used))
        return any(amount < 0 for amount in change.values())

    def _change(self, key: str, usage: Amounts) -> Counter[str]:
        change = Counter(usage)
        change.subtract(self._charges.get(key, EMPTY))
        return change
