"""Running a simulation of requests: which policies, over how many replicas and routers."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from os.path import isfile
from typing import Any

from apportion._files import read_documents
from apportion._files.schema import likely
from apportion._model.errors import InputError
from apportion._route.config_documents import find_config
from apportion._simulation.requests.policies import BUILT_IN_POLICIES, PolicySpec
from apportion._simulation.requests.replay import RequestRun
from apportion._simulation.requests.replica import ReplicaModel

# The options that may have several values, and the field of the model that each sets.
_COUNTS = {"replicas": "replicas", "prefill-replicas": "prefill_replicas", "routers": "routers"}
_COUNT = re.compile(rf"(?:^|,)\s*({'|'.join(_COUNTS)})=([^,]*)")
_USUAL_POLICIES = ("default", "llm-d-baseline", "least-requests", "round-robin")


def request_runs(
    compared: Sequence[str] = (),
    counts: Mapping[str, Sequence[str] | None] | None = None,
    model: Mapping[str, Any] | None = None,
) -> dict[str, RequestRun]:
    """Each policy with each combination of the counts, by label.

    `compared` has built-in policies or config files, each with any counts of its own. `counts`
    has the values of options such as `replicas`, and `model` the other fields of the model.
    """
    values = {
        name: [_count(name, each) for text in texts for each in text.split(",")]
        for name, texts in (counts or {}).items()
        if texts
    }
    usual = (*_USUAL_POLICIES, *["llm-d-pd"] * any(values.get("prefill-replicas", ())))
    variants = [_variant(text) for text in (("default", *compared) if compared else usual)]
    runs = {}
    for chosen in product(*values.values()):
        for name, policy, own in variants:
            given = dict(zip(values, chosen, strict=True)) | own
            shown = [f"{k}={v}" for k, v in given.items() if k in own or len(values[k]) > 1]
            fields = {_COUNTS[option]: count for option, count in given.items()}
            runs[",".join([name, *shown])] = RequestRun(
                policy, ReplicaModel(**model or {}, **fields)
            )
    return runs


def _count(name: str, text: str) -> int:
    if not re.fullmatch(r"\s*-?[0-9]{1,9}\s*", text):
        raise InputError(f"expected a whole number, got {text[:40]!r}", field=f"--{name}")
    return int(text)


def _variant(text: str) -> tuple[str, PolicySpec, dict[str, int]]:
    """The policy's name, the policy and the counts in a text such as `round-robin,replicas=4`."""
    name = _COUNT.sub("", text).strip(",") or "default"
    counts = {option: _count(option, value) for option, value in _COUNT.findall(text)}
    if name in BUILT_IN_POLICIES:
        return name, name, counts
    if not isfile(name):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        known = BUILT_IN_POLICIES
        problem = f"expected a config file or one of {', '.join(known)}, got {name[:60]!r}"
        raise InputError(problem + likely(name, known), field="--compare")
    return name, find_config(read_documents(name)), counts
