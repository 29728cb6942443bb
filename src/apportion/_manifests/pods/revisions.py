"""Telling whether two pod templates are one revision, whatever the API server has filled in."""

import json
from contextlib import suppress
from typing import Any
from zlib import crc32

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.annotations import TEMPLATE_HASH
from apportion._manifests.objects import Object
from apportion._model.quantities import parse_quantity
from apportion._model.rollouts import POD_TEMPLATE_HASH

REVISED_KINDS = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.DAEMON_SET)
_DEFAULTS: Raw = {
    "apiVersion": "v1",
    "defaultMode": 0o644,
    "divisor": "0",
    "dnsPolicy": "ClusterFirst",
    "expirationSeconds": 3600,
    "failureThreshold": 3,
    "path": "/",
    "periodSeconds": 10,
    "protocol": "TCP",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "scheme": "HTTP",
    "successThreshold": 1,
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": 1,
    "volumeMode": "Filesystem",
    **dict.fromkeys(("hostIPC", "hostNetwork", "hostPID", "readOnly", "stdin", "tty"), False),
}
_AMOUNTS = ("requests", "limits", "overhead", "sizeLimit")
_TEXT = ("labels", "annotations", "matchLabels", "nodeSelector")  # their keys are not fields


def is_same_revision(one: Object, other: Object) -> bool:
    """Whether two objects have one `spec.template`. A snapshot has a hash of what it leaves out."""
    if one.meta.annotations.get(TEMPLATE_HASH) != other.meta.annotations.get(TEMPLATE_HASH):
        return False
    first, second = (each.decode(Raw, "spec.template") for each in (one, other))
    parts = ("metadata",) if first.get("spec") == second.get("spec") else ("metadata", "spec")
    return all(normalised(first.get(p) or {}) == normalised(second.get(p) or {}) for p in parts)


def template_hash(template: object) -> str:
    """As short as `pod-template-hash`, so that it tells no more of the template than that does."""
    return f"{crc32(json.dumps(normalised(template), sort_keys=True).encode()):08x}"


def normalised(value: Any, name: str = "") -> Any:
    """A template, or the field `name` of one, without defaults and with one form of quantities."""
    if name in _AMOUNTS:
        return _exact(value)
    if isinstance(value, list):
        return [normalised(item) for item in value]
    if not isinstance(value, dict):
        return value
    if name in _TEXT:
        return {key: text for key, text in value.items() if key != POD_TEMPLATE_HASH}
    fields = {key: normalised(item, key) for key, item in value.items()}
    if account := fields.pop("serviceAccount", None):
        fields.setdefault("serviceAccountName", account)
    defaults = _DEFAULTS
    if isinstance(image := fields.get("image"), str):
        defaults = defaults | {"imagePullPolicy": _pull_policy(image)}
    return {
        k: item for k, item in fields.items() if item not in (None, "", {}, [], defaults.get(k))
    }


def _pull_policy(image: str) -> str:
    name, _, digest = image.rpartition("/")[2].partition("@")
    is_latest = name.endswith(":latest") or not (":" in name or digest)
    return "Always" if is_latest else "IfNotPresent"


def _exact(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _exact(amount) for name, amount in value.items() if amount is not None}
    with suppress(ValueError):
        return str(parse_quantity(str(value)))
    return value
