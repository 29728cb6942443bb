"""A damaged file is read, or refused with an InputError that names it. Nothing else happens."""

import gzip
import json
import math
import random
from collections import Counter

import pytest

from apportion._files import read_documents
from apportion._files.tables import parse_table
from apportion._model.errors import InputError
from tests.files.samples import JSON, mutated
from tests.files.test_saved_forms import ANCHORED, NODE_LIST
from tests.files.test_tables import LAYOUTS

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
VALUES = [
    *(b"1e999999999", b"-0", b"9" * 5000, b"0x", b".inf", b"null", b"\\ud800", b"\\u0000", b"\xff"),
    *(
        b"{{ x }}",
        b"!!binary ",
        b"!!int ",
        b"!!merge ",
        b"!%ff ",
        b"%YAML 9.9\n",
        b"*node",
        b"List",
    ),
]
CELLS = [
    *b', ; " \t | . - / : + e T Z PM 0 13 99 9999 0001 +24:00 Feb \x00 \r \n'.split(b" "),
    *(text.encode() for text in ("9" * 400, ",000" * 200, " ", "²", "٣", "\u2212", "\xa0", "1e99")),
]
TABLE = b"""\
Requests
TIMESTAMP;ContextTokens
2023-11-16 18:17:03.97;4808
16/11/2023 6:17 PM +01:00;"1 234"
16 Nov 2023;1.234,0
1700158623,5;1e3
"""


@pytest.mark.parametrize(
    "seed",
    [DUMP, ANCHORED.encode(), JSON.encode(), json.dumps(NODE_LIST).encode() * 2],
    ids=["YAML", "anchors", "JSON", "concatenated JSON"],
)
def test_a_damaged_manifest_is_read_or_refused(saved, seed, rounds=500):
    rng, outcomes = random.Random(1), Counter()
    for _ in range(rounds):
        data = mutated(rng, seed, PIECES + VALUES)
        if rng.random() < 0.1:
            data = mutated(
                rng, rng.choice([gzip.compress(data, mtime=0), b"\xff\xfe" + data]), VALUES
            )
        path = saved(data)
        try:
            documents = read_documents(path)
        except InputError as error:
            assert error.file == str(path), data
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        for document in documents:
            assert json.loads(json.dumps(document.value, allow_nan=False)) == document.value, data
            assert document.line_of("spec.args[3][1].b") >= document.line_of("") >= 1, data
    assert min(outcomes["read"], outcomes["refused"]) > rounds / 20


def test_a_damaged_table_is_read_or_refused(rounds=4000):
    rng, accepted = random.Random(1), 0
    for _ in range(rounds):
        text = mutated(rng, TABLE, CELLS).decode(errors="replace")
        try:
            table = parse_table(text, LAYOUTS, "t.csv")
            counts = [row.integer("ContextTokens") for row in table]
            times = table.times("TIMESTAMP")
        except InputError as error:
            assert error.file == "t.csv", text
            continue
        accepted += 1
        assert len(times) == len(counts)
        assert all(map(math.isfinite, times)), text
    assert accepted > rounds / 20
