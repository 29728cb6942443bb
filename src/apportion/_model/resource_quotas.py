"""ResourceQuotas, which limit the pods that may exist in a namespace."""

from msgspec import Struct

from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.quantities import MEMORY, Amounts, format_amount

# What one pod counts against each quota that covers it, by the quota's `namespace/name`.
Charges = tuple[tuple[str, Amounts], ...]


class ResourceQuota(Struct, frozen=True):
    key: str  # namespace/name
    hard: Amounts
    used: Amounts
    used_by: FrozenMap[Amounts] = EMPTY  # the part of `used` that each owner's Pods count for


def unit_of(name: str) -> str:
    """The resource in whose unit an entry of a quota, such as `limits.cpu`, is counted."""
    if name.endswith("requests.storage"):
        return MEMORY
    return name.removeprefix("requests.").removeprefix("limits.")


def format_entry(name: str, amount: int) -> str:
    return format_amount(unit_of(name), amount)
