"""Reading and changing the nominal quotas of a scenario."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from apportion._model.events import Put
from apportion._model.frozen import FrozenMap
from apportion._model.outcome import scoped
from apportion._model.queues import ClusterQueue, Cohort, FlavorQuotas, Quota


class QuotaKey(NamedTuple):
    cluster: str
    kind: str  # ClusterQueue or Cohort
    name: str
    flavor: str
    resource: str

    @property
    def holder(self) -> str:
        return scoped(self.cluster, self.name)


Quotas = Mapping[QuotaKey, int]


def read_quotas(events: Iterable[Put]) -> dict[QuotaKey, int]:
    return {
        QuotaKey(event.cluster, type(holder).__name__, holder.name, flavor.name, name): each.nominal
        for event in events
        if isinstance(holder := event.value, ClusterQueue | Cohort)
        for group in holder.resource_groups
        for flavor in group.flavors
        for name, each in flavor.quotas.items()
    }


def with_quotas(event: Put, quotas: Quotas) -> Put:
    """The event, with any of these nominal quotas that are its own."""
    holder = event.value
    if not isinstance(holder, ClusterQueue | Cohort):
        return event

    def changed(flavor: FlavorQuotas) -> FlavorQuotas:
        key = event.cluster, type(holder).__name__, holder.name, flavor.name
        new = {
            name: _with_nominal(quota, quotas.get(QuotaKey(*key, name), quota.nominal))
            for name, quota in flavor.quotas.items()
        }
        return replace(flavor, quotas=FrozenMap(new))

    groups = (replace(g, flavors=tuple(map(changed, g.flavors))) for g in holder.resource_groups)
    return replace(event, value=replace(holder, resource_groups=tuple(groups)))


def _with_nominal(quota: Quota, nominal: int) -> Quota:
    """Kueue refuses a lending limit above the nominal quota."""
    lent = quota.lending_limit and min(quota.lending_limit, nominal)
    return replace(quota, nominal=nominal, lending_limit=lent)
