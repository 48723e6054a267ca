"""Files that an earlier release wrote, or was given, keep their meaning. Never write them again."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.snapshots.commands import AUDITS
from tests.snapshots.inputs import write_inputs
from tests.support import run_cli

STORED = Path(__file__).with_name("0.1.0")
BASELINES = sorted((STORED / "baselines").glob("*.json"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("release")
    write_inputs(path)
    return path


@pytest.mark.parametrize("baseline", BASELINES, ids=lambda path: path.stem)
def test_a_baseline_silences_all_that_it_lists(baseline, folder):
    command = shlex.split(AUDITS[baseline.stem])
    report = run_cli(*command, "--baseline", baseline, "--json", cwd=folder).json
    known = json.loads(baseline.read_text())["findings"]
    assert [each for each in report["findings"] if each["code"] in known] == []
    assert report["summary"]["suppressed"] == sum(map(len, known.values())) > 0


def test_a_config_gives_the_same_defaults(folder):
    result = run_cli("check", "rows.csv", "--config", STORED / "ctcaudit.toml", cwd=folder)
    assert result.code == 0
    assert result.json["settings"]["tokenizer"] == "words"
    assert result.json["summary"]["by_code"] == {"input-too-short": 1, "tight-fit": 2}


def test_a_dumped_batch_replays(folder):
    batch = STORED / "batch.npz"
    flags = "--layout", "NTV", "--input", "logits", "--blank", "0", "--json"
    report = run_cli("loss", batch, batch, *flags).json
    assert [(each["id"], each["code"]) for each in report["findings"]] == [("b", "too-few-frames")]
    scores = torch.from_numpy(np.load(folder / "scores.npy")).double().log_softmax(2)
    labels = torch.from_numpy(np.load(folder / "joined.npy"))
    expected = torch.nn.functional.ctc_loss(scores, labels, (12, 4, 9), (3, 4, 2), reduction="none")
    assert [report["samples"][n]["loss"] for n in (0, 2)] == pytest.approx(expected[::2].tolist())
