"""Helpers shared by the tests."""

import io
import json
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_DATA = ROOT / "sample_data"


def shared_file(name):
    """A file of other projects' data, kept beside the checkout because it is not ours to ship."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"third-party test data is absent: {name}")
    return path


@dataclass(frozen=True)
class Result:
    code: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self):
        return self.stdout_bytes.decode()

    @property
    def json(self):
        return parse_report(self.stdout)


def run_cli(*args, cwd=None):
    """Run the command line in this process. A crash fails the test, with its traceback."""
    from ctcaudit.cli.main import main

    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with chdir(cwd) if cwd else nullcontext(), redirect_stdout(stdout), redirect_stderr(stderr):
        code = main([str(arg) for arg in args])
        if "ctcaudit crashed" in stderr.getvalue():
            main([str(args[0]), "--debug", *map(str, args[1:])])
            pytest.fail(stderr.getvalue(), pytrace=False)
    stdout.flush()
    return Result(code, stdout.buffer.getvalue(), stderr.getvalue())


def parse_report(text):
    """Strict JSON that fits the published schema."""
    document = json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))
    _validator().validate(document)
    return document


@cache
def _validator():
    from jsonschema import Draft202012Validator

    from ctcaudit.report.writers.json_schema import report_schema

    return Draft202012Validator(report_schema())
