"""Command-line cases: YAML files whose leading comments say what to run and what must hold.

    # what: the situation, and the right answer
    # source: the upstream rule or public report that the answer rests on
    # command: plan {} -o json
    # check: doc["workloads"]["lab/job/train"]["state"] == "pending"

`{}` is the file itself, and further inputs lie in `with/` beside it. A check belongs to the command
above it. It is a Python expression over `doc` (the output as JSON), `out`, `err`, `code` and `re`.
Every folder here is run by `test_cases.py`.
"""

import json
import re
import shlex
import subprocess
import sys

_HEADER = re.compile(r"^# (command|check): (.+)$", re.MULTILINE)


def cases_in(folder):
    """Every YAML file but the further inputs."""
    paths = sorted(folder.rglob("*.yaml"))
    return [path for path in paths if path.parent.name != "with"]


def run(command, case):
    """The names that a check may use."""
    words = [word.replace("{}", case.name) for word in shlex.split(command)]
    done = subprocess.run(
        [sys.executable, "-m", "apportion", *words],
        cwd=case.parent,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    try:
        doc = json.loads(done.stdout)
    except ValueError:
        doc = None
    return {"doc": doc, "out": done.stdout, "err": done.stderr, "code": done.returncode, "re": re}


def check(case):
    """Raise an AssertionError, with the command's output, at the first check that fails."""
    lines = _HEADER.findall(case.read_text(encoding="utf-8"))
    fields = [field for field, _ in lines]
    assert fields[:1] == ["command"] and fields[-1] == "check", "expected a command, then a check"
    for field, text in lines:
        if field == "command":
            result = run(text, case)
            shown = f"apportion {text}\nexit code {result['code']}\n{result['out']}{result['err']}"
            assert "Traceback" not in result["err"], shown
            continue
        try:
            holds = eval(text, dict(result))
        except (LookupError, TypeError) as error:
            raise AssertionError(f"{text}\n{shown}") from error
        assert holds, f"{text}\n{shown}"
