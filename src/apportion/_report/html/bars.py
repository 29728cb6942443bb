"""An amount in use, drawn against what there is."""

from typing import NamedTuple

from apportion._model.quantities import CPU, readable_amount


class Bar(NamedTuple):
    label: str
    text: str
    within: float  # percent of the track
    beyond: float  # what is used past the limit, likewise


def bar(label: str, resource: str, used: int, limit: int, text: str = "") -> Bar:
    track = max(used, limit, 1)
    text = text or f"{readable_amount(resource, used)} / {readable_amount(resource, limit)}"
    within, beyond = min(used, limit), max(used - limit, 0)
    return Bar(label, text, round(within * 100 / track, 1), round(beyond * 100 / track, 1))


def scarce_first(resource: str) -> tuple[bool, bool, str]:
    """Devices, then CPU, then the rest."""
    return "/" not in resource, resource != CPU, resource
