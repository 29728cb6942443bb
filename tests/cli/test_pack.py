import json

import pytest
from typer.testing import CliRunner

import apportion
from apportion._cli.app import app
from tests.builders import deployment, inside, node, owned_by, pod

NODES = [node("anvil", 0, cpu=2), node("bench", 2, cpu=8), node("crate", 0, cpu=5)]


@pytest.fixture
def run(tmp_path):
    def invoke(arguments, objects=NODES):
        path = tmp_path / "input.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        return CliRunner().invoke(app, ["pack", str(path), *arguments.split()])

    return invoke


def document(result):
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


def running_web(*nodes):
    web = deployment("web", len(nodes), gpus=0)
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": 1}}
    owned = {"labels": {"app": "web"}, "ownerReferences": owned_by(web)}
    return [*NODES, web, *(pod(f"web-{n}", on, 0, **owned) for n, on in enumerate(nodes))]


def test_the_table_shows_each_node_before_and_after(run):
    assert run("--request cpu=2 --strategy fill --count 2 --limit 2").stdout == (
        "fill adds 4 pods on 2 of 3 nodes\n"
        "\n"
        "  NODE   INSTANCES  CPU\n"
        "  anvil  0          0 of 2\n"
        "  bench  0 -> 2     0 -> 4 of 8\n"
        "  crate  0 -> 2     0 -> 4 of 5\n"
    )


@pytest.mark.parametrize(
    ("arguments", "nodes"),
    [
        ("--strategy auto --count 2", {"bench": 1, "crate": 1}),
        ("--strategy auto --count 5 --limit 2", {"anvil": 1, "bench": 2, "crate": 2}),
        ("--strategy each --count 2", {"anvil": 2, "bench": 2, "crate": 2}),
        ("--strategy each --count 2 --limit 1", {"bench": 2}),
        ("--strategy fill --count 2 --limit 2", {"anvil": 1, "bench": 2}),
        ("--strategy fill --count 1", {"bench": 1, "crate": 1}),
        ("--strategy drained --count 3 --limit 1", {"anvil": 2, "crate": 1}),
    ],
)
def test_count_and_limit_mean_what_they_do_to_eru(run, arguments, nodes):
    plan = document(run(f"--like web {arguments} -o json", running_web("anvil")))
    assert (plan["nodes"], plan["running"]) == (nodes, 1)


@pytest.mark.parametrize("name", ["default/deployment/web", "deployment/web", "default/web"])
def test_like_takes_the_names_that_explain_takes(run, name):
    assert document(run(f"--like {name} -o json", running_web("anvil")))["running"] == 1


def test_a_node_above_the_level_takes_one_of_the_places(run):
    objects = running_web("anvil", "anvil", "anvil")
    plan = document(run("--like web --strategy fill --count 2 --limit 2 -o json", objects))
    assert plan["nodes"] == {"bench": 2}
    filled = run("--like web --strategy fill --count 2 --limit 1 --check", objects)
    assert (filled.exit_code, "already filled" in filled.stdout) == (0, True)


def test_a_refusal_says_how_many_would_fit_and_what_ran_out(run):
    result = run("--request cpu=2 --count 2000000000")
    assert result.exit_code == 0
    assert "7 of 2,000,000,000 pods would fit; of 3 nodes: 3 short of cpu." in result.stdout
    assert run("--request cpu=2 --count 8 --check").exit_code == 1


def test_json_has_devices_and_the_usage_of_every_node(run):
    plan = document(run("--request gpu-fraction=0.6 --count 2 -o json"))
    assert [each["device"] for each in plan["pods"]] == [0, 1]
    assert plan["room"]["bench"]["after"] == {"instances": 2, "used": {"nvidia.com/gpu": "1.2"}}


def test_selectors_tolerations_and_members_are_honoured(run):
    objects = [
        *inside("east", node("n", labels={"disk": "ssd"}, taints=["gpu"])),
        *inside("west", node("n")),
    ]
    arguments = "--request cpu=1 --node-selector disk=ssd -o json"
    assert "1 tainted gpu:NoSchedule" in document(run(arguments, objects))["message"]
    assert document(run(f"{arguments} --tolerate gpu", objects))["nodes"] == {"east/n": 1}


def test_annotations_pin_cores_in_the_command_and_in_a_plan(run):
    pinnable, web = node("n", cpu=4), running_web("n")[len(NODES)]
    pinnable["metadata"]["annotations"] = {
        "apportion.dev/cores": "0-3",
        "apportion.dev/numa": "0-1=a,2-3=b",
    }
    shown = run("--request cpu=1.5 --pin-cores", [pinnable]).stdout
    assert "cores 1=100,0=50; NUMA zone a" in shown
    web["spec"]["template"]["metadata"]["annotations"] = {"apportion.dev/pin-cores": "true"}
    (placed,) = apportion.plan([pinnable, web]).to_dict()["packing"]["default/deployment/web"][
        "pods"
    ]
    assert (placed["cores"], placed["zone"]) == ({"0": 100}, "a")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "say what to pack"),
        ("--request cpu", "--request: expected a list such as cpu=2,memory=4Gi"),
        ("--request cpu=1,cpu=2", "cpu is given twice"),
        ("--request memory=16GB", "did you mean 16G or 16Gi?"),
        ("--request cpu=-1", "zero or more"),
        ("--request nvidia.com/gpu=0.5", "gpu-fraction=0.5"),
        ("--request gpu-fraction=2", "from 0 to 1"),
        ("--request cpu=1 --count 0", "--count: expected a number from 1"),
        ("--request cpu=1 --strategy fil", "expected one of auto"),
        ("--request cpu=1 --tolerate a:b", "--tolerate: expected KEY"),
        ("--request memory=1 --pin-cores", "needs a request for cpu"),
        ("--like default/deployment/wbe", "did you mean default/deployment/web?"),
    ],
)
def test_bad_usage_is_named(run, arguments, message):
    error = run(arguments, running_web("anvil")).exception
    assert isinstance(error, apportion.InputError)
    assert message in str(error)
