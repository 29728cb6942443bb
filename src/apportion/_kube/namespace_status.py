"""What tells a namespace's users why their work waits: Events, and Kueue's visibility API."""

from itertools import count

from apportion._files.schema import Raw
from apportion._kube.client import KubeClient
from apportion._kube.errors import ApiError
from apportion._kube.resources import ApiResource, Key
from apportion._manifests import kinds, recorded
from apportion._manifests.redaction.masks import fields_of, masked

_GROUP, _KIND = kinds.PENDING_WORKLOADS
_QUEUES = [ApiResource(_GROUP, each, "localqueues", _KIND, True) for each in ("v1beta2", "v1beta1")]
_FIELDS = fields_of(recorded.PendingWorkloads)
_PAGE = 1000  # Kueue's default


async def pending_workloads(client: KubeClient, queue: Key) -> Raw | None:
    """The places in line of a LocalQueue's Workloads, or None if the API is absent or closed."""
    for resource in _QUEUES:
        items: list[Raw] = []
        try:
            for offset in count(0, _PAGE):
                query = {"offset": str(offset), "limit": str(_PAGE)}
                page = await client.get(resource, queue, "pendingworkloads", **query)
                found = masked(page, _FIELDS).get("items") or []
                items += found
                if len(found) < _PAGE:
                    break
        except ApiError:
            continue
        metadata = {"namespace": queue.namespace, "name": queue.name}
        return {
            "apiVersion": resource.api_version,
            "kind": _KIND,
            "metadata": metadata,
            "items": items,
        }
    return None
