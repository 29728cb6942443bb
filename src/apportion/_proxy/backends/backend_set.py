"""The current backends, and which of them may take a request."""

import logging
from collections.abc import Callable, Collection, Iterable

from apportion._proxy.backends.backend import FAILURES_TO_EJECT, HUNG_AFTER, Backend
from apportion._proxy.backends.endpoint_metrics import EndpointMetrics
from apportion._proxy.backends.model_cards import ModelCard
from apportion._proxy.settings import Address
from apportion._route.picker import Picker

log = logging.getLogger(__name__)

_Eligible = tuple[frozenset[str], frozenset[str]]  # those up and those ejected, that serve a model


class BackendSet:
    """Every change of a backend's membership, models or health goes through here."""

    def __init__(self, picker: Picker) -> None:
        self.picker = picker
        self.by_name: dict[str, Backend] = {}
        # The clients, by key and address, that each backend has failed since it last served one.
        self.failed_clients: dict[Backend, set[int]] = {}
        self.by_address: dict[Address, Backend] = {}
        self.on_change: Callable[[], None] = lambda: None  # of what a pick is made from
        self._draining: list[Backend] = []
        self._model_names: set[str] = set()
        self._eligible: dict[str | None, _Eligible] = {}  # None: any model that nobody lists

    @property
    def ready(self) -> bool:
        """Whether any backend could be sent a request."""
        return not all(backend.health.down for backend in self.by_name.values())

    def shown(self) -> dict[str, Backend]:
        """The backends as an operator sees them: with those that left and still reply."""
        shown = dict(self.by_name)
        for backend in self._draining:
            name = backend.name
            while name in shown:  # another has taken it
                name += "-draining"
            if backend.in_flight:
                shown[name] = backend
        return shown

    def replace(self, backends: Iterable[Backend]) -> None:
        former, self.by_name = self.by_name, {backend.name: backend for backend in backends}
        for name, backend in former.items():
            if self.by_name.get(name) is not backend:
                backend.left = True
                if backend.in_flight:
                    log.info("%s left, and is draining %d requests", backend, backend.in_flight)
                    self._draining.append(backend)
                else:
                    log.info("%s left", backend)
                self.failed_clients.pop(backend, None)
                # Metrics that no longer change would look like a hang.
                backend.observe(backend.spec, EndpointMetrics())
                backend.pool.retire()
                self.picker.forget(name)
        for name, backend in self.by_name.items():
            if former.get(name) is not backend:
                log.info("%s joined", backend)
        self.by_address = {each.spec.address: each for each in self.by_name.values()}
        self.publish()
        self._index_models()

    def publish(self) -> None:
        """Give the picker the backends' latest metrics."""
        self.picker.update([backend.endpoint for backend in self.by_name.values()])
        self.on_change()

    def set_models(self, backend: Backend, cards: Iterable[ModelCard]) -> None:
        models = {card.id: card for card in cards}
        names = frozenset(models).union(*(card.aliases for card in models.values()))
        # vLLM's `created` is the time of asking, so only the names tell of a change.
        if names != backend.model_names:
            backend.models, backend.model_names = models, names
            log.info("%s serves %s", backend, ", ".join(sorted(names)) or "any model")
            self._index_models()

    def eligible(self, model: str) -> _Eligible:
        """Sets of names to pick from, best first. An ejected backend is better than none."""
        return self._eligible.get(model) or self._eligible_for(model)

    def choices(self, model: str, tried: Collection[Backend]) -> list[frozenset[str]]:
        """As `eligible`, for a request that some have failed."""
        tried_names = {backend.name for backend in tried}
        up, ejected = (names - tried_names for names in self.eligible(model))
        return [
            frozenset(name for name in up if not self.by_name[name].health.suspect),
            up,
            ejected,
        ]

    def choices_for_client(self, model: str, client: int) -> list[frozenset[str]]:
        """As `eligible`, but first without those that have failed this client."""
        up, ejected = self.eligible(model)
        failed = {each.name for each, clients in self.failed_clients.items() if client in clients}
        return [up - failed, up, ejected]

    def is_unknown_model(self, model: str) -> bool:
        """Whether the model is unknown, rather than only unreachable for now."""
        live = [backend for backend in self.by_name.values() if not backend.health.down]
        known = self._listed_name(model) is not None
        return bool(live) and not known and not any(each.serves(model) for each in live)

    def mark_down(self, backend: Backend, why: str) -> None:
        if not backend.health.down:
            log.warning("%s is down: %s", backend, why)
            backend.health.down = True
            self._changed()

    def mark_up(self, backend: Backend) -> None:
        log.info("%s is up again", backend)
        backend.health.down = False
        backend.health.clear()
        self.failed_clients.pop(backend, None)
        self.picker.forget(backend.name)  # most likely it restarted, with an empty cache
        self._changed()

    def count_failure(self, backend: Backend, why: str, count: int = 1) -> None:
        """Count a failure that is known to be the backend's. The last one up is never ejected."""
        up, _ = self.eligible("")
        if backend.health.add_failures(count) and up - {backend.name}:
            backend.health.eject()
            log.warning("%s is ejected for %g s: %s", backend, backend.health.ejected_for, why)
            self._changed()

    def failed(self, backend: Backend, client: int) -> None:
        """Record a failure that cannot be retried: it may be the backend's or the request's.

        The client's next requests go elsewhere, and how they end shows whose it was.
        """
        if self.by_name.get(backend.name) is not backend:
            return
        backend.health.suspect = True
        clients = self.failed_clients.setdefault(backend, set())
        clients.add(client)
        if len(clients) >= FAILURES_TO_EJECT:
            del self.failed_clients[backend]
            why = "it left several clients without a whole reply"
            self.count_failure(backend, why, len(clients))

    def served(self, backend: Backend, model: str, client: int | None) -> None:
        """Record a whole reply. Others that failed this client were at fault, unless it did too."""
        if backend.health.ejected_for > 0:
            self._changed()
        backend.health.clear()
        failed_here_too = client in self.failed_clients.pop(backend, ())
        for other, clients in list(self.failed_clients.items()):
            if client in clients and other.serves(self._listed_name(model) or model):
                clients.remove(client)
                if not clients:
                    del self.failed_clients[other]
                if not failed_here_too:
                    why = "it left a client without a whole reply, and another did not"
                    self.count_failure(other, why)

    def tick(self, seconds: float) -> None:
        for backend in [each for each in self._draining if not each.in_flight]:
            log.info("%s has drained", backend)
            self._draining.remove(backend)
        for backend in self.by_name.values():
            backend.pool.tick(seconds)
            health = backend.health
            health.since_reply += seconds
            if health.unanswered_for is not None:
                health.unanswered_for += seconds
                if health.hung:
                    self.mark_down(backend, f"it has answered nothing for {HUNG_AFTER:g} s")
            if health.ejected_for > 0:
                health.ejected_for -= seconds
                if health.ejected_for <= 0:
                    self._changed()

    def _changed(self) -> None:
        self._eligible.clear()
        self.on_change()

    def _index_models(self) -> None:
        self._model_names = {name for each in self.by_name.values() for name in each.model_names}
        self._changed()

    def _listed_name(self, model: str) -> str | None:
        """The name under which backends list a model, or None if none does."""
        if model in self._model_names or not model:
            return model
        base, _, adapter = model.partition(":")  # how SGLang's clients name an adapter
        return adapter if adapter in self._model_names and base in self._model_names else None

    def _eligible_for(self, model: str) -> _Eligible:
        # Unlisted names share one entry, or clients could grow this cache without bound.
        key = self._listed_name(model)
        eligible = self._eligible.get(key)
        if eligible is None:
            serving = [each for each in self.by_name.values() if each.serves(key or model)]
            eligible = self._eligible[key] = (
                frozenset(each.name for each in serving if each.health.state == "up"),
                frozenset(each.name for each in serving if each.health.state == "ejected"),
            )
        return eligible
