"""The models that a server lists on its `/v1/models` page."""

import msgspec


class ModelCard(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """An entry of `/v1/models`, without the fields that give away paths on the server."""

    id: str
    created: int | None = None
    owned_by: str | None = None
    parent: str | None = None
    max_model_len: int | None = None
    aliases: tuple[str, ...] = ()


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
        return msgspec.convert({"id": entry.get("id")}, ModelCard)
