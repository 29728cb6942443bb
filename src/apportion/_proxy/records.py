"""What is kept of a request, without its prompt, and how an operator is shown it."""

from datetime import UTC, datetime

from msgspec import Struct

from apportion._proxy.backends.backend import Backend
from apportion._proxy.usage import NO_USAGE, Usage
from apportion._route.picker import Pick

CLIENT_LEFT = 499  # nginx's status for a request whose client left before its reply began


class Attempt(Struct, eq=False, gc=False):
    """A request's assignment to one backend. Times are the event loop's."""

    backend: Backend
    pick: Pick
    made_at: float
    tokens_ahead: int  # to prefill before its first token, its own included
    backlog_tokens: int  # its own, until its first token
    failure: str = ""


class RequestRecord(Struct, eq=False, gc=False):
    id: bytes
    path: bytes
    model: str
    arrived_at: float
    priority: int = 0
    tenant: str = ""
    attempts: tuple[Attempt, ...] = ()
    status: int = 0  # until its reply begins
    error: str = ""  # the code of our own refusal, or why the reply is not whole
    first_token_at: float | None = None  # of a stream
    ended_at: float | None = None
    usage: Usage = NO_USAGE
    events: int = 0  # of a stream

    @property
    def output_tokens(self) -> int:
        reported = self.usage.completion_tokens
        return self.events if reported is None else reported

    def summary(self, epoch: float) -> dict[str, object]:
        """`epoch` is the Unix time at which the event loop's clock read 0."""
        arrival = datetime.fromtimestamp(epoch + self.arrived_at, UTC)
        picked_at = self.attempts[0].made_at if self.attempts else self.ended_at
        last = self.attempts[-1] if self.attempts else None
        return {
            "id": self.id.decode(),
            "time": arrival.isoformat(timespec="milliseconds"),
            "path": self.path.decode("latin-1"),
            "model": self.model,
            "priority": self.priority,
            "tenant": self.tenant,
            "endpoint": last and last.backend.name,
            "prefill": (last and last.pick.prefill) or None,
            "status": self.status or None,
            "error": self.error or None,
            "queue_ms": self._ms_until(picked_at),
            "ttft_ms": self._ms_until(self.first_token_at),
            "duration_ms": self._ms_until(self.ended_at),
            "prompt_tokens": self.usage.prompt_tokens,
            "cached_tokens": self.usage.cached_tokens,
            "output_length": self.output_tokens,
        }

    def decisions(self) -> list[dict[str, object]]:
        """Each pick, with its candidates and each scorer's part."""
        return [
            {
                "endpoint": each.backend.name,
                "after_ms": self._ms_until(each.made_at),
                "estimated_tokens": each.pick.prompt_tokens,
                "uncached_tokens": each.pick.uncached_tokens,
                "failure": each.failure or None,
                "profiles": each.pick.record.parts(),
            }
            for each in self.attempts
        ]

    def _ms_until(self, moment: float | None) -> int | None:
        return None if moment is None else round(1000 * (moment - self.arrived_at))
