"""What is kept of an override policy: each patch, cut down to what is kept of its target."""

from typing import Any

from apportion._files.schema import Raw
from apportion._manifests.jobs.registry import ALL_INTEGRATIONS
from apportion._manifests.karmada.overrides import OverrideSpec, is_deciding, steps_of_pointer
from apportion._manifests.redaction import masks, work
from apportion._manifests.redaction.masks import Fields, fields_of, masked, merged
from apportion._manifests.redaction.metadata import TEMPLATE_METADATA

_DEEPEST = 32  # steps of a path
# A policy may select any kind.
_TARGET: Fields = {
    "metadata": TEMPLATE_METADATA,
    "spec": merged(*({"spec": work.job_fields(kind)["spec"]} for kind in ALL_INTEGRATIONS))["spec"],
}


def _plaintext(patches: Any) -> Any:
    if not isinstance(patches, list):
        return masks.placeholder(patches)
    return [kept for each in patches if isinstance(each, dict) and (kept := _patch(each))]


def _patch(patch: Raw) -> Raw | None:
    """None if nothing that is kept lies at its path."""
    path = str(patch.get("path"))
    steps = steps_of_pointer(path)[:_DEEPEST]
    is_item = [step == "-" or step.isdecimal() for step in steps]
    value = patch.get("value")
    for step, in_list in zip(reversed(steps), reversed(is_item), strict=True):
        value = [value] if in_list else {step: value}
    value = masked(value, _TARGET)
    kept: Raw = masked(patch, masks.scalars("path", "operator"))
    for step, in_list in zip(steps, is_item, strict=True):
        if not (isinstance(value, list) if in_list else isinstance(value, dict) and step in value):
            return kept if is_deciding(path) else None
        value = value[0 if in_list else step]
    return kept | {"value": value}


_OVERRIDERS: Fields = {
    "plaintext": _plaintext,
    "annotationsOverrider": {"value": TEMPLATE_METADATA["annotations"]},
}
OVERRIDE_POLICY = merged(
    fields_of(OverrideSpec),
    {"overriders": _OVERRIDERS, "overrideRules": {"overriders": _OVERRIDERS}},
)
