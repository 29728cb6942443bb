"""A prompt's real token ids, from vLLM's render API."""

import logging
import time
from array import array

import aiohttp
import msgspec

log = logging.getLogger(__name__)

RENDERED_PATHS = (b"/v1/completions", b"/v1/chat/completions")
# After it gave no answer. Otherwise every request would wait out the timeout.
_PAUSE_SECONDS = 5.0


class _Placeholder(msgspec.Struct):
    offset: int
    length: int


class _Media(msgspec.Struct):
    mm_hashes: dict[str, list[str]] = {}
    mm_placeholders: dict[str, list[_Placeholder]] = {}


class _Rendered(msgspec.Struct):
    token_ids: list[int]
    features: _Media | None = None


class Tokens(msgspec.Struct, frozen=True):
    """As a Request has them."""

    ids: bytes
    media: tuple[tuple[int, int, str], ...]


_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_RENDERED = msgspec.json.Decoder(_Rendered | list[_Rendered])


class Tokenizer(msgspec.Struct):
    session: aiohttp.ClientSession
    url: str
    model: str  # the base model, since the render server knows no adapters
    timeout: float
    media_timeout: float
    _paused_until: float = 0.0

    async def render(self, path: bytes, body: bytes | bytearray, media: bool) -> Tokens | None:
        """The tokens of the body's first prompt, or None if they cannot be had."""
        if time.monotonic() < self._paused_until:
            return None
        try:
            fields: dict[str, object] = {**_FIELDS.decode(body)}
            if self.model:
                fields["model"] = self.model
            async with self.session.post(
                f"{self.url.rstrip('/')}{path.decode()}/render",
                data=msgspec.json.encode(fields),
                headers={"Content-Type": "application/json"},
                timeout=aiohttp.ClientTimeout(self.media_timeout if media else self.timeout),
                allow_redirects=False,
            ) as reply:
                if reply.status == 200:
                    return _tokens(await reply.read())
                if reply.status in (401, 403, 404, 405):
                    self._pause(f"it answered {reply.status}")
        except (aiohttp.ClientError, OSError) as error:
            self._pause(str(error) or "timed out")
        except (ValueError, msgspec.DecodeError, LookupError, OverflowError):
            pass  # this one body is at fault, or its rendering
        return None

    def _pause(self, why: str) -> None:
        if time.monotonic() >= self._paused_until:
            log.warning("routing without token ids, since %s cannot render: %s", self.url, why)
        self._paused_until = time.monotonic() + _PAUSE_SECONDS


def _tokens(reply: bytes) -> Tokens:
    decoded = _RENDERED.decode(reply)
    rendered = decoded[0] if isinstance(decoded, list) else decoded
    features = rendered.features or _Media()
    media = tuple(
        (place.offset, place.offset + place.length, name)
        for kind, names in features.mm_hashes.items()
        for name, place in zip(names, features.mm_placeholders.get(kind, ()), strict=False)
    )
    return Tokens(array("I", rendered.token_ids).tobytes(), media)
