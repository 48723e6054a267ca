"""The commands of each guide run as written, and print the lines that the guide shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec

import pytest

from tests.support import ROOT, run_cli

GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
MODEL = "facebook/wav2vec2-base-960h"


def steps(text):
    """Each command of the console blocks, with the lines that are shown below it."""
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def install(arguments, folder):
    """Nothing is installed into the test environment. A guide stops where a package is missing."""
    if "--target" in arguments:
        command = [sys.executable, "-m", "pip", "install", "--retries", "0", *arguments]
        if subprocess.run(command, cwd=folder, capture_output=True).returncode:
            pytest.skip(f"{arguments[-1]} cannot be downloaded")
    elif missing := [name for name in arguments if name.isidentifier() and not find_spec(name)]:
        pytest.skip(f"not installed: {missing}")


def run(command, folder):
    """The exit code and the output. A plain command runs in this process, which is quicker."""
    words = shlex.split(command)
    if words[0] == "ctcaudit" and words[1] != "run" and "|" not in words:
        result = run_cli(*words[1:], cwd=folder)
        return result.code, result.stdout + result.stderr
    if "jq" in words and not shutil.which("jq"):
        pytest.skip("jq is not installed")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    done = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def download_model(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    models = pytest.importorskip("huggingface_hub.constants").HF_HUB_CACHE
    monkeypatch.setenv("HF_HUB_CACHE", models)  # which would otherwise follow XDG_CACHE_HOME
    try:
        hub.hf_hub_download(MODEL, "config.json")
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_the_guide(guide, tmp_path, monkeypatch):
    text = guide.read_text("utf-8")
    assert "$ ctcaudit" in text and "```sh" not in text
    if MODEL in text:
        download_model(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("sample_data", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    folder = tmp_path
    for command, shown in steps(text):
        program, *arguments = shlex.split(command)
        if program == "cd":
            folder /= arguments[0]
        elif program == "pip":
            install(arguments[1:], folder)
        else:
            code, output = run(command, folder)
            assert code in (0, 1) and "Traceback" not in output, output
            for line in shown:  # three dots stand for any text
                pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
                assert re.search(rf"^ *{pattern}$", output, re.MULTILINE), f"{line}\n{output}"
