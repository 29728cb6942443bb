"""The fast path for block style must give just what libyaml gives."""

import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from apportion._files.yaml_blocks import read_blocks
from apportion._files.yaml_events import read_events
from apportion._files.yaml_reader import parse_yaml
from apportion._model.errors import InputError
from harness.machine import shared
from tests.files.samples import LIST, YAML, as_yaml, mutated, texts, values

DUMP = b"""\
# A comment
apiVersion: v1
items:
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      last-applied: |
        {"kind": "Pod"}

        # no comment
    managedFields:
    - fieldsV1:
        f:spec:
          .: {}
          k:{"name":"main"}:
            'f:a b': []
  spec:
    args:
      - --port=80  # why
      - "a \\" b"
      - - nested
      - [a, {b: c}]
      - a long argument
        on two lines
  status:
  - message: 0/3 nodes are available
      - and more
    reason: 'it''s: folded
      too'
    time: null
kind: List
---
- a: 1
- b:
"""
PIECES = [
    *b"- |: |#| #|:|-|\n|\n\n| |  |\t|\r|\r\n|'|\"|\\|{|}|[|]|,|{}|[]|? |~|%|items".split(b"|"),
    *(b"|", b"|+", b">-", b"|2", b"&a ", b"*a", b"!!str ", b"!!map", b"<<: ", b"<<: {a: 1}"),
    *(b"\n---\n", b"\n--- ", b"\n...\n", b"\n- ", b"\n  - ", b"\n# c\n", b"\n  a: 1", b"\na:"),
    *(character.encode() for character in "é\x85\u2028\ufeff\x00\xa0"),
]


def placed(stream):
    """Each document, with the marks of whatever may be an object in it."""

    def marks(value):
        if isinstance(value, list):
            return [marks(item) for item in value]
        return isinstance(value, dict) and (stream.marks.get(id(value)), marks(value.get("items")))

    documents = zip(stream.values, stream.lines, strict=True)
    return [(repr(value), line, marks(value)) for value, line in documents if value is not None]


def assert_both_paths_agree(data):
    try:
        expected = placed(read_events(data, alias_budget=1 << 20))
    except (InputError, yaml.YAMLError, UnicodeDecodeError):
        with pytest.raises(InputError):
            parse_yaml(data)
    else:
        assert placed(parse_yaml(data)) == expected, data


@pytest.mark.parametrize(
    "data",
    [DUMP, DUMP.replace(b"\n", b"\r\n"), YAML.encode(), as_yaml(LIST, indent=4).encode()],
    ids=["dump", "CRLF", "stream", "wide indent"],
)
def test_what_kubectl_and_helm_write_takes_the_fast_path_whole(data):
    assert read_blocks(data)[1] == len(data)
    assert_both_paths_agree(data)


def test_libyaml_takes_over_from_the_first_unusual_document():
    usual = b"a: 1\n---\nb: 2\n"
    data = usual + b"---\nc: &x 3\nd: *x\n---\ne: 4\n"
    assert read_blocks(data)[1] == len(usual)
    assert_both_paths_agree(data)


@given(
    st.lists(st.dictionaries(texts, values, max_size=4), max_size=3),
    st.sampled_from([False, None]),
    st.sampled_from([8, 80]),
    st.integers(2, 4),
)
def test_both_paths_agree_on_any_values_in_any_layout(documents, flow, width, indent):
    text = as_yaml(*documents, default_flow_style=flow, width=width, indent=indent)
    assert_both_paths_agree(text.encode())


def test_both_paths_agree_on_damaged_files(rounds=3000):
    rng, fast = random.Random(1), 0
    for _ in range(rounds):
        data = mutated(rng, DUMP, PIECES)
        fast += read_blocks(data)[1] == len(data)
        assert_both_paths_agree(data)
    assert fast > rounds / 10


def test_both_paths_agree_on_lines_in_any_order(rounds=10_000):
    rng = random.Random(1)
    starts = ["", "", "- ", "- ", "-", "-  ", "- - ", "? ", "# "]
    keys = ["", "", "a: ", "b: ", "c:", "d:", "items:", "'e': ", "f : ", "1: ", "<<: ", "---"]
    ends = ["", "", "", "x", "1", "x # c", "{}", "[]", "{g: 1}", "[", "]", "|", "'", "''", "&a"]
    for _ in range(rounds):
        lines = (
            " " * rng.choice([0, 0, 0, 1, 2, 2, 4]) + "".join(map(rng.choice, (starts, keys, ends)))
            for _ in range(rng.randint(1, 4))
        )
        assert_both_paths_agree("\n".join(lines).encode())


def test_both_paths_agree_on_other_projects_manifests():
    paths = [*shared("data/manifests").rglob("*.yaml"), *shared("data/crds").rglob("*.yaml")]
    assert len(paths) > 100
    for path in paths:
        assert_both_paths_agree(path.read_bytes())
