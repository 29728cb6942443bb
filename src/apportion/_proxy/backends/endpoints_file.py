"""The file that lists endpoints: one URL a line, or YAML or JSON that can say more about each."""

import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from apportion._files import Document, read_documents, read_text
from apportion._files.schema import FieldError, Schema, convert, unknown_fields
from apportion._model.errors import InputError
from apportion._proxy.settings import Address, EndpointSpec

T = TypeVar("T")

# A name goes into a reply header.
_NAME = re.compile(r"[!-~]{1,253}")
_BARE_LIST = re.compile(r"\[|-(\s|$)")
_YAML_OR_JSON = re.compile(r"""[-{"']|.*:(\s|$)""")
# More likely the file was cut short than meant to stop all traffic.
_EMPTY = "is empty; write `endpoints: []` to list none"


class _Entry(Schema, frozen=True):
    url: str = ""
    # llm-d's file-discovery has these two in place of a URL.
    address: str = ""
    port: int | str = ""
    name: str | None = None
    namespace: str = "default"
    labels: dict[str, str] | None = None
    cache_tokens: Annotated[int, Meta(ge=1, le=10**12)] | None = None


class _Listing(Schema, frozen=True):
    endpoints: list[Any] | None  # a null item is an error, since the file may be half written


def read_endpoints_file(path: Path) -> list[EndpointSpec]:
    lines = {
        number: text
        for number, line in enumerate(read_text(path).splitlines(), 1)
        if (text := line.partition("#")[0].strip())
    }
    if not lines:
        raise InputError(_EMPTY, file=str(path))
    first = min(lines)
    if _BARE_LIST.match(lines[first]):
        raise InputError("put the list under the key `endpoints`", file=str(path), line=first)
    if _YAML_OR_JSON.match(lines[first]):
        documents = read_documents(path)
        if not documents:
            raise InputError(_EMPTY, file=str(path))
        return [spec for document in documents for spec in _listed(document)]
    specs = []
    for number, url in lines.items():
        try:
            specs.append(EndpointSpec("", Address.parse(url)))
        except InputError as error:
            raise InputError(error.problem, file=str(path), line=number) from None
    return specs


def is_cut_short(text: str, former: str) -> bool:
    """Whether the text is the former one up to the middle of a line, as a full disk leaves it."""
    rest_of_line = former[len(text) :].partition("\n")[0].partition("#")[0]
    return former.startswith(text) and not text.endswith("\n") and bool(rest_of_line.strip())


def _listed(document: Document) -> list[EndpointSpec]:
    try:
        entries = _convert_exactly(document.value, _Listing, "").endpoints
        if entries is None:
            raise FieldError("endpoints", _EMPTY)
        return [_spec(entry, f"endpoints[{index}]") for index, entry in enumerate(entries)]
    except (FieldError, InputError) as error:
        line = document.line_of(error.field)
        raise InputError(error.problem, file=document.file, line=line, field=error.field) from None


def _spec(value: object, field: str) -> EndpointSpec:
    if not isinstance(value, str | dict):
        raise FieldError(field, "expected a URL, or a mapping with a `url`")
    entry = _Entry(value) if isinstance(value, str) else _convert_exactly(value, _Entry, field)
    if not (entry.url or entry.address):
        raise FieldError(f"{field}.url", "missing")
    if bool(entry.url) == bool(entry.address) or bool(entry.address) != bool(entry.port):
        raise FieldError(field, "expected a `url`, or an `address` and a `port`")
    host = f"[{entry.address}]" if ":" in entry.address else entry.address
    address = Address.parse(entry.url or f"http://{host}:{entry.port}", field)
    if entry.name is not None and not _NAME.fullmatch(entry.name):
        raise FieldError(field, "a name is 1 to 253 ASCII characters, without spaces")
    name, labels = entry.name or "", entry.labels or {}
    return EndpointSpec(name, address, labels, entry.cache_tokens, namespace=entry.namespace)


def _convert_exactly(value: object, kind: type[T], field: str) -> T:
    """As `convert`, but an unknown field is an error."""
    for error in sorted(unknown_fields(value, kind, field), key=lambda each: each.field):
        raise FieldError(error.field, error.problem.replace(", ignored", ""))
    return convert(value, kind, field)
