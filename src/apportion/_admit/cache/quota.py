"""Quota arithmetic. Each queue and cohort has an account for each flavor and resource."""

from collections.abc import Iterable

from apportion._model.queues import Quota, ResourceGroup

Slot = tuple[str, str]  # flavor, resource
Usage = dict[Slot, int]  # without zeros


class Account:
    """A cohort's `quota` and `used` include only what its members do not keep private."""

    __slots__ = ("ceiling", "member", "most", "over", "parent", "private", "quota", "used")

    def __init__(self, member: "Member") -> None:
        self.member = member
        self.parent: Account | None = None
        self.quota = 0
        self.private = 0  # withheld by a lending limit, and used first
        self.ceiling: int | None = None  # the quota and the borrowing limit
        self.most = 0  # what would be available if nothing ran
        self.used = 0
        self.over: set[Member] = set()  # the children that use more than their quota

    def available(self) -> int:
        """What can be taken now, borrowing included. Negative if a limit is already passed."""
        account, kept, least = self, 0, self.most
        while (parent := account.parent) is not None:
            used = account.used
            if account.ceiling is not None and kept + account.ceiling - used < least:
                least = kept + account.ceiling - used
            if account.private > used:
                kept += account.private - used
            account = parent
        free = kept + account.quota - account.used
        return free if free < least else least

    def add(self, amount: int) -> None:
        """Use more, or less if the amount is negative."""
        account = self
        while amount:
            before = account.used
            after = account.used = before + amount
            parent = account.parent
            if parent is None:
                return
            if after > account.quota:
                parent.over.add(account.member)
            elif before > account.quota:
                parent.over.discard(account.member)
            if private := account.private:
                amount = max(after, private) - max(before, private)
            account = parent

    def passed_up(self, amount: int) -> int:
        """The part of a further amount that private quota does not cover."""
        return max(amount - max(self.private - self.used, 0), 0)

    def lender(self, amount: int) -> "Account":
        """The lowest account whose quota holds a further amount, or else the root's."""
        account = self
        while account.used + amount > account.quota and account.parent is not None:
            if account.private > account.used:
                amount -= account.private - account.used
            account = account.parent
        return account


class Member:
    """A queue or cohort in its tree. A change of settings builds new members."""

    __slots__ = (
        "accounts",
        "cohorts",
        "declared",
        "height",
        "lendable",
        "name",
        "parent",
        "queues",
        "weight",
    )

    def __init__(self, name: str, parent: "Member | None" = None, weight: float = 1) -> None:
        self.name = name
        self.parent = parent
        self.weight = weight
        self.height = 0  # of a cohort above its farthest active queue
        self.queues: list[Member] = []  # the active ones
        self.cohorts: list[Member] = []
        self.accounts: dict[Slot, Account] = {}
        self.declared: tuple[tuple[Slot, Account], ...] = ()  # those that some spec gives quota
        self.lendable: dict[str, int] = {}  # the most that a child could get, by resource

    def open(self, slots: Iterable[Slot]) -> None:
        """Make sure of accounts for these, since work may run on a flavor that has no quota."""
        for slot in slots:
            member: Member | None = self
            child = None
            while member is not None:
                known = member.accounts.get(slot)
                account = member.accounts[slot] = known or Account(member)
                if child:
                    child.parent = account
                if known:
                    break
                child, member = account, member.parent

    def charge(self, usage: Usage, sign: int) -> None:
        accounts = self.accounts
        for slot, amount in usage.items():
            accounts[slot].add(sign * amount)

    def has_room_for(self, usage: Usage) -> bool:
        accounts = self.accounts
        for slot, amount in usage.items():  # noqa: SIM110 - a generator costs more than the test
            if amount > accounts[slot].available():
                return False
        return True

    def borrows(self, slots: Iterable[Slot]) -> bool:
        for slot in slots:
            account = self.accounts.get(slot)
            if account and account.used > account.quota:
                return True
        return False


def quotas_of(groups: Iterable[ResourceGroup]) -> dict[Slot, Quota]:
    """Flavors in spec order, resources by name."""
    return {
        (flavor.name, resource): flavor.quotas.get(resource, Quota(0))
        for group in groups
        for flavor in group.flavors
        for resource in sorted({*group.resources, *flavor.quotas})
    }


def fund(members: list[tuple[Member, dict[Slot, Quota]]]) -> None:
    """Work out the accounts of a whole tree from its quotas. Parents come before children."""
    for member, quotas in reversed(members):
        _lend_up(member, quotas)
    reach: dict[Member | None, Usage] = {None: {}}
    parents = {member.parent for member, _ in members}  # of inactive queues too, which have shares
    for member, _ in members:
        for account in member.accounts.values():
            most = account.private + account.parent.most if account.parent else account.quota
            account.most = most if account.ceiling is None else min(most, account.ceiling)
        if member in parents:
            own = {slot: account.most for slot, account in member.declared}
            reach[member] = reach[member.parent] | own
            for (_, resource), most in reach[member].items():
                member.lendable[resource] = member.lendable.get(resource, 0) + most


def _lend_up(member: Member, quotas: dict[Slot, Quota]) -> None:
    accounts, parent = member.accounts, member.parent
    for slot, quota in quotas.items():
        account = accounts[slot] = accounts.get(slot) or Account(member)
        account.quota += quota.nominal
        if parent and quota.lending_limit is not None:
            account.private = max(account.quota - quota.lending_limit, 0)
        if parent and quota.borrowing_limit is not None:
            account.ceiling = account.quota + quota.borrowing_limit
    member.declared = tuple(accounts.items())
    if parent is None:
        return
    for slot, account in member.declared:
        account.parent = parent.accounts[slot] = parent.accounts.get(slot) or Account(parent)
        account.parent.quota += account.quota - account.private
