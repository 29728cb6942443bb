"""What is kept of pod templates, and of the job kinds that hold them."""

import re
from functools import partial
from typing import Any

from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.fields.table import kubernetes
from apportion._manifests.jobs.integration import under
from apportion._manifests.jobs.registry import ALL_INTEGRATIONS, INTEGRATIONS
from apportion._manifests.join.revisions import UpdateStrategy
from apportion._manifests.objects import GroupKind, group_of
from apportion._manifests.pods import bound
from apportion._manifests.pods.preferences import image_id
from apportion._manifests.pods.spec import ClaimStatuses, ClaimTemplate, PodSpec, Resources
from apportion._manifests.redaction import disruption, masks
from apportion._manifests.redaction.conditions import pod_conditions, states
from apportion._manifests.redaction.masks import Fields, at, fields_of, merged, scalar, scalars
from apportion._manifests.redaction.metadata import TEMPLATE_METADATA
from apportion._manifests.redaction.table import with_table
from apportion._manifests.values import LabelSelector

SELECTOR = fields_of(LabelSelector)
_READ = merged(
    fields_of(PodSpec),
    dict.fromkeys(("containers", "initContainers", "volumes"), scalars("name")),
    dict.fromkeys(("containers", "initContainers"), at("image", masks.text_as(image_id))),
)
POD_SPEC = with_table(_READ, kubernetes.POD_SPEC)
TEMPLATE: Fields = {"metadata": TEMPLATE_METADATA, "spec": POD_SPEC}


def _components(components: Any) -> Any:
    if not isinstance(components, list):
        return masks.placeholder(components)
    return [masks.masked(each, _component_fields(each)) for each in components]


def _component_fields(component: Any) -> Fields:
    """An AppWrapper's component may be of any kind, and names the paths of its pod templates."""
    fields: Fields = {
        "template": scalars("apiVersion", "kind") | {"metadata": TEMPLATE_METADATA},
        "podSets": scalars("path", "replicas"),
    }
    match component:
        case {"podSets": [_, *_] as pod_sets}:
            for each in pod_sets:
                if isinstance(each, dict) and isinstance(path := each.get("path"), str):
                    fields = merged(fields, at(re.sub(r"\[[0-9]*\]", "", path), TEMPLATE))
        case {"template": {"apiVersion": str(version), "kind": str(kind)}}:
            if (wrapped := (group_of(version), kind)) in INTEGRATIONS:
                fields = merged(fields, at("template.spec", job_fields(wrapped)["spec"]))
    return fields


# By the last name in a path of `Integration.fields`. Any other names a template or a scalar.
_BY_NAME: Fields = {
    **{name: POD_SPEC[name] for name in ("affinity", "nodeSelector", "tolerations")},
    **dict.fromkeys(("resources", "resourcesPerNode"), fields_of(Resources)),
    **dict.fromkeys(("strategy", "updateStrategy"), fields_of(UpdateStrategy)),
    "clusterSelector": masks.placeholder,
    "volumeClaimTemplates": fields_of(ClaimTemplate) | at("metadata.name", scalar),
    "components": _components,
    **dict.fromkeys(("nodeSelectorTerm", "patch"), masks.placeholder),
    "metadata": TEMPLATE_METADATA,
    "selector": SELECTOR,
    "spec": POD_SPEC,
}


def _mask_of(path: str) -> Fields:
    name = path.rpartition(".")[2]
    return at(path, TEMPLATE if name.lower().endswith("template") else _BY_NAME.get(name, scalar))


DAEMON_SET = merged(*map(_mask_of, under("spec", "template", "selector", "updateStrategy")))


def _job_status(fields: masks.Mask, status: Any) -> Any:
    """A status that is not empty stays so, since it shows that Kueue's webhook saw the job."""
    kept: Raw = masks.masked(status, fields)
    if isinstance(status, dict) and any(status.values()) and not any(kept.values()):
        kept[masks.REDACTED] = True
    return kept


def job_fields(kind: GroupKind) -> Fields:
    each = ALL_INTEGRATIONS[kind]
    paths = (*each.fields, each.suspend, each.deadline, each.priority_class, each.groups)
    fields = merged(
        {"spec": scalars("managedBy"), "status": {"phase": scalar, "conditions": states}},
        *(_mask_of(path) for path in paths if path),
        disruption.BY_KIND.get(kind, {}),
    )
    if kind == kinds.POD:
        status = fields_of(bound.PodStatus) | fields_of(ClaimStatuses)
        return fields | {"status": status | {"conditions": pod_conditions}}
    return fields | {"status": partial(_job_status, fields["status"])}
