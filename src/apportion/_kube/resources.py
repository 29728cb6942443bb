"""The API's resources, and the names of their objects."""

from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct

from apportion._files.schema import Raw


class Key(NamedTuple):
    namespace: str  # empty for an object of the whole cluster
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def key_of(obj: Raw) -> Key:
    metadata = obj["metadata"]
    return Key(metadata.get("namespace", ""), metadata.get("name", ""))


class ApiResource(Struct, frozen=True):
    group: str  # empty for the core group
    version: str
    plural: str
    kind: str
    namespaced: bool

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        path = version_path(self.group, self.version)
        if namespace and self.namespaced:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return f"{path}/{subresource}" if subresource else path

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


def version_path(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


CONFIG_MAPS = ApiResource("", "v1", "configmaps", "ConfigMap", namespaced=True)
EVENTS = ApiResource("", "v1", "events", "Event", namespaced=True)
PODS = ApiResource("", "v1", "pods", "Pod", namespaced=True)
LEASES = ApiResource("coordination.k8s.io", "v1", "leases", "Lease", namespaced=True)
