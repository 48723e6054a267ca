"""The pre-commit hook, the GitHub Action, and the recipes of docs/guides/ci.md."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, parse_report, run_cli

CI_PAGE = (ROOT / "docs" / "guides" / "ci.md").read_text()
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
MANIFEST = "id,text,frames\na,cat,3\nb,hello,5\nc,ok,9\nd,yes,9\n"
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"{name} is not installed")


def example(file_name):
    return re.search(rf"```yaml\n(# {re.escape(file_name)}\n.*?)```", CI_PAGE, re.S)[1]


def run(command, folder, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT")}
    environment = inherited | {"PATH": PATH} | {k: str(v) for k, v in variables.items()}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def bash(script, folder, **variables):
    return run([program("bash"), "-eo", "pipefail", "-c", script], folder, **variables)


def test_the_gitlab_job_writes_its_artifacts(tmp_path):
    job = yaml.safe_load(example(".gitlab-ci.yml"))["ctcaudit"]
    command, manifest = shlex.split(job["script"][-1])[1:], tmp_path / "manifest.csv"
    manifest.write_text("id,text,duration\nold,accepted,0.11\n")
    run_cli(
        "check", manifest.name, "--model=wav2vec2", "--write-baseline=baseline.json", cwd=tmp_path
    )
    assert run_cli(*command, cwd=tmp_path).code == 0
    manifest.write_text(manifest.read_text() + "new,hello,0.11\n")
    assert run_cli(*command, cwd=tmp_path).code == 1
    for name in [*job["artifacts"]["paths"], job["artifacts"]["reports"]["junit"]]:
        assert "needs 6 frames" in (tmp_path / name).read_text()


def test_the_workflow_passes_actionlint(tmp_path):
    """With the action as a local one, actionlint also checks its inputs and outputs."""
    (tmp_path / ".git").mkdir()
    (tmp_path / ".github" / "workflows").mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    workflow = example(".github/workflows/data.yml")
    local = workflow.replace("OWNER/ctcaudit@main", "./")

    def lint(text):
        (tmp_path / ".github" / "workflows" / "data.yml").write_text(text)
        done = run([program("actionlint")], tmp_path)
        return done.returncode, done.stdout

    assert lint(workflow) == lint(local) == (0, "")
    assert lint(local.replace("manifests:", "manifest:"))[0] == 1


def test_the_action_checks_manifests_and_never_runs_its_inputs(tmp_path):
    steps = ACTION["runs"]["steps"]
    assert not any("${{" in step.get("run", "") for step in steps)
    python = tmp_path / "ctcaudit" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    work = tmp_path / "work"
    work.mkdir()
    names = ["-a $(touch ran); b.csv", "dev.csv"]
    for name in names:
        (work / name).write_text(MANIFEST.replace("text", "`touch ran` x"))
    done = bash(
        steps[-1]["run"],
        work,
        MANIFESTS=f"{names[0]}\n\nde*.csv\n",
        ARGS='--column "text=`touch ran` x" --ignore duplicate-id',
        PYTHON=python,
        RUNNER_TEMP=tmp_path,
        GITHUB_OUTPUT=tmp_path / "outputs",
        GITHUB_STEP_SUMMARY=tmp_path / "summary",
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "::error file=dev.csv,line=3,title=too-few-frames::b needs 6" in done.stdout
    assert sorted(os.listdir(work)) == names
    assert "Found 2 errors" in (tmp_path / "summary").read_text()
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    assert outputs.keys() == ACTION["outputs"].keys()
    assert parse_report(Path(outputs["report"]).read_text())["summary"]["samples"] == 8
    assert len(json.loads(Path(outputs["sarif"]).read_text())["runs"][0]["results"]) == 2


def test_the_hook_runs_through_pre_commit(tmp_path):
    """pre-commit builds and installs the project. Only the dependencies are borrowed from here."""
    git, pre_commit = program("git"), program("pre-commit")
    hook, project = tmp_path / "hook", tmp_path / "project"
    shutil.copytree(
        ROOT / "ctcaudit", hook / "ctcaudit", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in (".pre-commit-hooks.yaml", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, hook)
    project.mkdir()
    (project / "train_manifest.csv").write_text(MANIFEST)
    (project / "prices.csv").write_text("item,price\ntea,3\n")
    (project / "config.yaml").write_text(example(".pre-commit-config.yaml"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for folder in (hook, project):
        for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
            run([git, *words], folder).check_returncode()
    offline = {
        "PRE_COMMIT_HOME": tmp_path / "cache",
        "PYTHONPATH": os.pathsep.join(each for each in sys.path if each.endswith("-packages")),
        "PIP_NO_DEPS": "1",
        "PIP_NO_INDEX": "1",
        "PIP_IGNORE_INSTALLED": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one backwards: 0 turns isolation off
    }
    done = run([pre_commit, "try-repo", hook, "--all-files"], project, **offline)
    assert done.returncode == 1, done.stdout
    assert "train_manifest.csv:3: error[too-few-frames] b needs 6" in done.stdout
    assert "prices.csv" not in done.stdout
    assert run([pre_commit, "validate-config", "config.yaml"], project, **offline).returncode == 0


def test_our_own_workflows_pass_actionlint():
    done = run([program("actionlint"), *ROOT.glob(".github/workflows/*.yml")], ROOT)
    assert (done.returncode, done.stdout) == (0, "")
