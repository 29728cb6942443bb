"""The picker: a policy, the pool that it reads, and the life of each pick."""

from collections.abc import Iterable, Mapping, Set
from random import Random
from typing import Any

from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._route.candidates import Candidates
from apportion._route.config import read_profile
from apportion._route.custom import CustomFilter, CustomScorer, FilterFunction, ScoreFunction
from apportion._route.pool import Group, Member, Pool, Scores
from apportion._route.profile import MAX_WEIGHT, Profile, Weighted, default_profile
from apportion._route.values import Endpoint, Request, prompt_bytes


def _by_name(group: Group, totals: Scores) -> dict[str, float]:
    return dict(zip((each.name for each in group.endpoints), map(float, totals), strict=True))


class Pick:
    """One request's endpoint. Made by `Picker.pick`, and in flight until `Picker.finish`."""

    __slots__ = (
        "_decoding",
        "_finished",
        "_group",
        "_member",
        "_totals",
        "endpoint",
        "reply_headers",
        "uncached_tokens",
    )

    def __init__(self, member: Member, uncached_tokens: int, group: Group, totals: Scores) -> None:
        self.endpoint = member.endpoint.name
        self.uncached_tokens = uncached_tokens  # what the endpoint is thought to have to prefill
        self.reply_headers: dict[str, str] = {}  # to add to the reply, such as a session token
        self._member = member
        self._group = group
        self._totals = totals
        self._decoding = self._finished = False

    @property
    def scores(self) -> dict[str, float]:
        """The totals that this pick was made from."""
        return _by_name(self._group, self._totals)

    def __repr__(self) -> str:
        return f"Pick(endpoint={self.endpoint!r}, uncached_tokens={self.uncached_tokens})"


class Picker:
    """Chooses an endpoint for each request. Make one with `from_config`; use it from one thread."""

    def __init__(self, profile: Profile, seed: int | None) -> None:
        self._profile = profile
        self._pool = Pool(profile.prefix)
        self._chance = Random(seed)

    @classmethod
    def from_config(
        cls,
        config: Mapping[str, Any] | None = None,
        seed: int | None = None,
        *,
        filters: Iterable[FilterFunction] = (),
        scorers: Iterable[tuple[ScoreFunction, float]] = (),
    ) -> "Picker":
        """A picker for an llm-d EndpointPickerConfig, or with our default policy for None.

        `filters` and `scorers` (each with its weight) are functions of a request and an endpoint
        that join those of the policy. A config that cannot be followed raises a ValueError.
        """
        profile = default_profile() if config is None else read_profile(config)
        added = [Weighted(CustomScorer(function), weight) for function, weight in scorers]
        if not all(abs(each.weight) <= MAX_WEIGHT for each in added):
            raise InputError("a weight must be a finite number", field="scorers")
        # Users' filters go first, so that prefix affinity narrows only what they allow.
        profile = replace(
            profile,
            filters=(*map(CustomFilter, filters), *profile.filters),
            scorers=(*profile.scorers, *added),
        )
        return cls(profile, seed)

    def update(self, endpoints: Iterable[Endpoint]) -> None:
        """Give all the endpoints anew. Those that stay keep their prefixes and in-flight counts."""
        self._pool.update(endpoints)

    def scores(self, request: Request, among: Set[str] | None = None) -> dict[str, float]:
        """The total of each endpoint that passes the filters. Changes nothing."""
        candidates = Candidates(request, self._pool, self._pool.group(among))
        totals = self._profile.totals(candidates, None)
        return _by_name(candidates.group, totals)

    def pick(self, request: Request, among: Set[str] | None = None) -> Pick:
        """Choose an endpoint, from those named in `among` if it is given, or raise NoEndpoint.

        The endpoint holds the prompt, and has the request in flight, from this moment.
        """
        pool, profile = self._pool, self._profile
        candidates = Candidates(request, pool, pool.group(among))
        totals = profile.totals(candidates, self._chance)
        member = candidates.group.members[profile.chooser.choose(totals, self._chance)]
        pick = Pick(member, candidates.uncached_tokens_at(member.slot), candidates.group, totals)
        for scorer, _ in profile.scorers:
            scorer.picked(candidates, member.endpoint)
            if headers := scorer.reply_headers(member.endpoint):
                pick.reply_headers.update(headers)
        pool.index.add(request.model, candidates.indexed, member.slot)
        pool.start(member, pick.uncached_tokens)
        return pick

    def first_token(self, pick: Pick) -> None:
        """The prompt is prefilled, and leaves the endpoint's backlog. Safe to repeat."""
        if pick._member.present and not (pick._decoding or pick._finished):
            pick._decoding = True
            self._pool.first_token(pick._member, pick.uncached_tokens)

    def finish(self, pick: Pick) -> None:
        """The request is over, however it ended. Safe to repeat."""
        if pick._member.present and not pick._finished:
            pick._finished = True
            self._pool.finish(pick._member, pick.uncached_tokens, pick._decoding)

    def record(self, request: Request, name: str) -> None:
        """The endpoint now holds this prompt. One that is not in the pool is passed over."""
        if member := self._pool.members.get(name):
            index = self._pool.index
            index.add(request.model, index.indexed_part(prompt_bytes(request)), member.slot)

    def forget(self, name: str) -> None:
        """The endpoint restarted, so it holds no prompts."""
        if member := self._pool.members.get(name):
            self._pool.forget(member)

    def in_flight(self, name: str) -> int:
        """How many picks of the endpoint are not finished."""
        member = self._pool.members.get(name)
        return int(self._pool.in_flight[member.slot]) if member else 0
