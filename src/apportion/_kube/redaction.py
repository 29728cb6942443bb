"""Taking out of an object what may be secret, and no decision reads.

Fields go by name at any depth, because every job kind keeps its Pod templates somewhere else.
"""

import re
from typing import Any

from apportion._kube.resources import Object

_PRIVATE = frozenset(
    {
        # What a container runs, and with what.
        *("env", "envFrom", "command", "args"),
        *("livenessProbe", "readinessProbe", "startupProbe", "lifecycle"),
        # What it printed as it ended.
        *("terminated", "lastState"),
        # Ray's and Kubeflow's forms of the same.
        *("entrypoint", "runtimeEnv", "runtimeEnvYAML", "serveConfig", "serveConfigV2"),
        *("rayStartParams", "redisPassword", "redisUsername", "rdzvConf"),
        # Free-form settings of volumes and member clusters, where passwords end up.
        *("volumeAttributes", "mountOptions", "options", "repository", "proxyURL", "proxyHeader"),
        "managedFields",
    }
)
# Here the keys are the user's own words, so `env: prod` is a label and must stay.
_LABEL_MAPS = frozenset({"labels", "matchLabels", "nodeLabels", "nodeSelector"})
_PAYLOADS = frozenset({"data", "stringData", "binaryData"})

# Any tool may copy a whole object into an annotation, so only the schedulers' own are kept.
_SCHEDULING_ANNOTATION = re.compile(
    r"gpu-[\w-]+|(?:[\w-]+\.)*"
    r"(?:apportion\.dev|karmada\.io|kubernetes\.io|k8s\.io|x-k8s\.io|volcano\.sh)/.+"
)
_COPYING_ANNOTATION = re.compile(r"last-applied|change-cause|overrides|snippet")
_COPIED_FIELD = re.compile(r'\b(?:spec|env|command|args)\\*"?:')
# Its selectors may use those words as labels, and a binding without it would be rescheduled.
_APPLIED_PLACEMENT = "policy.karmada.io/applied-placement"


def redacted(obj: Object) -> Object:
    """A copy that `plan` decides the same way. A ConfigMap keeps its data unless it is nested."""
    copy = _without(obj, _PRIVATE)
    status = copy.get("status")
    if obj["apiVersion"].startswith("ray.io/") and isinstance(status, dict):
        copy["status"] = _without_messages(status)
    elif obj["kind"] == "Node" and isinstance(status, dict):
        status.pop("images", None)  # No secret, but most of a Node's size.
    return copy


def _without(mapping: Object, private: frozenset[str]) -> Object:
    return {key: _field(key, value) for key, value in mapping.items() if key not in private}


def _field(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_field("", item) for item in value]
    if not isinstance(value, dict) or key in _LABEL_MAPS:
        return value
    if key == "annotations":
        return {name: text for name, text in value.items() if _is_kept(name, str(text))}
    wrapped = value.get("kind") in ("Secret", "ConfigMap")  # as in an AppWrapper
    return _without(value, _PRIVATE | _PAYLOADS if wrapped else _PRIVATE)


def _is_kept(annotation: str, text: str) -> bool:
    if annotation == _APPLIED_PLACEMENT:
        return True
    return bool(_SCHEDULING_ANNOTATION.fullmatch(annotation)) and not (
        _COPYING_ANNOTATION.search(annotation) or _COPIED_FIELD.search(text)
    )


def _without_messages(status: Any) -> Any:
    """Ray quotes a failed job's command and logs in its status."""
    if isinstance(status, dict):
        return {key: _without_messages(value) for key, value in status.items() if key != "message"}
    return status
