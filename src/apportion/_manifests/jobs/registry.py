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
from apportion._manifests.objects import GroupKind

# Of two kinds with one name, a reference without an API group means the later.
_MODULES = (volcano, batch, apps, job_set, leader_worker_set, ray, train_job, kubeflow)
_PLAIN = {kind: each for module in _MODULES for kind, each in module.INTEGRATIONS.items()}

# The kinds that Kueue queues, and with them those that only Karmada knows.
INTEGRATIONS: dict[GroupKind, Integration] = {**_PLAIN, **app_wrapper.integrations(_PLAIN)}
ALL_INTEGRATIONS = INTEGRATIONS | THIRD_PARTY
WITH_CHILDREN = [kind for kind, each in INTEGRATIONS.items() if each.has_children]

# The kinds that the controller starts and stops.
LIVE_INTEGRATIONS = {kind: each for kind, each in INTEGRATIONS.items() if each.is_live}
# With those, the built-in kinds that keep Pods running: the owners that the controller watches.
LIVE_OWNERS = (*LIVE_INTEGRATIONS, *(kind for kind in apps.INTEGRATIONS if kind != kinds.POD))
