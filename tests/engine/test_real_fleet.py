"""The Alibaba GPU fleet, through all three stages."""

import json
import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from apportion._model.quantities import parse_amount
from benchmarks.scenarios import openb
from harness.machine import shared
from tests.builders import MEMBER
from tests.engine.fleets import of_kind


@pytest.fixture(scope="module")
def objects():
    shared("data/traces")
    return openb.manifests()


def planned(path, objects, options, hash_seed):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    command = [sys.executable, "-m", "apportion", "plan", path, "-o", "json", *options]
    env = os.environ | {"PYTHONHASHSEED": hash_seed}
    return subprocess.run(command, capture_output=True, check=True, env=env).stdout


def amounts(quantities, times=1):
    return Counter({name: parse_amount(name, text) * times for name, text in quantities.items()})


@pytest.mark.parametrize("options", [[], ["--atomic"]], ids=["staged", "atomic"])
def test_the_plan_is_full_sound_and_stable(objects, options, tmp_path):
    output = planned(tmp_path / "a.json", objects, options, "1")
    shuffled = random.Random(0).sample(objects, len(objects))
    assert planned(tmp_path / "b.json", shuffled, options, "2") == output
    plan = json.loads(output)
    assert openb.gpus_packed(objects, plan) >= 5900

    free = {
        f"{node['metadata']['annotations'][MEMBER]}/{node['metadata']['name']}": amounts(
            node["status"]["allocatable"]
        )
        for node in of_kind(objects, "Node")
    }
    quota = Counter()
    for queue in of_kind(objects, "ClusterQueue"):
        rows = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
        quota += amounts({row["name"]: row["nominalQuota"] for row in rows})
    for job in of_kind(objects, "Job"):
        key = "{namespace}/job/{name}".format_map(job["metadata"])
        limits = job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
        nodes = plan["packing"].get(key, {}).get("nodes", {})
        if plan["workloads"][key]["state"] != "admitted":
            assert not nodes
            continue
        assert nodes or not options
        quota.subtract(amounts(limits))
        for name, pods in nodes.items():
            assert name.split("/")[0] in plan["bindings"][key]["clusters"]
            free[name].subtract(amounts(limits | {"pods": "1"}, pods))
    assert min(quota.values()) >= 0
    assert min(min(left.values()) for left in free.values()) >= 0
