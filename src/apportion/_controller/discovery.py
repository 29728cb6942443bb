"""Which stages the cluster's APIs can serve now. One that is down stops no other."""

import asyncio
import logging
from collections.abc import Callable, Collection

from apportion._controller.cache.watched_kinds import CRDS, WATCHED, WatchedKinds
from apportion._controller.settings import ControllerSettings
from apportion._engine import STAGES
from apportion._kube.client import EVERYTHING, KubeClient, Selection
from apportion._kube.errors import KubeError
from apportion._kube.resources import ApiResource
from apportion._kube.tasks import until
from apportion._manifests import kinds
from apportion._manifests.objects import GroupKind
from apportion._model.errors import InputError

log = logging.getLogger(__name__)

_UNCHECKED = "reading the cluster"
_FIRST_ANSWER_SECONDS = 5  # that the other stages wait for a slow one
_CHECK_SECONDS = 15
_RECHECK_SECONDS = 2


class Discovery:
    """`problems` has each stage that is to run, with why it cannot, or with nothing.

    At the first answer, a lack of rights is an error. So is a lack of CRDs if the stage was asked
    for; otherwise the stage is left out. Later, both may be an API server that is restarting.
    """

    def __init__(
        self, client: KubeClient, settings: ControllerSettings, config_map: Selection
    ) -> None:
        self.problems = dict.fromkeys(settings.stages or STAGES, _UNCHECKED)
        self._client, self._settings = client, settings
        self._selections = {kinds.CONFIG_MAP: config_map}
        self._served: dict[GroupKind, ApiResource] = {}
        self._answered: set[str] = set()

    def watched_kinds(self, stages: tuple[str, ...]) -> WatchedKinds:
        resources = {
            kind: self._served[kind]
            for stage in stages
            for kind in WATCHED[stage]
            if kind in self._served
            if not (kind == kinds.CONFIG_MAP and self._settings.kueue_config)
        }
        return WatchedKinds(stages, resources, self._selections)

    async def until_checked(self) -> None:
        await until(lambda: _UNCHECKED not in self.problems.values(), _FIRST_ANSWER_SECONDS)

    async def run(self, lagging: Callable[[], Collection[str]]) -> None:
        """Check each stage now, and again while it has a problem or its watches lag."""
        try:
            async with asyncio.TaskGroup() as group:
                for stage in self.problems:
                    group.create_task(self._follow(stage, lagging))
        except* InputError as errors:
            raise errors.exceptions[0] from None
        raise InputError("no stage can run")

    async def _follow(self, stage: str, lagging: Callable[[], Collection[str]]) -> None:
        await self._check(stage)
        while stage in self.problems:
            await asyncio.sleep(_RECHECK_SECONDS)
            if self.problems[stage] or stage in lagging():
                await self._check(stage)

    async def _check(self, stage: str) -> None:
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                missing = await self._missing_crds(stage)
                problem = missing or await self._missing_rights(stage)
        except (KubeError, TimeoutError) as error:
            self._set(stage, f"its API is unavailable: {str(error) or 'timed out'}")
            return
        if problem and stage not in self._answered:
            if self._settings.stages or not missing:
                raise InputError(problem)
            log.warning(f"{problem}; running without it")
            del self.problems[stage]
            return
        self._answered.add(stage)
        self._set(stage, problem)

    def _set(self, stage: str, problem: str) -> None:
        before, self.problems[stage] = self.problems[stage], problem
        if problem and problem != before:
            log.error(f"the {stage} stage cannot run: {problem}")
        elif not problem and before not in ("", _UNCHECKED):
            log.info(f"the {stage} stage can run again")

    async def _missing_crds(self, stage: str) -> str:
        if stage not in self._answered:
            self._served |= await self._client.discover({group for group, _ in WATCHED[stage]})
        needed = CRDS[stage].items()
        missing = [f"{plural}.{kind[0]}" for kind, plural in needed if kind not in self._served]
        problem = f"the {stage} stage needs CRDs that the cluster lacks: {', '.join(missing)}"
        return problem if missing else ""

    async def _missing_rights(self, stage: str) -> str:
        denied = [
            str(resource)
            for kind, resource in self.watched_kinds((stage,)).resources.items()
            if not await self._client.may_list(resource, self._selections.get(kind, EVERYTHING))
        ]
        problem = f"you may not list {', '.join(sorted(denied))}"
        return f"{problem}; see deploy/rbac.yaml for the rights" if denied else ""
