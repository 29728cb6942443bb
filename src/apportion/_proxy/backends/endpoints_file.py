"""The file that lists endpoints: one URL a line, or YAML or JSON that can say more about each."""

import re
from pathlib import Path
from typing import Annotated

import msgspec

from apportion._files import Document, read_documents, read_text
from apportion._model.errors import InputError
from apportion._proxy.endpoint_spec import Address, EndpointSpec

# A name goes into a reply header.
_NAME = re.compile(r"[!-~]{1,253}")
_BARE_LIST = re.compile(r"\[|-(\s|$)")
_YAML_OR_JSON = re.compile(r"""[-{"']|.*:(\s|$)""")
# More likely the file was cut short than meant to stop all traffic.
_EMPTY = "is empty; write `endpoints: []` to list none"


class _Entry(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    url: str
    name: str | None = None
    labels: dict[str, str] | None = None
    cache_tokens: Annotated[int, msgspec.Meta(gt=0, le=10**12)] | None = None


class _Listing(msgspec.Struct, forbid_unknown_fields=True):
    endpoints: list[str | _Entry] | None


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
            specs.append(_target(_Entry(url)))
        except InputError as error:
            raise InputError(error.problem, file=str(path), line=number) from None
    return specs


def is_cut_short(text: str, former: str) -> bool:
    """Whether the text is the former one up to the middle of a line, as a full disk leaves it."""
    rest_of_line = former[len(text) :].partition("\n")[0].partition("#")[0]
    return former.startswith(text) and not text.endswith("\n") and bool(rest_of_line.strip())


def _listed(document: Document) -> list[EndpointSpec]:
    try:
        entries = msgspec.convert(document.value, _Listing).endpoints
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        raise _error(document, where.rstrip("`"), problem[:1].lower() + problem[1:]) from None
    if entries is None:
        raise _error(document, "endpoints", _EMPTY)
    specs = []
    for index, entry in enumerate(entries):
        try:
            specs.append(_target(_Entry(entry) if isinstance(entry, str) else entry))
        except InputError as error:
            raise _error(document, f"endpoints[{index}]", error.problem) from None
    return specs


def _target(entry: _Entry) -> EndpointSpec:
    address = Address.parse(entry.url)
    if entry.name is not None and not _NAME.fullmatch(entry.name):
        raise InputError("a name is 1 to 253 ASCII characters, without spaces")
    return EndpointSpec(entry.name or "", address, entry.labels or {}, entry.cache_tokens)


def _error(document: Document, field: str, problem: str) -> InputError:
    return InputError(problem, file=document.file, line=document.line_of(field), field=field)
