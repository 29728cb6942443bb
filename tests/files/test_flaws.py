"""A flaw stops a plan only if it could bear on it."""

import pytest

import apportion
from apportion._model.errors import InputError
from apportion._simulation.traces.tables import read_job_table

NODE = "apiVersion: v1\nkind: Node\nmetadata: {name: n1}\nstatus: {allocatable: {cpu: 4}}\n"
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: c}]}\n"
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
CONFIG = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n"


def plan_beside(folder, text):
    (folder / "fleet.yaml").write_text(f"{NODE}---\n{POD}")
    (folder / "other.yaml").write_text(text)
    return apportion.plan([folder]).to_dict()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# nothing yet\n---\n",
        SECRET + "type: a\ntype: b\n",
        CONFIG + "  a: one\n  a: two\n",
        "image: a\nimage: b\n",
        SECRET + "data: {{ .Values.data }}\n",
        "- one\n- two\n",
        '{"compilerOptions": [1}',
        SECRET.replace("name: s", "name: s, labels: {version: 1.0}"),
        f"{SECRET}type: a\n---\n{SECRET}type: b\n",
        "apiVersion: v1\nclusters: []\n",
    ],
)
def test_a_flaw_in_an_unrelated_file_is_named_and_the_plan_goes_on(tmp_path, capsys, text):
    plan = plan_beside(tmp_path, text)
    assert plan["packing"]["default/pod/p"]["nodes"] == {"n1": 1}
    assert plan["warnings"] or f"warning: {tmp_path / 'other.yaml'}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (NODE + "status: {allocatable: {cpu: 8}}\n", ":5: the key 'status' is given twice"),
        (POD.replace("name: p", "name: q, labels: {a: 1}"), "metadata.labels"),
        (POD + "status: {phase: Failed}\n", "given twice with different content"),
        ('// exported\n{\n"kind": "Pod",\n"spec": {}\n}', "starts with a comment"),
        (SECRET + POD, "`---` missing"),
        (CONFIG + "  controller_manager_config.yaml: a\n" * 2 + "  b: a\n  b: b\n", "'b' is given"),
        (POD + "status: {{ .Values.status }}\n", "Helm template"),
        ('{"apiVersion": "v1", "items": [{"apiVer', "truncated"),
        (f"Apply this:\n\n```yaml\n{POD}```\n", "line 3 is a Markdown code fence"),
        (f"{POD}```\n", "line 5 is a Markdown code fence"),
        (POD + "status:\n  phase: a\n\tb: c\n", "indented with a tab"),
    ],
)
def test_a_flaw_that_may_bear_on_the_plan_is_an_error(tmp_path, text, expected):
    with pytest.raises(InputError, match=expected):
        plan_beside(tmp_path, text)


def run_times(rows, separator=","):
    text = "\n".join(["name,arrival,run_time,cpu", *rows]).replace(",", separator)
    return [job.run_time for job in read_job_table(text.replace("'", ",")).jobs]


@pytest.mark.parametrize(
    ("rows", "separator", "expected"),
    [
        ([",[s],(seconds),cores", "a,0,60,1"], ",", [60]),
        (["a,0,60,1", "Grand Total:,,60,1"], ",", [60]),
        (["a,0,60,1", ",Summe,60,1"], ";", [60]),
        (["a,0,\uff16\uff10,1", "```"], ",", [60]),
        (["sum,0,60,1"], ",", [60]),
        (["a,0,1.250,1"], "\t", [1.25]),
        (["a,0,1.250,0.5"], ";", [1.25]),
        (["a,40000,60,1", "b,40060,30,1"], ",", [60, 30]),
    ],
)
def test_rows_that_are_no_data_are_skipped(rows, separator, expected):
    assert run_times(rows, separator) == expected


@pytest.mark.parametrize(
    ("rows", "separator", "expected"),
    [
        ([",s,min,cores", "a,0,60,1"], ",", "row of units, and 'min' is not applied"),
        (["a,5,60,1", "Total,5,60,1"], ",", "row of totals"),
        (["a,0,3.600,1"], ";", "'3.600' is ambiguous"),
        (["a,1.200,60,0'5"], "\t", "'1.200' is ambiguous"),
        (["a,46146.375,60,1"], ",", "day numbers"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(rows, separator, expected):
    with pytest.raises(InputError, match=expected):
        run_times(rows, separator)
