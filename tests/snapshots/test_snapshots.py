"""What users read, word for word. To accept a change, set UPDATE_SNAPSHOTS=1 and read the diff."""

import json
import os
import shlex
from pathlib import Path

import pytest

from tests.snapshots.commands import AUDITS, OTHERS
from tests.snapshots.inputs import write_inputs
from tests.support import run_cli

EXPECTED = Path(__file__).with_name("expected")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("snapshots")
    write_inputs(path)
    return path


def comparable(result):
    """The document with an entry to a line, less its version and the last digits of its floats."""
    document = json.loads(result.stdout, parse_float=lambda text: float(f"{float(text):.4g}"))
    assert result.json["tool"]["name"] == document.pop("tool")["name"]
    lines = []
    for key, value in document.items():
        entries = value if isinstance(value, list) and value else [value]
        lines += [f"{key}: {json.dumps(entry, ensure_ascii=False)}\n" for entry in entries]
    return "".join(lines)


@pytest.mark.parametrize("name", AUDITS | OTHERS)
def test_output_is_as_recorded(name, folder):
    command = (AUDITS | OTHERS)[name]
    text = run_cli(*shlex.split(command), cwd=folder)
    document = run_cli(*shlex.split(command), "--json", cwd=folder)
    error = text.stderr if text.code == 2 else ""
    seen = f"$ ctcaudit {command}\n{text.stdout}{error}exit {text.code}\n\n{comparable(document)}"
    path = EXPECTED / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(seen, "utf-8")
    assert seen == path.read_text("utf-8")
