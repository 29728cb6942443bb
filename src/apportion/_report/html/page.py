"""Rendering a template as a page that holds its own style and scripts."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Literal, NamedTuple

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from apportion._model.frozen import EMPTY
from apportion._model.text import counted, printable
from apportion._report.undecided import UndecidedEntries, by_cause, commands_of

Tone = Literal["", "good", "warn", "bad"]
_SCRIPTS = ("shared.js", "theme.js", "listing.js", "heat.js", "charts.js")


class Tile(NamedTuple):
    """A headline figure."""

    label: str
    value: str
    note: str = ""
    tone: Tone = ""


def render(
    template: str, undecided: UndecidedEntries = EMPTY, notes: Sequence[str] = (), **context: object
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data": _data, "counted": counted, "number": "{:,}".format}
    static = files(__package__) / "static"
    script = "\n".join((static / name).read_text("utf-8") for name in _SCRIPTS)
    return environment.get_template(template).render(
        style=Markup((static / "report.css").read_text("utf-8")),
        script=Markup(script),
        # For the Content-Security-Policy, so that no script hidden in a name can run.
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        notes=notes,
        undecided=by_cause(undecided),
        commands=commands_of(undecided),
        **context,
    )


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value


def _data(value: object) -> Markup:
    """A value as JSON for a script element, escaped so that it cannot close the element."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))
