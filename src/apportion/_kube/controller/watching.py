"""Filling a store from the cluster, and keeping it filled."""

import asyncio
from functools import partial

from apportion._files.schema import Raw
from apportion._kube.client import EVERYTHING, Client, Selection
from apportion._kube.controller.sources import Sources
from apportion._kube.controller.store import Store
from apportion._kube.informer import Informer
from apportion._kube.resources import Key
from apportion._manifests import kinds
from apportion._manifests.kueue.configuration import CONFIG_MAP_NAME
from apportion._manifests.objects import GroupKind
from apportion._model.errors import InputError

_SELECTIONS = {kinds.CONFIG_MAP: Selection(fields=f"metadata.name={CONFIG_MAP_NAME}")}
_POLL_SECONDS = 0.1


class Watches:
    def __init__(self, client: Client, sources: Sources, store: Store) -> None:
        self.informers = [
            Informer(
                client, resource, partial(_tell, store, kind), _SELECTIONS.get(kind, EVERYTHING)
            )
            for kind, resource in sources.resources.items()
        ]

    @property
    def are_current(self) -> bool:
        return all(each.current for each in self.informers)

    async def until_current(self) -> None:
        while not self.are_current:
            await asyncio.sleep(_POLL_SECONDS)


async def check_rights(client: Client, sources: Sources) -> None:
    """Asked only at the start: later on, a restarting API server denies everything for a moment."""
    resources = sources.resources.items()
    answers = await asyncio.gather(
        *(client.may_list(each, _SELECTIONS.get(kind, EVERYTHING)) for kind, each in resources)
    )
    denied = [str(each) for (_, each), may in zip(resources, answers, strict=True) if not may]
    if denied:
        problem = f"you may not list {', '.join(sorted(denied))}"
        raise InputError(f"{problem}; see deploy/rbac.yaml for the rights")


async def list_first(informers: list[Informer]) -> None:
    """Raises the first failure, once no list is under way any more."""
    results = await asyncio.gather(*(each.sync() for each in informers), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result


def _tell(store: Store, kind: GroupKind, key: Key, raw: Raw | None) -> None:
    store.watched((*kind, *key), raw)
