"""The configs of llm-d's guides and samples, in the forms that people keep them in."""

import json

import pytest
import yaml

from apportion._files import read_documents
from apportion._model.errors import InputError
from apportion._route.config_documents import find_config
from apportion.route import Endpoint, Picker, Request
from harness.machine import shared
from tests.route.builders import config, picker_of, plugin, serve

FLEET = [
    Endpoint(f"{role}-{number}", {"llm-d.ai/role": role}, waiting=number, kv_cache_usage=0.1)
    for role in ("encode", "prefill", "decode")
    for number in range(2)
]


def read(path):
    return find_config(read_documents(path))


@pytest.mark.parametrize(
    ("folder", "count"), [("main", 7), ("guides", 36), ("router", 22), ("helm", 2)]
)
def test_every_config_of_llm_d_loads_and_picks(folder, count):
    paths = sorted(shared(f"data/llm-d-configs/{folder}").glob("*.yaml"))
    assert len(paths) == count
    for path in paths:
        picker = picker_of(FLEET, read(path))
        for prompt in ("", "hello " * 500, "hello " * 600):
            serve(picker, Request("m", prompt, media=True))
        assert not any(picker.in_flight(each.name) for each in FLEET), path.name


def test_the_baseline_tells_prompts_apart_behind_a_long_system_prompt():
    picker = picker_of("abcd", read(shared("data/llm-d-configs/main/optimized-baseline.yaml")))
    system = "s" * 4 * 4096
    picks = [picker.pick(Request("m", system + letter * 4 * 4096)) for letter in "wxyz"]
    assert len({pick.endpoint for pick in picks}) > 1


def test_a_plugin_says_which_service_it_lacks():
    picker = Picker.from_config(read(shared("data/llm-d-configs/main/predicted-latency.yaml")))
    assert [note.partition(":")[0] for note in picker.notes] == [
        "predicted-latency-producer",
        "loose-affinity-filter",
        "latency-scorer",
    ]
    assert Picker.from_config(config("queue-scorer")).notes == []


OWN, STOCK = config("queue-scorer"), config("random-picker")


def config_map(**files):
    data = {f"{name.replace('_', '-')}.yaml": yaml.safe_dump(each) for name, each in files.items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "epp"}, "data": data}


def values(chosen, **files):
    texts = config_map(**files)["data"]
    return {"router": {"epp": {"pluginsConfigFile": chosen, "pluginsCustomConfig": texts}}}


def deployment(*arguments):
    pod = {"spec": {"containers": [{"name": "epp", "args": list(arguments)}]}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": pod}}


@pytest.fixture
def saved(tmp_path):
    def save(*documents):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(documents))))
        return tmp_path / "c.yaml"

    return save


@pytest.mark.parametrize(
    "documents",
    [
        [OWN, deployment()],
        [config_map(mine=OWN)],
        [config_map(default_plugins=STOCK, payload_agnostic=STOCK, mine=OWN)],
        [config_map(default_plugins=OWN, payload_agnostic=STOCK)],
        [config_map(a=STOCK, b=OWN), deployment("--config-file", "/config/b.yaml")],
        [
            config_map(default_plugins=OWN, b=STOCK),
            deployment("--config-file=/c/default-plugins.yaml"),
        ],
        [values("b.yaml", a=STOCK, b=OWN)],
    ],
)
def test_the_config_in_use_is_found(saved, documents):
    assert read(saved(*documents)) == OWN


TYPO = config(plugin("load-aware-scorer", treshold=3))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (TYPO, r"c.yaml:5: .*parameters.treshold: unknown parameter; did you mean threshold"),
        (config_map(a=TYPO), r"c.yaml:3: data.a.yaml: .*parameters.treshold: unknown parameter"),
        (values("a.yaml", a=TYPO), r"c.yaml:5: router.epp.pluginsCustomConfig.a.yaml: .*treshold"),
        (config_map(a=OWN, b=OWN), "found 2: data.a.yaml, data.b.yaml"),
        (values("mien.yaml", mine=OWN), "has no mien.yaml; did you mean mine.yaml"),
        ({"router": {"epp": {"replicas": 2}}}, "it comes with the chart"),
        (deployment(), "c.yaml: expected one EndpointPickerConfig, found 0"),
    ],
)
def test_a_fault_is_reported_with_its_place(saved, document, message):
    with pytest.raises(InputError, match=message):
        read(saved(document))
