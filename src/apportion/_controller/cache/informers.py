"""Filling a store from the cluster, and keeping it filled."""

from collections.abc import Callable
from functools import partial

from apportion._controller.cache.watched_kinds import WatchedKinds
from apportion._files.schema import Raw
from apportion._kube.client import EVERYTHING, KubeClient
from apportion._kube.informer import Informer
from apportion._kube.resources import Key
from apportion._manifests.objects import GroupKind, Ref

OnWatched = Callable[[Ref, Raw | None], None]


class Informers:
    def __init__(self, client: KubeClient, watched: WatchedKinds, on_watched: OnWatched) -> None:
        self.informers = [
            Informer(
                client,
                resource,
                partial(_tell, on_watched, kind),
                watched.selections.get(kind, EVERYTHING),
            )
            for kind, resource in watched.resources.items()
        ]

    @property
    def are_current(self) -> bool:
        return all(each.current for each in self.informers)


def _tell(on_watched: OnWatched, kind: GroupKind, key: Key, raw: Raw | None) -> None:
    on_watched((*kind, *key), raw)
