"""What the caller tells the picker about endpoints and requests."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from apportion._model.frozen import EMPTY

# There is no tokenizer: this is llm-d's estimate too.
BYTES_PER_TOKEN = 4


class NoEndpoint(LookupError):
    """No endpoint is eligible for the request."""


class Endpoint(Struct, frozen=True):
    """A model server as last scraped. A metric that is None or not finite is unknown."""

    name: str
    labels: Mapping[str, str] = EMPTY
    waiting: float | None = None
    running: float | None = None
    kv_cache_usage: float | None = None  # 0..1
    cache_tokens: float | None = None  # the size of its prefix cache
    active_models: Collection[str] = ()
    waiting_models: Collection[str] = ()
    max_active_models: float | None = None
    namespace: str = "default"  # only session tokens use it


class Request(Struct, frozen=True):
    """A request to route. For a chat, `prompt` is its messages joined in order."""

    model: str = ""
    prompt: str | bytes = b""
    headers: Mapping[str, str] = EMPTY


def prompt_bytes(request: Request) -> bytes:
    prompt = request.prompt
    # JSON can carry half of a surrogate pair, which strict UTF-8 refuses.
    return prompt.encode(errors="surrogatepass") if isinstance(prompt, str) else prompt
