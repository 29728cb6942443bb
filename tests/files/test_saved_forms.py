"""However a file was saved, it holds the same objects."""

import codecs
import gzip
import io
import json
import os
import sys

import pytest

from apportion._files import read_documents, unpack
from apportion._model.errors import InputError
from tests.files.samples import FLEET, JOB, JSON, LIST, NODES, YAML, as_yaml

ENCODINGS = {
    "UTF-8": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in parts": lambda text: b"".join(gzip.compress(p.encode()) for p in text.partition("\n")),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
}
BARE_NODES = [{"metadata": node["metadata"], "status": node["status"]} for node in NODES]
NODE_LIST = {"apiVersion": "v1", "kind": "NodeList", "metadata": {}, "items": BARE_NODES}
ANCHORED = """\
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata: {name: n1, labels: &labels {zone: zürich}}
  status: {allocatable: {cpu: "4", memory: 16Gi, pods: "10"}}
- <<: *node
  metadata: {name: n2, labels: *labels}
---
"""
LAYOUTS = {
    "YAML stream": YAML,
    "YAML List": as_yaml(LIST),
    "YAML array": as_yaml(FLEET),
    "flow style": as_yaml(*FLEET, default_flow_style=True),
    "directives and ends": as_yaml(*FLEET, version=(1, 1), explicit_end=True),
    "empty documents": "---\n# none\n---\n" + YAML.replace("---\n", "---\nnull\n---\n\n---\n"),
    "Helm output": "".join(f"---\n# Source: a/templates/b.yaml\n\n{as_yaml(o)}  \n" for o in FLEET),
    "anchors": ANCHORED + as_yaml(JOB),
    "a key repeated alike": YAML.replace("kind: Job\n", "kind: Job\nkind: Job\n"),
    "joined files with BOMs": "".join(f"\ufeff---\n{as_yaml(o)}" for o in FLEET),
    "JSON List": JSON,
    "JSON with tabs": json.dumps(LIST, indent="\t"),
    "JSON array": json.dumps(FLEET),
    "JSON Lines": "".join(json.dumps(o) + "\n\n" for o in FLEET),
    "JSON Lines with BOMs": "".join(f"\ufeff{json.dumps(o)}\n" for o in FLEET),
    "concatenated JSON": "".join(json.dumps(o, indent=1) for o in FLEET),
    "JSON between ---": "\n---\n".join(map(json.dumps, FLEET)),
    "JSON with a trailing comma": JSON.replace('"kind": "List"', '"kind": "List",'),
    "JSON above a comment": f"{JSON}\n# the end\n",
    "JSON after empty arrays": f"[]\n[]\n{JSON}",
    "JSON under a comment": f"# the fleet\n{JSON}",
    "typed list in JSON": json.dumps(NODE_LIST) + json.dumps(JOB),
    "typed list in YAML": as_yaml(NODE_LIST, JOB),
    "nested Lists": as_yaml({"kind": "List", "items": [NODE_LIST, None, JOB]}),
    "null items": as_yaml({"kind": "List", "items": None}, NODE_LIST | {"items": None}, *FLEET),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_objects_in_each_encoding(read, layout):
    for name, encode in ENCODINGS.items():
        if not (name == "CR" and "BOMs" in layout):
            assert read(encode(LAYOUTS[layout])) == FLEET, name


@pytest.mark.parametrize("name", ["FLEET.YML", "fleet.txt", "fleet", "fleet.json", "a.yaml.gz"])
def test_the_name_of_a_file_does_not_matter(read, name):
    assert read(YAML, name) == read(JSON, name) == read(gzip.compress(YAML.encode()), name) == FLEET


def test_a_mappings_own_keys_win_over_merged_ones_and_earlier_merges_over_later(read):
    text = "x: &x {a: 1, b: 1, c: 1}\nz: &z {c: 2, d: 2}\nm: {a: 0, <<: [*x, *z], b: 0}"
    assert read(text)[0]["m"] == {"a": 0, "b": 0, "c": 1, "d": 2}


def test_a_named_object_whose_kind_ends_in_list_is_not_unpacked(read):
    allow_list = {"apiVersion": "a/v1", "kind": "IPList", "metadata": {"name": "x"}, "items": [1]}
    assert read(as_yaml(allow_list)) == [allow_list]


def test_a_folder_gives_its_manifests_once_each_in_order_of_name(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "a.YML").write_text(as_yaml(NODES[0]))
    (tmp_path / "b" / "node.json.gz").write_bytes(gzip.compress(json.dumps(NODES[1]).encode()))
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    (tmp_path / "c.jsonl").write_text(json.dumps(JOB))
    (tmp_path / "d.yaml").symlink_to(tmp_path / "a.YML")
    (tmp_path / "README.md").write_text("Not a manifest")
    (tmp_path / ".hidden.yaml").write_text("{{")
    os.mkfifo(tmp_path / "pipe.yaml")
    assert [document.value for document in read_documents(tmp_path)] == FLEET


def test_standard_input_is_read_and_its_lines_can_still_be_found(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(YAML.encode()))))
    documents = read_documents("-")
    assert [document.value for document in documents] == FLEET
    assert (documents[0].file, documents[0].line_of("metadata.name")) == ("standard input", 6)


@pytest.mark.parametrize("layout", ["YAML stream", "YAML List", "flow style", "JSON List"])
def test_a_field_is_traced_to_its_line(saved, layout):
    text = LAYOUTS[layout]
    job = read_documents(saved(text.replace("\n", "\r\n")))[2]
    lines = ["", *text.splitlines()]
    requests = "spec.template.spec.containers[0].resources.requests"
    assert "cpu" in lines[job.line_of(f"{requests}.cpu")]
    assert "requests" in lines[job.line_of(f"{requests}.absent")]


def test_a_callers_values_are_unpacked_and_copied():
    documents = unpack([NODE_LIST, JOB])
    assert [document.value for document in documents] == FLEET
    assert documents[2].value["spec"] is not JOB["spec"]


def test_a_callers_value_must_be_finite_json():
    loop = {}
    loop["spec"] = loop
    with pytest.raises(InputError, match="nested more than"):
        unpack(loop)
    with pytest.raises(InputError, match="expected JSON values"):
        unpack({"spec": object()})
