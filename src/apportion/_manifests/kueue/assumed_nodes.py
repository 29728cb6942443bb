"""The annotation in which an atomic plan records the nodes that it has given a Workload.

It is the time of the quota reservation and a list such as `main@oak=2,main@east/elm=1`, so it
lapses when the Workload is admitted again.
"""

import re
from collections.abc import Iterable

from apportion._manifests.values import format_time
from apportion._model.outcome import node_name
from apportion._model.workloads import Admission, AssumedPods

_ITEM = re.compile(r"([^@]+)@(?:([^/]+)/)?([^=]+)=([0-9]{1,10})")


def write_assumed(admission: Admission, assumed: Iterable[AssumedPods]) -> str:
    items = (f"{each.pod_set}@{node_name(each.cluster, each.node)}={each.pods}" for each in assumed)
    return f"{format_time(admission.reserved_at)} {','.join(items)}"


def read_assumed(admission: Admission, text: str) -> tuple[AssumedPods, ...]:
    time, _, items = text.partition(" ")
    if time != format_time(admission.reserved_at):
        return ()
    found = filter(None, map(_ITEM.fullmatch, items.split(",")))
    return tuple(AssumedPods(each[1], each[2] or "", each[3], int(each[4])) for each in found)
