"""The models that a client may see. Each backend's own key check decides."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from apportion._proxy.backend import Backend, ModelCard
from apportion._proxy.exchange import MAX_DELIVERIES, no_endpoint
from apportion._proxy.http.answers import Refusal
from apportion._proxy.http.fields import HeaderView
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.pages import KEY_REFUSED, PAGE_ABSENT, FetchedPage, PageFetcher
from apportion._proxy.roster import Roster

# These are about the client's own body and reply. Any other header may hold its key.
_NOT_CREDENTIALS = ("accept", "content-", "if-", "range")


class _ModelId(msgspec.Struct):
    id: str


class _ModelList(msgspec.Struct):
    data: list[dict[str, object]] | None = None


def read_models(page: bytes) -> list[ModelCard] | None:
    """The models and adapters on a `/v1/models` page, or None if it is not one."""
    try:
        return [_card(entry) for entry in msgspec.json.decode(page, type=_ModelList).data or ()]
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _card(entry: dict[str, object]) -> ModelCard:
    try:
        return msgspec.convert(entry, ModelCard)
    except msgspec.ValidationError:
        return ModelCard(id=msgspec.convert(entry, _ModelId).id)


class ModelCatalog:
    def __init__(self, roster: Roster, fetcher: PageFetcher) -> None:
        self._roster = roster
        self._fetcher = fetcher

    async def visible_to(self, request: HttpRequest) -> dict[str, ModelCard]:
        """The models that backends list for this client. Raises Refusal if none of them will."""
        cards: dict[str, ModelCard] = {}
        replicas = defaultdict[object, list[Backend]](list)
        for backend in self._roster.backends.values():
            if backend.lists_without_key:
                cards |= backend.models
            elif not backend.health.down:
                replicas[frozenset(backend.models) or backend].append(backend)
        headers = {
            name: value
            for name, value in HeaderView(request.fields.forwarded).items()
            if not name.startswith(_NOT_CREDENTIALS)
        }
        pages = await asyncio.gather(*(self._ask(each, headers) for each in replicas.values()))
        for page in pages:
            if page.status == 200:
                cards |= {card.id: card for card in read_models(page.body) or ()}
        statuses = {page.status for page in pages}
        if cards or 200 in statuses:
            return cards
        if refused := statuses & KEY_REFUSED:
            message = "The endpoints did not accept this API key."
            raise Refusal(min(refused), "invalid_api_key", message, b"www-authenticate: Bearer\r\n")
        if statuses - PAGE_ABSENT or not self._roster.ready:
            raise no_endpoint()
        return cards

    async def _ask(self, replicas: list[Backend], headers: Mapping[str, str]) -> FetchedPage:
        """One of the backends that list the same models answers for them all."""
        answer = FetchedPage()
        for backend in sorted(replicas, key=lambda each: each.health.suspect)[:MAX_DELIVERIES]:
            page = await self._fetcher.get(backend.target.address, "/v1/models", headers)
            if page.status == 200:
                return page
            if answer.status not in KEY_REFUSED:
                answer = page
        return answer
