"""What is kept of Events. Their messages may quote anything, so only known forms are kept."""

import re

from apportion._files.schema import Raw
from apportion._manifests import recorded
from apportion._manifests.redaction.masks import fields_of, masked, scalars

_FIELDS = fields_of(recorded.Event) | scalars("apiVersion", "kind")
_FIELDS |= {"metadata": scalars("name", "namespace")}
# By reason, the messages that only name objects and amounts.
_KEPT = {
    "FailedScheduling": r"\d+/\d+ nodes are available.*|no nodes available to schedule pods",
    "FailedCreate": r'.*pods "[^"]*" is forbidden: '
    r"(exceeded quota|failed quota|\[?m(ax|in)imum \w+ usage|no PriorityClass).*",
    "NotTriggerScaleUp": r"pod didn't trigger scale-up.*",
    "TriggeredScaleUp": r"pod triggered scale-up.*",
    "Preempted": r"Preempted (by|to accommodate) .*",
}
_QUOTA_IS_SHORT = r"couldn't assign flavors to pod set .*"


def redacted_event(event: Raw) -> Raw:
    kept: Raw = masked(event, _FIELDS)
    form = _KEPT.get(kept.get("reason", ""), _QUOTA_IS_SHORT)
    if not re.fullmatch(form, kept.get("message", "")):
        kept.pop("message", None)
    return kept
