"""Which stages the cluster's APIs can serve now. One that is down stops no other."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import count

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
_TURNS_PER_SEARCH = 3  # for new CRDs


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
        await self._check(stage)
        for turn in count(1):
            await asyncio.sleep(_RECHECK_SECONDS)
            is_amiss = self.problems.get(stage) or stage in lagging()  # as once a CRD has gone
            if is_amiss or (turn % _TURNS_PER_SEARCH == 0 and await self._has_new_kind(stage)):
                await self._check(stage)

    async def _has_new_kind(self, stage: str) -> bool:
        lacking = set(WATCHED[stage]) - self._served.get(stage, {}).keys()
        with suppress(KubeError):
            found = await self._client.discover({group for group, _ in lacking}) if lacking else {}
            new = (found[kind] for kind in lacking & found.keys())
            return any(await asyncio.gather(*map(self._client.may_list, new)))
        return False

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
        denied = await self._denied({k: each for k, each in served.items() if k in OPTIONAL})
        for kind in denied.keys() - self.denied.keys():
            log.warning(f"you may not list {denied[kind]}, so none is queued; {_SEE_RBAC}")
        for kind in WATCHED[stage]:  # in place, since the preflight holds it too
            self.denied.pop(kind, None)
        self.denied.update(denied)
        return {kind: each for kind, each in served.items() if kind not in denied}

    async def _missing_rights(self, served: Mapping[GroupKind, ApiResource]) -> str:
        unread = (*OPTIONAL, *([kinds.CONFIG_MAP] if self._settings.kueue_config else []))
        denied = await self._denied({k: each for k, each in served.items() if k not in unread})
        listed = ", ".join(sorted(map(str, denied.values())))
        return f"you may not list {listed}; {_SEE_RBAC}" if denied else ""

    async def _denied(self, wanted: dict[GroupKind, ApiResource]) -> dict[GroupKind, ApiResource]:
        selections = (self._selections.get(kind, EVERYTHING) for kind in wanted)
        answers = await asyncio.gather(*map(self._client.may_list, wanted.values(), selections))
        return {kind: wanted[kind] for kind, may in zip(wanted, answers, strict=True) if not may}


def _missing_crds(stage: str, served: Collection[GroupKind]) -> str:
    missing = [f"{plural}.{kind[0]}" for kind, plural in CRDS[stage].items() if kind not in served]
    problem = f"the {stage} stage needs CRDs that the cluster lacks: {', '.join(missing)}"
    return problem if missing else ""
