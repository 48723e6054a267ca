"""The schema that `ctcaudit schema` prints, applied as a user would apply it."""

import copy
import json

import pytest
from jsonschema import Draft202012Validator

from tests.report.builders import loss_report
from tests.support import SAMPLE_DATA, run_cli

COMMANDS = {
    "check": ["check", "manifest.csv", "--all"],
    "plan": ["plan", "manifest.csv", "--frame-ms", "20"],
    "explain": ["explain", "manifest.csv", "--sample", "0"],
    "models": ["models"],
    "failure": ["check", "absent.csv"],
}


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(run_cli("schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.fixture(scope="module")
def documents():
    printed = {
        name: json.loads(run_cli(*arguments, "--json", cwd=SAMPLE_DATA).stdout)
        for name, arguments in COMMANDS.items()
    }
    return printed | {"loss": loss_report([1.0, None]).to_dict()}


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("check", lambda d: d.pop("summary")),
        ("check", lambda d: d.update(schema_version=2)),
        ("check", lambda d: d["summary"].update(errors=-1)),
        ("check", lambda d: d["summary"]["by_code"].update(other=1)),
        ("check", lambda d: d["findings"][0].update(code="other")),
        ("check", lambda d: d["findings"][0].update(line=0)),
        ("check", lambda d: d["samples"][0].update(feasible="yes")),
        ("loss", lambda d: d.pop("samples")),
        ("loss", lambda d: d["samples"][0].pop("status")),
        ("plan", lambda d: d["candidates"][0].pop("lost")),
        ("explain", lambda d: d["tokens"][0].update(repeat=None)),
        ("models", lambda d: d["models"][0].update(unit="furlongs")),
        ("failure", lambda d: d.update(ok=True)),
        ("failure", lambda d: d["error"].pop("hint")),
    ],
)
def test_real_documents_pass_and_spoilt_ones_fail(validator, documents, name, spoil):
    document = copy.deepcopy(documents[name])
    validator.validate(document)
    spoil(document)
    assert not validator.is_valid(document)


def test_a_finding_may_bring_a_new_detail(validator, documents):
    document = copy.deepcopy(documents["check"])
    document["findings"][0]["channels"] = [1, 2]
    validator.validate(document)


def test_the_released_definitions_keep_their_names(validator):
    definitions = validator.schema["$defs"]
    assert {"code", "summary", "finding", "sample"} <= definitions.keys()
    assert (
        "label_length + repeats" in definitions["sample"]["properties"]["min_frames"]["description"]
    )
