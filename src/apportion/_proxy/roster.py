"""The backends of the moment, and which of them may take a request."""

import logging
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from apportion._proxy.backend import Backend, ModelCard
from apportion._route.picker import Picker

log = logging.getLogger(__name__)


class _Eligible(Struct, frozen=True):
    """The names of the backends that serve one model."""

    up: frozenset[str]
    resting: frozenset[str]


class Roster:
    """Every change of a backend's membership, models or health goes through here."""

    def __init__(self, picker: Picker) -> None:
        self.picker = picker
        self.backends: dict[str, Backend] = {}
        self.models: dict[str, ModelCard] = {}
        self._eligible: dict[str | None, _Eligible] = {}  # None: any model that nobody lists

    def replace(self, backends: Iterable[Backend]) -> None:
        former, self.backends = self.backends, {backend.name: backend for backend in backends}
        for name, backend in former.items():
            if self.backends.get(name) is not backend:
                log.info("%s left", name)
                backend.pool.retire()
                self.picker.forget(name)
        for name, backend in self.backends.items():
            if former.get(name) is not backend:
                log.info("%s joined", name)
        self.publish()
        self._gather_models()

    def publish(self) -> None:
        """Show the picker the latest gauges."""
        self.picker.update([backend.endpoint for backend in self.backends.values()])

    def set_models(self, backend: Backend, cards: Iterable[ModelCard]) -> None:
        models = {card.id: card for card in cards}
        # vLLM's `created` is the time of asking, so only the names tell of a change.
        if models.keys() != backend.models.keys():
            backend.models = models
            log.info("%s serves %s", backend.name, ", ".join(sorted(models)) or "any model")
            self._gather_models()

    def choices(self, model: str, tried: Collection[Backend]) -> Iterator[frozenset[str]]:
        """Sets of names to pick from, best first. A resting backend is better than none."""
        eligible = self._eligible_for(model)
        if not tried:
            yield eligible.up
            yield eligible.resting
            return
        spent = {backend.name for backend in tried}
        up = eligible.up - spent
        yield frozenset(name for name in up if not self.backends[name].health.suspect)
        yield up
        yield eligible.resting - spent

    def lacks(self, model: str) -> bool:
        """Whether the model is unknown, rather than out of reach for now."""
        live = [backend for backend in self.backends.values() if not backend.health.down]
        return bool(live) and model not in self.models and not any(b.serves(model) for b in live)

    def mark_down(self, backend: Backend, why: str) -> None:
        if not backend.health.down:
            log.warning("%s is down: %s", backend.name, why)
            backend.health.down = True
            self._eligible.clear()

    def mark_up(self, backend: Backend) -> None:
        log.info("%s is up again", backend.name)
        backend.health.down = False
        backend.health.clear()
        self.picker.forget(backend.name)  # most likely it restarted, with an empty cache
        self._eligible.clear()

    def blame(self, backend: Backend, why: str) -> None:
        if backend.health.strike():
            log.warning("%s rests for %g s: %s", backend.name, backend.health.rest, why)
            self._eligible.clear()

    def trust(self, backend: Backend) -> None:
        if backend.health.rest > 0:
            self._eligible.clear()
        backend.health.clear()

    def tick(self, seconds: float) -> None:
        for backend in self.backends.values():
            backend.pool.tick(seconds)
            if backend.health.rest > 0:
                backend.health.rest -= seconds
                if backend.health.rest <= 0:
                    self._eligible.clear()

    def _gather_models(self) -> None:
        self.models = {
            name: card
            for backend in self.backends.values()
            for name, card in backend.models.items()
        }
        self._eligible.clear()

    def _eligible_for(self, model: str) -> _Eligible:
        # Clients can make up names without end, so those share one entry.
        key = model if model in self.models or not model else None
        eligible = self._eligible.get(key)
        if eligible is None:
            serving = [backend for backend in self.backends.values() if backend.serves(model)]
            eligible = self._eligible[key] = _Eligible(
                up=frozenset(each.name for each in serving if each.health.state == "up"),
                resting=frozenset(each.name for each in serving if each.health.state == "resting"),
            )
        return eligible
