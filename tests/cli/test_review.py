"""`audit`, and `diff` on a repository, as processes."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

import apportion
from harness.machine import ROOT, program
from tests.audit.fleets import cluster_queue, edited, research, sound
from tests.builders import job

REPOSITORY = edited(sound(), without=["Node", "Namespace"])


def write(path, *objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump_all(objects))


@pytest.fixture
def git(tmp_path):
    """Runs git in a new repository, whose first commit has sound queues."""

    def git(*arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        command = [program("git"), "-C", tmp_path / "repo", *identity, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    write(tmp_path / "repo/queues/all.yaml", *REPOSITORY)
    git("init", "--initial-branch=main")
    git("add", ".")
    git("commit", "-m", "Add queues")
    return git


@pytest.fixture
def overlays(tmp_path, git):
    """A base, and an overlay that lowers its quota to 6."""
    program("kubectl")
    root = tmp_path / "repo"
    write(root / "queues/kustomization.yaml", {"resources": ["all.yaml"]})
    write(root / "prod/kustomization.yaml", overlay(6))
    return root


def overlay(quota):
    field = "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota"
    patch = json.dumps([{"op": "replace", "path": field, "value": quota}])
    return {
        "resources": ["../queues"],
        "patches": [{"target": {"kind": "ClusterQueue"}, "patch": patch}],
    }


def most(difference):
    return [
        (q["mostBefore"], q["mostAfter"]) for q in difference.to_dict()["configuration"]["quota"]
    ]


def test_audit_prints_what_the_call_returns_and_fails_only_under_check(run, save):
    broken = save("broken.json", *edited(sound(), research({"a1000": 8})))
    assert (
        json.loads(run("audit", broken, "-o", "json").stdout) == apportion.audit(broken).to_dict()
    )
    assert "did you mean a100?" in run("audit", broken, "--check", code=1).stdout
    quiet = run("audit", broken, "--check", "--ignore", "missing-flavor", "-o", "markdown")
    assert quiet.stdout == "**apportion audit:** No errors or warnings, 1 silenced.\n"


def test_a_gain_fails_on_change_and_not_on_harm(run, save):
    old, new = save("old.json", *REPOSITORY), save("new.json", *edited(REPOSITORY, research(9)))
    printed = run("diff", old, new, "--fail-on", "harm", "-o", "json").stdout
    assert json.loads(printed) == apportion.diff(old, new).to_dict()
    run("diff", old, new, "--fail-on", "change", code=1)
    run("diff", new, old, "--fail-on", "harm", code=1)


def test_markdown_fits_a_comment_however_large_the_change(run, save):
    def fleet(quota):
        names = [f"{n:03}{'é' * 240}" for n in range(60)]
        return [
            cluster_queue(name, {name: quota}, stopPolicy="None" if quota else "Hold")
            for name in names
        ]

    arguments = ("diff", save("old.json", *fleet(8)), save("new.json", *fleet(0)), "-o", "markdown")
    comment = run(*arguments).stdout
    assert 10_000 < len(comment.encode()) <= 60_000
    assert "### Harm" in comment
    assert "more; see --all" in comment


def test_a_revision_is_compared_with_the_working_tree_which_stays_as_it_is(git, tmp_path):
    folder = tmp_path / "repo/queues"
    assert not apportion.diff(folder, git="HEAD").changed
    write(folder / "all.yaml", *edited(REPOSITORY, research(4)))
    git("add", ".")
    write(folder / "all.yaml", *edited(REPOSITORY, research(2)))
    status = git("status", "--porcelain")
    for path in folder, folder / "all.yaml", folder.parent:
        assert most(apportion.diff(path, git="main")) == [("8", "2")]
    assert git("status", "--porcelain") == status


def test_a_path_may_be_new_or_deleted(git, tmp_path):
    (tmp_path / "repo/queues").rename(tmp_path / "repo/new [1]")
    assert most(apportion.diff(tmp_path / "repo/queues", git="HEAD")) == [("8", "0")]
    assert most(apportion.diff(tmp_path / "repo/new [1]", git="HEAD")) == [("0", "8")]
    with pytest.raises(apportion.InputError, match="no such file"):
        apportion.diff(tmp_path / "repo/neither", git="HEAD")


def test_errors_name_the_revision(git, tmp_path):
    folder = tmp_path / "repo/queues"
    for revision in "nowhere", "--all":
        with pytest.raises(apportion.InputError, match=f"has no revision '{revision}'"):
            apportion.diff(folder, git=revision)
    write(folder / "all.yaml", research("lots"))
    git("commit", "-am", "Break it")
    write(folder / "all.yaml", research())
    with pytest.raises(apportion.InputError, match=r"^HEAD:queues/all\.yaml:\d+: ClusterQueue"):
        apportion.diff(folder, git="HEAD")
    write(tmp_path / "outside/a.yaml", research())
    with pytest.raises(apportion.InputError, match="not a git repository"):
        apportion.diff(tmp_path / "outside", git="HEAD")


def test_an_overlay_is_rendered_and_stands_for_its_base(overlays):
    assert most(apportion.diff(overlays / "queues", overlays / "prod")) == [("8", "6")]
    assert not apportion.diff(overlays, overlays / "prod").changed


def test_a_revisions_overlay_is_rendered_from_that_revisions_base(overlays, git):
    git("add", ".")
    git("commit", "-m", "Add an overlay")
    write(overlays / "queues/all.yaml", *edited(REPOSITORY, research(stopPolicy="Hold")))
    assert most(apportion.diff(overlays / "prod", git="HEAD")) == [("6", "0")]


def test_a_kustomization_that_cannot_be_rendered_is_a_clear_error(overlays, monkeypatch):
    (overlays / "queues/all.yaml").unlink()
    with pytest.raises(apportion.InputError, match=r"prod: \w+ failed: .*all\.yaml"):
        apportion.plan(overlays / "prod")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(apportion.InputError, match="neither kustomize nor kubectl"):
        apportion.plan(overlays / "prod")


@pytest.mark.parametrize(("quota", "code", "words"), [(2, 1, "default/job/j"), (8, 0, "No harm")])
def test_the_manuals_workflow_comments_and_fails_on_harm(git, tmp_path, quota, code, words):
    root, clone, tools = tmp_path / "repo", tmp_path / "clone", tmp_path / "bin"
    write(root / "queues/all.yaml", *edited(REPOSITORY, research(4)))
    (root / "snapshot.json").write_text(json.dumps([*sound(), job("j", 4, queue="main")]))
    git("add", ".")
    git("commit", "-m", "Add a snapshot")
    git("switch", "-c", "change")
    write(root / "queues/all.yaml", *edited(REPOSITORY, research(quota)))
    git("commit", "-am", "Change the quota")
    git("switch", "main")
    git("merge", "--no-ff", "change")
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/review.md").read_text(), re.DOTALL)
    checkout, _, step = yaml.safe_load(workflow)["jobs"]["review"]["steps"]
    git("clone", f"--depth={checkout['with']['fetch-depth']}", root.as_uri(), clone)
    tools.mkdir()
    for name, script in {
        "gh": 'cat "$5"',
        "apportion": f'"{sys.executable}" -m apportion "$@"',
    }.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    env = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "NUMBER": "1"}
    done = subprocess.run(
        ["bash", "-ec", step["run"]], cwd=clone, env=env, capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    assert words in done.stdout
