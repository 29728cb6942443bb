"""All that the proxy knows about one model server."""

import ssl
from collections import Counter

from msgspec import Struct

from apportion._proxy.gauges import Gauges
from apportion._proxy.http.fields import ENDPOINT_HEADER
from apportion._proxy.targets import Target
from apportion._proxy.upstream import ConnectionPool
from apportion._route.values import Endpoint

_STRIKES = 3
_FIRST_REST = 1.0
_LONGEST_REST = 16.0


class ModelCard(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """An entry of `/v1/models`, without the fields that give away paths on the server."""

    id: str
    created: int | None = None
    owned_by: str | None = None
    parent: str | None = None
    max_model_len: int | None = None


class Health:
    """A backend is *down* while it takes no connections, and *resting* after it failed requests.

    Failing is quick, so a failing backend looks idle and would draw the traffic. Each rest is
    twice as long as the last, until a request succeeds.
    """

    def __init__(self) -> None:
        self.down = False
        self.suspect = False  # it did not serve its last request, whoever was at fault
        self.rest = 0.0  # seconds to go
        self._strikes = 0
        self._next_rest = _FIRST_REST

    @property
    def state(self) -> str:
        return "down" if self.down else "resting" if self.rest > 0 else "up"

    def strike(self) -> bool:
        """Count a failure, and say whether it starts a rest."""
        self.suspect = True
        self._strikes += 1
        if self._strikes < _STRIKES or self.rest > 0:
            return False
        self.rest = self._next_rest
        self._next_rest = min(2 * self._next_rest, _LONGEST_REST)
        return True

    def clear(self) -> None:
        self.suspect = False
        self.rest = 0.0
        self._strikes = 0
        self._next_rest = _FIRST_REST


class Backend:
    def __init__(self, target: Target, tls: ssl.SSLContext) -> None:
        self.name = target.name
        self.name_line = b"%b: %b\r\n" % (ENDPOINT_HEADER, target.name.encode())
        self.pool = ConnectionPool(target.address, tls)
        self.health = Health()
        self.models: dict[str, ModelCard] = {}
        self.replies = Counter[int]()  # relayed, by status
        self.failures = Counter[str]()  # by reason
        self.backlog_tokens = 0  # uncached prompt tokens that await their first token
        self.prefill_rate = 10_000.0  # tokens a second, until streams show better
        self.observe(target, Gauges())

    def observe(self, target: Target, gauges: Gauges) -> None:
        self.target = target
        self.gauges = gauges
        self.endpoint = Endpoint(
            name=self.name,
            labels=target.labels,
            waiting=gauges.waiting,
            running=gauges.running,
            kv_cache_usage=gauges.kv_cache_usage,
            cache_tokens=target.cache_tokens or gauges.cache_tokens,
            active_models=gauges.active_models,
            waiting_models=gauges.waiting_models,
            max_active_models=gauges.max_active_models,
        )

    def serves(self, model: str) -> bool:
        return not model or not self.models or model in self.models
