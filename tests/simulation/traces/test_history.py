"""Histories as traces: sacct, dumps, mapped columns, GPU types and node lists."""

import json
import subprocess
import sys

import pytest

import apportion
from apportion._simulation.traces.tables import read_job_table
from tests import builders
from tests.builders import GPU, flavor, node, queue, time

NODES = """name,count,cpu,memory,gpu,gpu_type
big,2,64,512Gi,4,NVIDIA-A100-SXM4-80GB
old,1,64,512Gi,4,A10
"""
HEADER = "JobID|JobName|Partition|Submit|Eligible|Start|End|Elapsed|Timelimit|State|AllocTRES"


def sacct(*rows):
    """A number is a time, in minutes."""
    cells = (
        [f"2025-03-01T{c // 60:02}:{c % 60:02}:00" if isinstance(c, int) else c for c in row]
        for row in rows
    )
    return "\n".join([HEADER, *map("|".join, cells)]) + "\n"


A100S = "billing=9,cpu=32,gres/gpu:a100=8,gres/gpu=8,gres/gpumem=0,mem=62.50G,node=2"
ONE = "cpu=4,gres/gpu:a100=1,mem=4000M,node=1"
HISTORY = sacct(
    ("7", '"a|b', "gpu", 0, 0, 5, 65, "01:00:00", "1-00:00:00", "COMPLETED", A100S),
    ("7.batch", "batch", "", 5, 5, 5, 65, "01:00:00", "", "COMPLETED", A100S),
    ("7.0", "python", "", 5, 5, 5, 65, "01:00:00", "", "COMPLETED", A100S),
    ("8_1", "sweep", "gpu", 10, 10, 65, 75, "00:10:20", "00:10:00", "TIMEOUT", ONE),
    ("8_2", "sweep", "gpu", 10, 75, 76, "Unknown", "04:00", "UNLIMITED", "RUNNING", ONE),
    (
        "8_[3-9%1]",
        "sweep",
        "gpu",
        10,
        "Unknown",
        "Unknown",
        "Unknown",
        "00:00:00",
        "",
        "PENDING",
        "",
    ),
    ("9", "oops", "gpu", 11, 11, "None", 12, "00:00:00", "Partition_Limit", "CANCELLED by 1", ""),
    ("10", "oops", "gpu", 11, 11, 12, 12, "00:00:00", "Partition_Limit", "CANCELLED by 1", ""),
)


def test_sacct_has_a_pod_for_each_node_and_no_steps_or_jobs_that_never_ran():
    jobs = {job.name: job for job in read_job_table(HISTORY).jobs}
    assert list(jobs) == ["7", "8_1", "8_2"]
    assert dict(jobs["7"].template.requests) == {"cpu": "16", "memory": "32000Mi", GPU: "4"}
    assert (jobs["7"].template.pods, jobs["7"].limit) == (2, 86_400)
    assert [job.run_time for job in jobs.values()] == [3600, 620, 240]
    assert [job.recorded_wait for job in jobs.values()] == [300, 3300, 60]


def test_sacct_is_played_on_its_gpu_type_beside_its_recorded_waits(simulate):
    run = simulate(NODES, HISTORY)
    assert run["summary"]["finished"] == 3
    assert run["work"]["7"]["nodes"] == {"big-1": 1, "big-2": 1}
    assert (run["work"]["8_1"]["waited"], run["work"]["8_1"]["waitedForNodes"]) == (3000, 3000)
    compared = run["recordedWaits"]["overall"]
    assert (compared["recorded"]["mean"], compared["simulated"]["mean"]) == (1220, 1000)
    assert "job trace: 3 jobs: never ran, so left out" in run["warnings"]
    assert simulate(NODES, HISTORY, load=2)["recordedWaits"] is None


def test_gpus_that_do_not_divide_among_the_nodes_keep_their_total():
    text = "JobID|Submit|ElapsedRaw|AllocTRES\n1|2025-03-01T00:00:00|60|cpu=10,gres/gpu=5,node=2\n"
    (job,) = read_job_table(text).jobs
    assert (job.template.pods, dict(job.template.requests)) == (5, {"cpu": "2", GPU: "1"})


def test_the_default_format_of_sacct_gets_the_command_to_run():
    text = "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|b|c|1|COMPLETED|0:0\n"
    with pytest.raises(apportion.InputError, match="run sacct -P --format=JobID"):
        read_job_table(text)


def test_sacct_with_a_spreadsheets_day_numbers_is_refused():
    with pytest.raises(apportion.InputError, match="column Submit: this may be a spreadsheet's"):
        read_job_table("JobID,Submit,ElapsedRaw,AllocTRES\n1,45719.3,60,cpu=1\n")


TYPED = "name,arrival,run_time,gpu,gpu_type\nj,0,10,1,{}\n"
POOLS = [
    node("x", labels={"nvidia.com/gpu.product": "NVIDIA-A100-80GB", "pool": "one"}),
    node("y", labels={"nvidia.com/gpu.product": "NVIDIA-A10", "pool": "two"}),
    flavor("fast", nodeLabels={"pool": "one"}),
    flavor("slow", nodeLabels={"pool": "two"}),
    *queue("main", {"fast": 4, "slow": 4}),
]


@pytest.mark.parametrize(
    ("wanted", "nodes"),
    [
        ("a100", {"x": 1}),
        ("A10", {"y": 1}),
        ("slow", {"y": 1}),
        ("v100|a10", {"y": 1}),
        ("t4", None),
    ],
)
def test_a_gpu_type_chooses_the_flavor_and_the_node(simulate, wanted, nodes):
    assert simulate(POOLS, TYPED.format(wanted))["work"]["j"].get("nodes") == nodes


def test_a_gpu_type_is_ignored_with_a_warning_where_nothing_has_one(simulate):
    run = simulate([node("x")], TYPED.format("a100"))
    assert run["summary"]["finished"] == 1
    assert any("any GPU will do" in warning for warning in run["warnings"])


@pytest.mark.parametrize(
    "labels", [{"nvidia.com/gpu.product": "T4"}, {"accelerator": "tesla-t4"}, {"rack": "r2"}]
)
@pytest.mark.parametrize(
    "nodes",
    [
        "sn,cpu_milli,memory_mib,gpu,model,rack\na,1000,1024,1,G2,r1\nb,1000,1024,1,T4,r2\n",
        "node,gpus,gpu_type,labels\na,1,G2,rack=r1;zone=z\nb,1,T4,rack=r2\n",
    ],
    ids=["alibaba", "plain"],
)
def test_flavors_match_the_nodes_of_a_list(simulate, nodes, labels):
    run = simulate(nodes, [flavor(nodeLabels=labels), *queue("main", 1)], TYPED.format(""))
    assert run["work"]["j"]["nodes"] == {"b": 1}


def test_any_table_is_read_by_a_mapping_of_its_columns(save):
    text = "who,queued_ms,began,done,cards,ram,kind\n"
    text += "a,0,60,3660,4,1.5,a10\nb,6e4,,,1,1,\nc,12e4,3660,3720,1,1,a10\n"
    field = (
        "name=who,arrival=queued_ms:ms,start=began,end=done,gpu=cards,memory=ram:Gi,gpu-type=kind"
    )
    rows = apportion.simulate(save(NODES, "n.csv"), trace=save(text), field=field).rows()
    found = [(row["key"], row["waited"], row["recordedWait"], row["nodes"]) for row in rows]
    assert found == [("default/job/c", 3480, 3540, "old"), ("default/job/a", 0, 60, "old")]
    with pytest.raises(apportion.InputError, match="no column 'card'; did you mean cards"):
        apportion.simulate(save(NODES, "n.csv"), trace=save(text), field=[field, "gpu=card"])


def with_conditions(obj, **times):
    conditions = [
        {"type": name, "status": "True", "reason": "Succeeded", "lastTransitionTime": time(at)}
        for name, at in times.items()
    ]
    return obj | {"status": {"conditions": conditions}}


def dump():
    owned = builders.workload("job-both-1a2b3", 4, queue="main", at=10)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "both", "controller": True}
    owned["metadata"]["ownerReferences"] = [owner]
    # Its template names the flavor that it once had.
    both = builders.job("both", 4, queue="main", at=10, nodeSelector={"pool": "gone"})
    alone = with_conditions(builders.job("alone", 4, queue="main", at=20), Failed=330)
    alone["status"]["startTime"] = time(300)
    return [
        with_conditions(builders.workload("first", 4, queue="main"), Admitted=5, Finished=105),
        with_conditions(owned, Admitted=105, Finished=155),
        with_conditions(both, Complete=155),
        alone,
        with_conditions(builders.workload("withdrawn", 4, queue="main", at=30), Finished=40),
        builders.workload("pending", 4, queue="main", at=30),
    ]


def test_a_dump_of_finished_work_is_played_again_and_nothing_twice(save):
    fleet = [node("a"), flavor(), *queue("main", 4)]
    rows = apportion.simulate(fleet, trace=dump()).rows()
    assert {row["key"]: (row["started"], row["ended"], row["recordedWait"]) for row in rows} == {
        "default/first": (0, 100, 5),
        "default/job/both": (100, 150, 95),
        "default/job/alone": (150, 180, 280),
    }
    command = [sys.executable, "-m", "apportion", "simulate", save(fleet), "--trace", "-"]
    listed = json.dumps({"kind": "List", "items": dump()})
    shown = subprocess.run(command, input=listed, capture_output=True, text=True, check=True).stdout
    assert "(all) recorded 2.11 min" in " ".join(shown.split())
