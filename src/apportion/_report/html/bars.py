"""Bars that show how much of a limit is used."""

from typing import NamedTuple

from apportion._model.quantities import CPU, readable_amount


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


def out_of(resource: str, used: int, limit: int, *, thousandths: bool = False) -> str:
    """Rounded amounts, such as `2,848 / 10,041` or `1.5Ti / 4Ti`."""
    unit = 1000 if thousandths or resource == CPU else 1

    def shown(amount: int) -> str:
        if amount >= unit * 10**6:
            return readable_amount(resource, amount // unit if thousandths else amount).lstrip("~")
        return f"{amount / unit:,.0f}" if amount >= unit * 100 else f"{amount / unit:.4g}"

    return f"{shown(used)} / {shown(limit)}"


def scarce_first(resource: str) -> tuple[bool, bool, str]:
    """A sort key that puts devices first, then CPU, then the rest."""
    return "/" not in resource, resource != CPU, resource
