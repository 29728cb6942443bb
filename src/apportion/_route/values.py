"""What the caller tells the picker about endpoints and requests."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from apportion._model.frozen import EMPTY

# There is no tokenizer: this is llm-d's estimate too.
BYTES_PER_TOKEN = 4

PREFILL_HEADER = "x-prefiller-host-port"
ENCODE_HEADER = "x-encoder-hosts-ports"
RANK_HEADER = "x-data-parallel-host-port"
CACHE_SOURCE_HEADER = "x-kv-cache-source-host-port"
# llm-d's sidecar connects to what these name, so a client's copies must never reach it.
ROUTING_HEADERS = (PREFILL_HEADER, ENCODE_HEADER, RANK_HEADER, CACHE_SOURCE_HEADER)


class NoEndpoint(LookupError):
    """No endpoint is eligible for the request."""


class Rejected(Exception):
    """Flow control has shed the request."""

    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status = status  # 429, or 503 if there is no endpoint
        self.reason = reason  # for llm-d's header x-llm-d-request-dropped-reason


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
    address: str = ""  # `ip:port`, for the headers of a pick; without it they hold the name
    attributes: Mapping[str, float] = EMPTY  # other metrics, such as GPUUtilization
    ranks: int = 1  # data-parallel engines behind this one address


class Request(Struct, frozen=True):
    """A request to route. For a chat, `prompt` is its messages joined in order."""

    model: str = ""
    prompt: str | bytes = b""
    headers: Mapping[str, str] = EMPTY
    tokens: bytes = b""  # the prompt's token ids if they are known, 4 bytes each
    priority: int = 0  # higher goes first, and below 0 it may be shed
    tenant: str = ""  # llm-d's fairness id
    media: bool = False  # whether it has an image, video or audio
    size: int = 0  # of its body, in bytes
    # The start, end and id of what an engine mixes into its blocks: a cache salt, media's hashes.
    token_extras: tuple[tuple[int, int, str], ...] = ()
    max_output_tokens: int | None = None


def prompt_bytes(request: Request) -> bytes:
    """What stands for the prompt: `BYTES_PER_TOKEN` bytes for each of its tokens."""
    prompt = request.tokens or request.prompt
    # JSON can carry half of a surrogate pair, which strict UTF-8 refuses.
    return prompt.encode(errors="surrogatepass") if isinstance(prompt, str) else prompt


def header(request: Request, name: str) -> str:
    """The value of the header with this lower-case name, or "" if the request has none."""
    return next((value for key, value in request.headers.items() if key.lower() == name), "")


def address_of(endpoint: Endpoint) -> str:
    return endpoint.address or endpoint.name
