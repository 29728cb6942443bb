"""Which stages the cluster's APIs can serve now. One that is down stops no other."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from apportion._controller.cache.watched_kinds import CRDS, OPTIONAL, WATCHED, WatchedKinds
from apportion._controller.settings import ControllerSettings
from apportion._engine import STAGES
from apportion._kube.client import EVERYTHING, KubeClient, Selection
from apportion._kube.errors import KubeError, NotFound
from apportion._kube.resources import ApiResource
from apportion._kube.tasks import until
from apportion._manifests import kinds
from apportion._manifests.objects import GroupKind
from apportion._model.errors import InputError

log = logging.getLogger(__name__)

_SEE_RBAC = "see deploy/rbac.yaml for the rights"
_UNCHECKED = "reading the cluster"
_FIRST_ANSWER_SECONDS = 5  # that the other stages wait for a slow one
_CHECK_SECONDS = 15
_RECHECK_SECONDS = 2
_REDISCOVER_SECONDS = 5


class Discovery:
    """`problems` has each stage that is to run, with why it cannot, or with nothing.

    At the first answer, a lack of rights is an error. So is a lack of CRDs if the stage was asked
    for; otherwise the stage is left out until they are installed. Later, both may be an API server
    that is restarting.
    """

    def __init__(
        self, client: KubeClient, settings: ControllerSettings, config_map: Selection
    ) -> None:
        self.problems = dict.fromkeys(settings.stages or STAGES, _UNCHECKED)
        self._generation = 0
        self.denied: dict[GroupKind, ApiResource] = {}  # the `OPTIONAL` that we may not list
        self._client, self._settings = client, settings
        self._selections = {kinds.CONFIG_MAP: config_map}
        self._served: dict[str, dict[GroupKind, ApiResource]] = {}  # by stage
        self._answered: set[str] = set()

    def watched_kinds(self, stages: tuple[str, ...]) -> WatchedKinds:
        resources = {
            kind: resource
            for stage in stages
            for kind, resource in self._served.get(stage, {}).items()
            if not (kind == kinds.CONFIG_MAP and self._settings.kueue_config)
        }
        return WatchedKinds(stages, resources, self._selections)

    def has_changed(self) -> Callable[[], bool]:
        """A test of whether a kind has come or gone since this call."""
        since = self._generation
        return lambda: self._generation != since

    async def until_checked(self, seconds: float = _FIRST_ANSWER_SECONDS) -> None:
        await until(lambda: _UNCHECKED not in self.problems.values(), seconds)

    async def run(self, lagging: Callable[[], Collection[str]]) -> None:
        """Check each stage now, while it has a problem or lags, and whenever its CRDs change."""
        try:
            async with asyncio.TaskGroup() as group:
                for stage in list(self.problems):
                    group.create_task(self._follow(stage, lagging))
        except* InputError as errors:
            raise errors.exceptions[0] from None

    async def _follow(self, stage: str, lagging: Callable[[], Collection[str]]) -> None:
        while True:
            await self._check(stage)
            due = time.monotonic() + _REDISCOVER_SECONDS
            while True:
                await asyncio.sleep(_RECHECK_SECONDS)
                if self.problems.get(stage) or stage in lagging():
                    break
                if time.monotonic() > due:
                    due += _REDISCOVER_SECONDS
                    with suppress(KubeError):
                        if await self._discover(stage) != self._served[stage]:
                            break

    async def _check(self, stage: str) -> None:
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                served = await self._discover(stage)
                missing = _missing_crds(stage, served)
                problem = missing or await self._missing_rights(served)
        except (KubeError, TimeoutError) as error:
            if stage in self.problems:
                self._set(stage, f"its API is unavailable: {str(error) or 'timed out'}")
            return
        if self._served.setdefault(stage, served) != served:
            self._served[stage] = served
            self._generation += 1
            log.info(f"the kinds that the {stage} stage can watch have changed")
        is_first = stage not in self._answered
        self._answered.add(stage)
        if problem and is_first:
            if self._settings.stages or not missing:
                raise InputError(problem)
            log.warning(f"{problem}; running without it")
            del self.problems[stage]
        elif stage in self.problems or not missing:
            self._set(stage, problem)

    def _set(self, stage: str, problem: str) -> None:
        before, self.problems[stage] = self.problems.get(stage, _UNCHECKED), problem
        if problem and problem != before:
            log.error(f"the {stage} stage cannot run: {problem}")
        elif not problem and before not in ("", _UNCHECKED):
            log.info(f"the {stage} stage can run again")

    async def _discover(self, stage: str) -> dict[GroupKind, ApiResource]:
        """What the stage would watch now. A kind in use keeps its version."""
        known = self._served.get(stage, {})
        versions = {kind: resource.version for kind, resource in known.items()}
        found = await self._client.discover({group for group, _ in WATCHED[stage]}, versions)
        served = {kind: found[kind] for kind in WATCHED[stage] if kind in found}
        for kind in known.keys() - served.keys():
            with suppress(NotFound):  # A server that is starting lists only some of its APIs.
                await self._client.may_list(known[kind])
                served[kind] = known[kind]
        for kind in filter(OPTIONAL.__contains__, WATCHED[stage]):
            if (
                kind in served
                and kind not in known
                and not await self._client.may_list(served[kind])
            ):
                if kind not in self.denied:
                    log.warning(
                        f"you may not list {served[kind]}, so they are left alone; {_SEE_RBAC}"
                    )
                self.denied[kind] = served.pop(kind)
            else:
                self.denied.pop(kind, None)
        return served

    async def _missing_rights(self, served: Mapping[GroupKind, ApiResource]) -> str:
        denied = [
            str(resource)
            for kind, resource in served.items()
            if not (kind == kinds.CONFIG_MAP and self._settings.kueue_config)
            if not await self._client.may_list(resource, self._selections.get(kind, EVERYTHING))
        ]
        return f"you may not list {', '.join(sorted(denied))}; {_SEE_RBAC}" if denied else ""


def _missing_crds(stage: str, served: Collection[GroupKind]) -> str:
    missing = [f"{plural}.{kind[0]}" for kind, plural in CRDS[stage].items() if kind not in served]
    problem = f"the {stage} stage needs CRDs that the cluster lacks: {', '.join(missing)}"
    return problem if missing else ""
