"""Telling whether two pod templates are one revision, whatever the API server has filled in."""

import json
import re
from contextlib import suppress
from typing import Any
from zlib import crc32

from msgspec import to_builtins
from msgspec.structs import replace

from apportion._files.schema import Raw, without_nulls
from apportion._manifests import kinds
from apportion._manifests.annotations import TEMPLATE_HASH
from apportion._manifests.objects import Object
from apportion._manifests.pods.preferences import image_id
from apportion._manifests.pods.spec import TemplateSpec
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
_RELEASE_ONLY = re.compile(r"(kueue|karmada):v[0-9.]+")  # what a snapshot keeps of their images
_AMOUNTS = ("requests", "limits", "overhead", "sizeLimit")
_TEXT = ("labels", "annotations", "matchLabels", "nodeSelector")  # their keys are not fields


def is_same_revision(one: Object, other: Object) -> bool:
    """Whether two objects have one `spec.template`. A snapshot has a hash of what it leaves out."""
    if one.meta.annotations.get(TEMPLATE_HASH) != other.meta.annotations.get(TEMPLATE_HASH):
        return False
    return have_one_template(one, other)


def have_one_template(one: Object, other: Object) -> bool:
    """If the first is from a snapshot, only by the fields that every snapshot keeps as they are."""
    first, second = one.at("spec.template"), other.at("spec.template")
    if _without_hash(first) == _without_hash(second):
        return True
    images, others = (
        [each.image for each in obj.decode(TemplateSpec, "spec.template").spec.containers]
        for obj in (one, other)
    )
    if all(images) and TEMPLATE_HASH not in one.meta.annotations:
        return bool(normalised(first) == normalised(second))
    has_images = all(images) and not any(map(_RELEASE_ONLY.fullmatch, (*images, *others)))
    return _as_kept(one, images=has_images) == _as_kept(other, images=has_images)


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


def _without_hash(template: Any) -> object:
    """A ReplicaSet's template is its Deployment's, with this one label more."""
    match template:
        case {"metadata": {"labels": dict(labels)} as metadata}:
            return (
                template.get("spec"),
                metadata.get("annotations"),
                labels | {POD_TEMPLATE_HASH: ""},
            )
    return template


def _as_kept(obj: Object, *, images: bool) -> object:
    template = obj.decode(TemplateSpec, "spec.template")
    main, init = (
        tuple(replace(each, image=image_id(each.image) if images else "") for each in containers)
        for containers in (template.spec.containers, template.spec.init_containers)
    )
    spec = replace(
        template.spec, containers=main, init_containers=init, volumes=(), resource_claims=()
    )
    return normalised(template.metadata.labels or {}, "labels"), normalised(
        without_nulls(to_builtins(spec))
    )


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
