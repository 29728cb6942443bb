"""The models that a client may see. Each backend's own key check decides."""

import asyncio
from collections import defaultdict

from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.backends.model_cards import ModelCard, read_models
from apportion._proxy.backends.pages import KEY_REFUSED, PAGE_ABSENT, FetchedPage, PageFetcher
from apportion._proxy.director import no_endpoint
from apportion._proxy.exchange import MAX_DELIVERIES
from apportion._proxy.http.answers import Refusal
from apportion._proxy.http.requests import HttpRequest

# These are about the client's own body and reply. Any other header may hold its key.
_NOT_CREDENTIALS = ("accept", "content-", "if-", "range")


async def visible_models(
    request: HttpRequest, backends: BackendSet, fetcher: PageFetcher
) -> dict[str, ModelCard]:
    """The models that backends list for this client. Raises Refusal if none of them will."""
    cards: dict[str, ModelCard] = {}
    replicas = defaultdict[object, list[Backend]](list)
    for backend in backends.by_name.values():
        if backend.lists_without_key:
            cards |= backend.models
        elif not backend.health.down:
            replicas[frozenset(backend.models) or backend].append(backend)
    sent = request.headers.items()
    headers = {name: value for name, value in sent if not name.startswith(_NOT_CREDENTIALS)}
    pages = await asyncio.gather(*(_fetch(fetcher, each, headers) for each in replicas.values()))
    for page in pages:
        if page.status == 200:
            cards |= {card.id: card for card in read_models(page.body) or ()}
    statuses = {page.status for page in pages}
    if cards or 200 in statuses:
        return cards
    if refused := statuses & KEY_REFUSED:
        message = "The endpoints did not accept this API key."
        raise Refusal(min(refused), "invalid_api_key", message, b"www-authenticate: Bearer\r\n")
    if statuses - PAGE_ABSENT or not backends.ready:
        raise no_endpoint()
    return cards


async def _fetch(
    fetcher: PageFetcher, replicas: list[Backend], headers: dict[str, str]
) -> FetchedPage:
    """One of the backends that list the same models answers for them all."""
    answer = FetchedPage()
    for backend in sorted(replicas, key=lambda each: each.health.suspect)[:MAX_DELIVERIES]:
        page = await fetcher.get(backend.spec.address, "/v1/models", headers)
        if page.status == 200:
            return page
        if answer.status not in KEY_REFUSED:
            answer = page
    return answer
