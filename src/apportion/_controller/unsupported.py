"""What the cluster is set up to use, and the controller does not support."""

import logging
from collections.abc import Iterator

from apportion._controller.cache.sync import EngineSync
from apportion._manifests import kinds
from apportion._manifests.jobs.registry import driven_kinds
from apportion._manifests.objects import KUEUE

log = logging.getLogger(__name__)

_KUEUES_CHECKS = (f"{KUEUE}/provisioning-request", f"{KUEUE}/multikueue")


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
    driven = {each.framework for each in driven_kinds(configuration).values()}
    if others := sorted((configuration.frameworks or set()) - driven):
        yield "integrations.frameworks", f"nothing of these kinds is admitted: {', '.join(others)}"
    for obj in sync.store.of(kinds.ADMISSION_CHECK):
        if obj.raw.get("spec", {}).get("controllerName") in _KUEUES_CHECKS:
            yield obj.subject, "Kueue itself answers this check, so work will wait for it for ever"
