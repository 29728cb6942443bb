"""The job kinds. A new one is a module with an `INTEGRATIONS` table, listed here."""

from apportion._manifests import kinds
from apportion._manifests.jobs import (
    app_wrapper,
    apps,
    batch,
    job_set,
    kubeflow,
    leader_worker_set,
    ray,
    train_job,
    volcano,
)
from apportion._manifests.jobs.integration import Integration
from apportion._manifests.jobs.third_party import THIRD_PARTY
from apportion._manifests.kueue.configuration import Configuration
from apportion._manifests.objects import GroupKind

# Of two kinds with one name, a reference without an API group means the later.
_MODULES = (volcano, batch, apps, job_set, leader_worker_set, ray, train_job, kubeflow)
_PLAIN = {kind: each for module in _MODULES for kind, each in module.INTEGRATIONS.items()}

# The kinds that Kueue queues, and with them those that only Karmada knows.
INTEGRATIONS: dict[GroupKind, Integration] = {**_PLAIN, **app_wrapper.integrations(_PLAIN)}
ALL_INTEGRATIONS = INTEGRATIONS | THIRD_PARTY
WITH_CHILDREN = [kind for kind, each in INTEGRATIONS.items() if each.has_children]

# The kinds that the controller suspends and resumes.
LIVE_INTEGRATIONS = {kind: each for kind, each in INTEGRATIONS.items() if each.is_live}
# The kinds that make Workloads for groups of their Pods, which are gated one by one.
POD_GROUP_OWNERS = (kinds.STATEFUL_SET, leader_worker_set.KIND)
# The kinds of Kubernetes itself that make Pods.
BUILT_IN_OWNERS = (kinds.JOB, *(kind for kind in apps.INTEGRATIONS if kind != kinds.POD))
_DRIVEN = (*LIVE_INTEGRATIONS, *POD_GROUP_OWNERS, kinds.DEPLOYMENT, kinds.POD)


def driven_kinds(configuration: Configuration) -> dict[GroupKind, Integration]:
    """The kinds that the controller queues under a Configuration."""
    enabled = (kind for kind in _DRIVEN if configuration.enables(INTEGRATIONS[kind].framework))
    return {kind: INTEGRATIONS[kind] for kind in enabled}
