"""What the pods of one cluster count against its ResourceQuotas."""

from collections.abc import Mapping

from apportion._model.journal import Journal
from apportion._model.quantities import Amounts, scaled, total
from apportion._model.refusals import ResourceQuotaExceeded
from apportion._model.resource_quotas import Charges, ResourceQuota, format_entry


class QuotaUsage:
    """A pod counts from its creation, whether or not it gets a node. Changes can be undone."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._hard: dict[str, Amounts] = {}
        self._used: dict[str, Amounts] = {}
        self._existing: dict[str, dict[str, Amounts]] = {}  # by owner, then quota
        self._created: dict[str, dict[Charges, int]] = {}  # by owner, how many pods of each cost

    def put(self, quota: ResourceQuota) -> None:
        self._journal.put(self._hard, quota.key, quota.hard)
        self._journal.put(self._used, quota.key, quota.used)
        for owner, used in quota.used_by.items():
            known = self._existing.get(owner, {})
            self._journal.put(self._existing, owner, known | {quota.key: used})

    def has_created(self, owner: str) -> bool:
        return owner in self._created

    def create(
        self, owner: str, charges: Charges, count: int
    ) -> tuple[int, ResourceQuotaExceeded | None]:
        """Create as many of some pods as the quotas allow. Return how many, and why no more."""
        limits = (
            ((hard - self._used[key].get(name, 0)) // amounts[name], key, name, amounts[name])
            for key, amounts in charges
            for name, hard in self._hard.get(key, {}).items()
            if name in amounts
        )
        room, key, name, amount = min(limits, default=(count, "", "", 0))
        if made := max(min(room, count), 0):
            own = self._created.get(owner, {})
            self._journal.put(self._created, owner, own | {charges: own.get(charges, 0) + made})
            self._add(charges, made)
        if made == count:
            return made, None
        amounts = amount, self._used[key].get(name, 0), self._hard[key][name]
        requested, used, hard = (format_entry(name, each) for each in amounts)
        return made, ResourceQuotaExceeded(key.rpartition("/")[2], name, requested, used, hard)

    def keep_only(self, owner: str, pods: Mapping[Charges, int]) -> None:
        """Take back the pods that were created for an owner, but for so many of each cost."""
        for charges, count in (self._journal.pop(self._created, owner) or {}).items():
            self._add(charges, -count)
        if kept := {charges: count for charges, count in pods.items() if charges and count}:
            self._journal.put(self._created, owner, kept)
            for charges, count in kept.items():
                self._add(charges, count)

    def delete(self, owner: str, charges: Charges) -> None:
        """Delete one Pod that the input has."""
        if own := dict(self._existing.get(owner, ())):
            for key, amounts in charges:
                own[key] = total((own.get(key, {}), scaled(amounts, -1)))
            self._journal.put(self._existing, owner, own)
            self._add(charges, -1)

    def release(self, owner: str) -> None:
        """Delete all of an owner's pods."""
        if self._hard:
            self.keep_only(owner, {})
            self._add(tuple((self._journal.pop(self._existing, owner) or {}).items()), -1)

    def _add(self, charges: Charges, count: int) -> None:
        for key, amounts in charges:
            self._journal.put(
                self._used, key, total((self._used.get(key, {}), scaled(amounts, count)))
            )
