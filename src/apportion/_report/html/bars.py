"""Bars that show how much of a limit is used."""

from typing import NamedTuple

from apportion._report.cluster_use import out_of


class Bar(NamedTuple):
    label: str
    text: str
    within: float  # the use up to the limit, in percent of the bar's width
    beyond: float  # the use above the limit, likewise


def bar(label: str, resource: str, used: int, limit: int, *, thousandths: bool = False) -> Bar:
    """A bar for one resource. `thousandths` says that the amounts are in those, as for GPUs."""
    track, within, beyond = max(used, limit, 1), min(used, limit), max(used - limit, 0)
    text = out_of(resource, used, limit, thousandths=thousandths)
    return Bar(label, text, round(within * 100 / track, 1), round(beyond * 100 / track, 1))
