"""Where the controller gets Kueue's Configuration: a file, or else Kueue's ConfigMap."""

import logging
from pathlib import Path

from apportion._files import Document, read_documents
from apportion._files.schema import Raw
from apportion._kube.client import KubeClient, only
from apportion._kube.informer import Informer
from apportion._kube.resources import CONFIG_MAPS, Key
from apportion._manifests import kinds
from apportion._manifests.kueue.configuration import read_configuration
from apportion._manifests.kueue.installation import CONFIG_MAP_NAME
from apportion._manifests.objects import Object
from apportion._model.errors import InputError

log = logging.getLogger(__name__)

_KEPT = "keeping the last good configuration for as long as this process runs"


class ConfigMapWatch:
    """Keeps the last good version of Kueue's ConfigMap, on a standby too.

    `problem` is set while it is broken and no good version has been seen.
    """

    def __init__(self, client: KubeClient, namespace: str) -> None:
        self.last_good: Object | None = None
        self.problem = ""
        selection = only(Key(namespace, CONFIG_MAP_NAME))
        self.informer = Informer(client, CONFIG_MAPS, self._observe, selection)

    def _observe(self, key: Key, raw: Raw | None) -> None:
        self.problem = ""
        if raw is None:
            if self.last_good:
                log.warning(f"Kueue's ConfigMap {key} was deleted; {_KEPT}")
            return
        obj = Object.of(Document(raw))
        try:
            read_configuration(obj, [])
            self.last_good = obj
        except InputError as error:
            problem = f"Kueue's ConfigMap {key} cannot be read: {error.field}: {error.problem}"
            self.problem = "" if self.last_good else problem
            log.error(self.problem or f"{problem}; {_KEPT}")


def read_configuration_file(path: Path) -> Object:
    """A file of Kueue's Configuration, or of the ConfigMap that holds it."""
    for obj in map(Object.of, read_documents(path)):
        if obj.group_kind in (kinds.CONFIGURATION, kinds.CONFIG_MAP):
            read_configuration(obj, [])
            return obj
    raise InputError("expected Kueue's Configuration, or its ConfigMap", file=str(path))
