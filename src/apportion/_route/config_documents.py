"""Finds an EndpointPickerConfig in a file: by itself, in a ConfigMap or in Helm values."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import field

from apportion._files.documents import Document
from apportion._files.schema import FieldError, Raw, Schema, convert, likely
from apportion._files.yaml_reader import parse_yaml
from apportion._model.errors import InputError
from apportion._route.config import read_config

_KIND = "EndpointPickerConfig"
_CHART_DEFAULT = "default-plugins.yaml"
# llm-d's chart puts these in its ConfigMap, beside the user's own.
_CHART_FILES = (_CHART_DEFAULT, "payload-agnostic.yaml")
_CONFIG_FILE_FLAG = re.compile(r"--?config-?[fF]ile(?:=|', ')[^']*?([^/']+)'")


class _ChartValues(Schema, frozen=True):
    plugins_config_file: str = _CHART_DEFAULT
    plugins_custom_config: dict[str, str] = field(default_factory=dict)


def find_config(documents: Sequence[Document]) -> Raw:
    """The one config among the documents, checked. An error names the file and the line."""
    plain = [each for each in documents if each.value.get("kind") == _KIND]
    embedded = [] if plain else _in_helm_values(documents) or _in_config_maps(documents)
    if len(embedded) == 1:
        return _checked_text(*embedded[0])
    if len(documents) == 1 and not embedded and "plugins" in documents[0].value:
        plain = list(documents)  # its `kind` is wrong or missing, which the check will say
    if len(plain) != 1:
        problem = f"expected one {_KIND}, found {len(plain or embedded)}"
        if embedded:
            problem += f": {', '.join(path for _, path, _ in embedded)}"
        raise InputError(problem, file=documents[0].file if documents else "")
    try:
        read_config(plain[0].value)
    except InputError as error:
        error.file, error.line = plain[0].file, plain[0].line_of(_by_number(error, plain[0].value))
        raise
    return plain[0].value


def _by_number(error: InputError, config: Raw) -> str:
    """The error's field, with a plugin's place in the list for its name."""
    listed = config.get("plugins")
    for number, spec in enumerate(listed if isinstance(listed, list) else ()):
        named = (
            f"plugins[{spec.get('name') or spec.get('type')}]" if isinstance(spec, dict) else "?"
        )
        if error.field.startswith(named):
            return error.field.replace(named, f"plugins[{number}]", 1)
    return error.field


def _in_helm_values(documents: Sequence[Document]) -> list[tuple[Document, str, str]]:
    found = []
    for document in documents:
        router = document.value.get("router")
        sections = {
            "router.epp": router.get("epp") if isinstance(router, dict) else None,
            "inferenceExtension": document.value.get("inferenceExtension"),  # in older charts
        }
        for path, section in sections.items():
            if section is not None:
                found.append((document, *_chosen_in_values(document, path, section)))
    return found


def _chosen_in_values(document: Document, path: str, section: Any) -> tuple[str, str]:
    try:
        values = convert(section, _ChartValues, path)
    except FieldError as error:
        raise document.error(error.field, error.problem) from None
    name, texts = values.plugins_config_file, values.plugins_custom_config
    if name not in texts:
        hint = "; it comes with the chart, so give the output of `helm template`"
        problem = f"has no {name}{hint if name in _CHART_FILES else likely(name, texts)}"
        raise document.error(f"{path}.pluginsCustomConfig", problem)
    return f"{path}.pluginsCustomConfig.{name}", texts[name]


def _in_config_maps(documents: Sequence[Document]) -> list[tuple[Document, str, str]]:
    """Of several, the one that a Deployment's `--config-file` names, or else the user's own."""
    found = [
        (name, (document, f"data.{name}", text))
        for document in documents
        if document.value.get("kind") == "ConfigMap"
        and isinstance(document.value.get("data"), dict)
        for name, text in document.value["data"].items()
        if isinstance(text, str) and _KIND in text
    ]
    deployments = [each.value for each in documents if each.value.get("kind") == "Deployment"]
    flagged = _CONFIG_FILE_FLAG.findall(repr(deployments))
    own = [name for name, _ in found if name not in _CHART_FILES]
    for names in (flagged, own, [_CHART_DEFAULT], _CHART_FILES):
        if chosen := [each for name, each in found if name in names]:
            return chosen
    return []


def _checked_text(document: Document, path: str, text: str) -> Raw:
    try:
        values = parse_yaml(text.encode(errors="replace")).values
        if len(values) != 1:
            raise InputError(f"expected one {_KIND}, found {len(values)}")
        read_config(values[0])
    except InputError as error:
        place = f"line {error.line} of its text: " if error.line else ""
        raise document.error(path, f"{place}{error}") from None
    config: Raw = values[0]
    return config
