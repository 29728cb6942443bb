import json

import yaml
from hypothesis import given
from hypothesis import strategies as st

from apportion._files import write_yaml
from apportion._files.yaml_reader import parse_yaml
from tests.files.samples import JOB, texts, values


@given(st.lists(st.dictionaries(texts, values, max_size=4), max_size=3))
def test_we_and_pyyaml_read_back_what_was_written(documents):
    text = write_yaml(documents)
    assert parse_yaml(text.encode()).values == documents
    assert json.dumps(list(yaml.safe_load_all(text))) == json.dumps(documents)


def test_the_layout_is_kubectls():
    spec = JOB["spec"]["template"]["spec"] | {"on": "4", "none": {}}
    assert write_yaml([spec, {"a": [[1, True], None]}]) == (
        "containers:\n"
        "- name: main\n"
        "  resources:\n"
        "    requests:\n"
        "      cpu: 1500m\n"
        "      memory: 1Gi\n"
        '"on": "4"\n'
        "none: {}\n"
        "---\n"
        "a:\n"
        "- - 1\n"
        "  - true\n"
        "- null\n"
    )
