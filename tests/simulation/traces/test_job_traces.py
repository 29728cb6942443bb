"""The formats of job traces, as people save them and as they get them wrong."""

import gzip
import json
from random import Random

import pytest

from apportion import InputError
from harness.machine import shared
from tests import builders
from tests.builders import node
from tests.simulation.fleets import quota, spans, table, use

CLEAN = "name,arrival,run_time,gpu,cpu\na,0,90,4,1.5\nb,30,3600,0.5,2\nc,60,45,4,1\n"
DATED = "name,submit_time,duration,gpus,cpu\na,{},90,4,1.5\nb,{},3600,0.5,2\nc,{},45,4,1\n"
NODES = "sn,cpu_milli,memory_mib,gpu,model\nn0,8000,1024,1,T4\nn1,8000,1024,2,V100\nn2,8000,64,0,\n"
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
p0,1000,64,1,600,T4|T4,LS,Running,0,100,0
p1,1000,64,1,600,T4,BE,Running,10,70,50
p2,1000,0,2,1000,,LS,Pending,20,25,
p3,1000,64,0,0,,BE,Failed,30,30,30
"""
GENERATOR = """\
cohorts:
- className: team
  count: 2
  queuesSets:
  - className: cq
    count: 1
    nominalQuota: 2
    withinClusterQueue: LowerPriority
    workloadsSets:
    - count: 2
      creationIntervalMs: 100
      workloads:
      - {className: small, runtimeMs: 1000, priority: 1, request: 1}
      - {className: large, runtimeMs: 50, priority: 2, request: 2}
"""
FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title, header case and blank rows": "Jobs in May\n\n"
    + CLEAN.replace("name,arrival,run_time", "Name, ARRIVAL, Run Time").replace("\nb", "\n,,,,\nb"),
    "rows out of order": "\n".join(CLEAN.splitlines()[at] for at in (0, 3, 1, 2)),
    "units": "name,arrival,runtime,gpu,cpu\na,0,1m30s,4,1500m\nb,30s,1:00:00,.5,2\nc,1m,45s,4,1",
    "iso dates": DATED.format(
        "2026-03-01T10:00:00Z", "2026-03-01T11:00:30+01:00", "2026-03-01 10:01"
    ),
    "day first": DATED.format("31/03/2026 23:59:30", "01/04/2026 00:00", "01/04/2026 00:00:30"),
    "twelve hours": DATED.format("3/31/2026 11:59:30 PM", "4/1/2026 12:00 AM", "4/1/26 0:00:30"),
    "unix times": DATED.format(1_770_000_000, 1_770_000_030, 1_770_000_060),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_alike_however_it_was_saved(simulate, form):
    clean = simulate([node("n")], CLEAN)
    assert spans(clean) == {"a": (0, 90), "b": (90, 3690), "c": (3690, 3735)}
    assert simulate([node("n")], FORMS[form]) == clean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,0,soon,1,1Gi,main", ":2: column run_time: expected seconds or a duration"),
        ("a,0,-5,1,1Gi,main", ":2: column run_time: expected 0 to"),
        ("a,,5,1,1Gi,main", ":2: column arrival: expected a value"),
        ("a,03/04/2026,5,1,1Gi,main", "may have the day or the month first"),
        ("a,1770000000000,5,1,1Gi,main", "is it in milliseconds"),
        ("a,0,5,1.5,1Gi,main", "column gpu: expected a whole number of GPUs, or a share"),
        ("a,0,5,1,16GB,main", "column memory: .*did you mean 16G or 16Gi"),
        ("a,0,5,1,-1,main", "column memory: expected a quantity of zero or more"),
        ("a,0,5,1,1Gi,mian", ":2: column queue: no LocalQueue .* did you mean main"),
        ("", "the table has no rows"),
    ],
)
def test_a_bad_cell_is_named(simulate, row, message):
    with pytest.raises(InputError, match=message) as caught:
        simulate(quota(4), f"name,arrival,run_time,gpu,memory,queue\n{row}\n")
    assert caught.value.file.endswith("input-1")


def test_an_unknown_column_is_warned_of_and_repeated_names_are_told_apart(simulate):
    jobs = table(*[("a", 0, 5, 1, 3)] * 2, header="name,arrival,run_time,gpu,priorty")
    run = simulate([*quota(4), builders.job("a", queue="main")], jobs, run_time=1)
    assert sorted(run["work"]) == ["a", "a~2", "a~3"]
    assert run["warnings"] == ["job trace: column priorty: ignored; did you mean priority?"]


def test_a_job_names_its_local_queue_or_its_cluster_queue(simulate):
    research, local = builders.queue("research", 1)
    local["metadata"] = {"name": "gpus", "namespace": "lab"}
    rows = [("a", 0, 5, 1, "gpus"), ("b", 0, 5, 1, "research"), ("c", 0, 5, 1, "default/main")]
    run = simulate(
        [*quota(4), research, local], table(*rows, header="id,arrival,duration,gpu,queue")
    )
    assert {work["key"]: work["queue"] for work in run["work"].values()} == {
        "lab/job/a": "research",
        "lab/job/b": "research",
        "default/job/c": "main",
    }


def test_a_trace_needs_something_to_run_on_and_a_fleet_needs_work(simulate):
    with pytest.raises(InputError, match="nothing to run on"):
        simulate(CLEAN)
    with pytest.raises(InputError, match="no work to simulate"):
        simulate(NODES)


def test_alibabas_pods_share_gpus_of_the_models_that_they_accept(simulate):
    run = simulate(NODES, PODS)
    assert spans(run) == {"p0": (0, 100), "p1": (100, 120), "p2": (100, 105), "p3": (30, 30)}
    assert spans(simulate(NODES, PODS, atomic=True))["p2"] == (20, 25)


def test_a_list_of_nodes_can_be_laid_over_another(simulate, save):
    more = save("sn,cpu_milli,memory_mib,gpu,model\nn3,8000,1024,1,T4\n", "more.csv")
    assert spans(simulate(NODES, PODS, **{"with": more}))["p1"] == (10, 30)


def test_a_pod_list_without_times_is_only_packed(simulate):
    untimed = "\n".join(",".join(line.split(",")[:5]) for line in PODS.splitlines())
    run = simulate(NODES, untimed)
    assert (run["summary"]["running"], run["summary"]["waiting"]) == (3, 1)
    assert any("arrive a second apart" in warning for warning in run["warnings"])


def test_a_generators_classes_take_turns_in_each_queue(simulate):
    run = simulate(GENERATOR)
    assert (run["summary"]["finished"], run["summary"]["preemptions"]) == (8, 6)
    assert list(run["waitsByQueue"]) == ["cq-0-0-team-0", "cq-0-0-team-1"]
    assert spans(run) == {
        "small-0-0-0": (0, 1.35),
        "large-0-0-1": (0.1, 0.15),
        "small-0-1-0": (0.2, 1.35),
        "large-0-1-1": (0.3, 0.35),
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("request: 2", "request: 2GB", r":14: .*workloads\[1\].request: .*did you mean 2G"),
        ("count: 1", "count: -1", r":6: .*queuesSets\[0\].count: expected a whole number"),
        ("count: 1", "count: 2000000000", "the most is 100,000 and 5,000,000"),
        ("count: 1", "count: 0", "makes no workloads"),
        ("LowerPriority", "Lower", "withinClusterQueue: expected one of"),
    ],
)
def test_a_bad_generator_is_explained(simulate, old, new, message):
    with pytest.raises(InputError, match=message):
        simulate(GENERATOR.replace(old, new))


@pytest.mark.parametrize(("name", "nodes"), [("baseline", False), ("tas", True)])
def test_kueues_own_generators_are_read(simulate, name, nodes):
    text = shared(f"data/manifests/kueue-perf/{name}/generator.yaml").read_text()
    run = simulate(text, until=0.5)
    assert len(run["waitsByQueue"]) == 30
    assert run["summary"]["finished"] > 0
    assert any(each["of"] == "nodes" for each in run["utilisation"]) == nodes


def test_the_alibaba_trace_is_read(simulate):
    names = ("openb_node_list_gpu_node", "openb_pod_list_gpuspec33")
    files = [shared(f"data/traces/{name}.csv.gz").read_bytes() for name in names]
    run = simulate(*files, until="117d")
    assert run["summary"]["finished"] > 100
    assert 0 < use(run, "nodes")["mean"] < 65.6 / 6212


CELLS = ["", "0", "-1", "1e99", "9" * 30, "0.0001", "1,5", "nan", "x", "1h", "2026-01-01", '"', "/"]
CELLS += ["\x1b", "\u0663", "1Ei", "9999999999", "a/b:c", "0001-01-01", "1e-99", "{{ x }}", "|"]
FULL = table(
    ("a", 0, 5, 9, "ns", "q", 1, 2, "1", "1Gi", 1),
    ("b", 1, 5, 9, "ns", "q", 0, 1, "1", "1Gi", 0.5),
    header="name,arrival,run_time,max_run_time,namespace,queue,priority,pods,cpu,memory,gpu",
)


def is_played(simulate, *inputs):
    """Whether the inputs were played, and not refused. Any other outcome fails the test."""
    try:
        summary = simulate(*inputs)["summary"]
    except InputError:
        return False
    states = ("finished", "timedOut", "running", "waiting")
    assert sum(summary[state] for state in states) == summary["workloads"]
    return True


@pytest.mark.parametrize(
    ("clean", "other"), [(FULL, NODES), (PODS, NODES), (NODES, PODS)], ids=["jobs", "pods", "nodes"]
)
def test_a_damaged_table_is_played_or_refused(simulate, clean, other, rounds=60):
    assert is_played(simulate, clean, other)
    chance, played = Random(0), 0
    for _ in range(rounds):
        rows = [line.split(",") for line in clean.splitlines()]
        for row in chance.choices(rows, k=chance.randint(1, 3)):
            row[chance.randrange(len(row))] = chance.choice(CELLS)
        played += is_played(simulate, "\n".join(map(",".join, rows)), other)
    assert rounds / 20 < played < rounds


TOPOLOGY = """\
resourceFlavor: {name: f, nodeLabel: tas-node-group, topologyName: t}
topology:
  name: t
  levels:
  - {name: rack, count: 2, nodeLabel: rack}
  - {name: node, count: 2, nodeLabel: kubernetes.io/hostname, capacity: {cpu: 4}}
"""


def test_a_damaged_generator_is_played_or_refused(simulate, rounds=150):
    clean = (GENERATOR + TOPOLOGY).replace(",", " ,").replace("}", " }").replace("\n", " \n")
    assert is_played(simulate, clean)
    others = [*CELLS, None, [], {}, 0, 3, 2**31 - 1, 1.5, True]
    chance, played = Random(0), 0
    for _ in range(rounds):
        words = clean.split(" ")
        values = [at + 1 for at, word in enumerate(words) if word.endswith(":")]
        words[chance.choice(values)] = json.dumps(chance.choice(others))
        played += is_played(simulate, " ".join(words))
    assert rounds / 20 < played < rounds
