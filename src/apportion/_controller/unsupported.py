"""What the cluster is set up to use, and the controller does not support."""

import logging
from collections.abc import Iterator

from apportion._controller.cache.sync import EngineSync
from apportion._manifests import kinds
from apportion._manifests.jobs.registry import LIVE_INTEGRATIONS
from apportion._manifests.objects import KUEUE

log = logging.getLogger(__name__)

_KUEUES_CHECKS = (f"{KUEUE}/provisioning-request", f"{KUEUE}/multikueue")
_FRAMEWORKS = {each.framework for each in LIVE_INTEGRATIONS.values()}


def warn_of_unsupported(sync: EngineSync) -> None:
    if "admit" not in sync.watched.stages:
        return
    if obj := sync.config.env.configured_by:
        log.info("read Kueue's configuration", extra={"from": obj.document.file or obj.subject})
    else:
        log.warning("found neither Kueue's ConfigMap nor --kueue-config, so Kueue's defaults apply")
    for feature, consequence in _unsupported(sync):
        log.warning(f"not supported by the controller: {consequence}", extra={"feature": feature})


def _unsupported(sync: EngineSync) -> Iterator[tuple[str, str]]:
    configuration = sync.config.env.configuration
    if others := sorted((configuration.frameworks or set()) - _FRAMEWORKS):
        yield "integrations.frameworks", f"nothing of these kinds is admitted: {', '.join(others)}"
    if configuration.manages_unlabelled:
        yield "manageJobsWithoutQueueName", "a Job that names no queue is left alone"
    if external := ", ".join(configuration.external_frameworks):
        yield "integrations.externalFrameworks", f"nothing of these kinds is admitted: {external}"
    if configuration.has_retention:
        yield "objectRetentionPolicies", "finished Workloads stay until their Jobs are deleted"
    for obj in sync.store.of(kinds.LOCAL_QUEUE):
        if obj.name == "default":
            yield obj.subject, "a Job that names no queue is not given this one"
    for obj in sync.store.of(kinds.ADMISSION_CHECK):
        if obj.raw.get("spec", {}).get("controllerName") in _KUEUES_CHECKS:
            yield obj.subject, "Kueue itself answers this check, so work will wait for it for ever"
    for obj in sync.store.of(kinds.FLAVOR):
        if obj.raw.get("spec", {}).get("topologyName"):
            yield obj.subject, "Jobs that would get a topology assignment are never admitted"
