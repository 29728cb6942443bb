"""`apportion plan`, as a process."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import pytest

import apportion
from harness.machine import ROOT
from tests.builders import cluster, flavor, job, node, policy, queue

COMMAND = [sys.executable, "-m", "apportion"]


@pytest.fixture
def crowd(save):
    jobs = (job(f"a-job-with-a-rather-long-name-{n}", queue="q", at=n) for n in range(3000))
    return save("crowd.json", flavor(), *queue("q", 100), node("n", 64), *jobs)


def test_json_is_the_document_that_the_library_returns(run):
    printed = json.loads(run("plan", "examples/fleet", "-o", "json").stdout)
    assert printed == apportion.plan(ROOT / "examples/fleet").to_dict()


def test_check_exits_1_only_if_something_waits(run, save):
    run("plan", save("fits.json", node("n"), job("a", 4)), "--check")
    run("plan", save("waits.json", node("n"), job("a", 5)), "--check", code=1)


def test_standard_input_and_member_dumps_are_read(run, save):
    head, _ = cluster("east", node("n"))
    text = json.dumps([head, policy(), job("a")])
    done = run("plan", "-", "--cluster", f"east={save('e.json', node('n'))}", "-ojson", input=text)
    assert json.loads(done.stdout)["packing"]["default/job/a"]["nodes"] == {"east/n": 1}


def test_a_large_plan_is_a_short_table_of_80_columns_unless_all_is_asked(run, crowd):
    lines = run("plan", crowd).stdout.splitlines()
    assert lines[0] == "Summary"
    assert len(lines) < 70
    assert max(map(len, lines)) <= 80
    assert "name-2999" in run("plan", crowd, "--all").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a file or folder"),
        (["examples/fleet", "--stages", "admit,route"], "expected some of admit, place, pack"),
        (["examples/fleet", "--strategy", "tight"], "expected one of auto, fill"),
        (["examples/fleet", "--cluster", "east"], "expected NAME=PATH"),
        (["examples/fleet", "--without", "cluster/wset"], "west"),
        (["nowhere.yaml"], "nowhere.yaml"),
    ],
)
def test_bad_usage_exits_2_and_prints_no_result(run, arguments, message):
    done = run("plan", *arguments, code=2)
    assert message in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("command", [["plan"], ["explain", "default/job/[red]\x1b[2J"]])
def test_markup_and_control_characters_in_names_stay_text(run, save, command):
    done = run(*command, save("odd.json", node("n"), job("[red]\x1b[2J", 5)))
    assert "[red]\\x1b[2J" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_closed_pipe_ends_quietly(crowd):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "plan", crowd, "-o", "json"], **pipes) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_long_run_shows_progress_on_a_terminal_and_ctrl_c_ends_it_quietly():
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
    env, seen, deadline = os.environ | {"TERM": "xterm"}, b"", time.monotonic() + 60
    # Tests that a shell runs in the background ignore SIGINT, and so would their children.
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*COMMAND, "plan", "-"], env=env, preexec_fn=restore, **streams
    ) as process:
        interrupted = False
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
            with suppress(BlockingIOError):
                seen += os.read(ours, 65536)
            if b"Reading" in seen and not interrupted:
                process.send_signal(signal.SIGINT)
                interrupted = True
    os.close(ours)
    os.close(theirs)
    assert interrupted
    assert process.returncode == 130
    assert b"Traceback" not in seen


def test_help_imports_neither_numpy_nor_aiohttp(run):
    imports = run("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in imports
    assert "numpy" not in imports
    assert "aiohttp" not in imports
