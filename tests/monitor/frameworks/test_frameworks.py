"""Keras, TensorFlow and JAX take seconds to import, and Keras has one back end in a process.

So the tests of each back end are in a file `on_NAME.py`, which runs in a process of its own.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT


def python(*arguments, backend, needs):
    if missing := [name for name in needs if find_spec(name) is None]:
        pytest.skip(f"{' and '.join(missing)} must be installed")
    environment = os.environ | {"KERAS_BACKEND": backend}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("backend", "needs"), [("jax", ["jax", "optax"]), ("tensorflow", ["tensorflow"]), ("torch", [])]
)
def test_the_back_end_s_own_tests_pass(backend, needs):
    file = Path(__file__).with_name(f"on_{backend}.py")
    done = python("pytest", "-q", file, backend=backend, needs=["keras", *needs])
    assert done.returncode == 0, done.stdout[-5000:]


@pytest.mark.parametrize(
    ("example", "backend", "needs", "label"),
    [
        ("keras_training.py", "tensorflow", ["keras", "tensorflow"], [8, 1, 1, 1, 1, 1, 1, 1]),
        ("jax_training.py", "jax", ["jax", "optax"], [5, 5, 8, 8]),
    ],
)
def test_run_finds_the_planted_sample_of_an_example(tmp_path, example, backend, needs, label):
    report, script = tmp_path / "report.json", Path("examples", example)
    done = python("ctcaudit", "run", "-o", report, script, backend=backend, needs=needs)
    assert done.returncode == 1, done.stderr
    found = json.loads(report.read_text())["findings"]
    assert [(each["code"], each["label"], each["times"], each["file"]) for each in found] == [
        ("too-few-frames", label, 2, str(script))
    ]
