"""Files that an earlier release wrote, or was given, keep their meaning. Never write them again."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.snapshots.commands import AUDITS
from tests.snapshots.inputs import write_inputs
from tests.support import parse_report, run_cli

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
BASELINES = sorted(Path(__file__).parent.glob("*/baselines/*.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("release")
    write_inputs(path)
    return path


@pytest.mark.parametrize("baseline", BASELINES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_baseline_silences_all_that_it_lists(baseline, folder):
    command = shlex.split(AUDITS[baseline.stem])
    report = run_cli(*command, "--baseline", baseline, "--json", cwd=folder).json
    known = json.loads(baseline.read_text())["findings"]
    assert [each for each in report["findings"] if each["code"] in known] == []
    assert report["summary"]["suppressed"] == sum(map(len, known.values())) > 0


@each_release
def test_a_config_gives_the_same_defaults(release, folder):
    result = run_cli("check", "rows.csv", "--config", release / "ctcaudit.toml", cwd=folder)
    assert result.code == 0
    assert result.json["settings"]["tokenizer"] == "words"
    assert result.json["summary"]["by_code"] == {"input-too-short": 1, "tight-fit": 2}


@each_release
def test_a_dumped_batch_replays(release, folder):
    batch = release / "batch.npz"
    flags = "--layout", "NTV", "--input", "logits", "--blank", "0", "--json"
    report = run_cli("loss", batch, batch, *flags).json
    assert [(each["id"], each["code"]) for each in report["findings"]] == [("b", "too-few-frames")]
    scores = torch.from_numpy(np.load(folder / "scores.npy")).double().log_softmax(2)
    labels = torch.from_numpy(np.load(folder / "joined.npy"))
    expected = torch.nn.functional.ctc_loss(scores, labels, (12, 4, 9), (3, 4, 2), reduction="none")
    assert [report["samples"][n]["loss"] for n in (0, 2)] == pytest.approx(expected[::2].tolist())


def test_a_report_fits_the_schema_and_can_be_replaced(folder, tmp_path):
    report = shutil.copy(RELEASES[1] / "report.json", tmp_path)
    assert parse_report(Path(report).read_text())["tool"]["version"] == "0.2.0"
    assert run_cli("check", "rows.csv", "-o", report, cwd=folder).code == 1


def test_a_pickled_loss_loads_with_its_settings(folder):
    criterion = torch.load(RELEASES[1] / "criterion.pt", weights_only=False)
    scores = torch.from_numpy(np.load(folder / "scores.npy")).double()
    rest = torch.from_numpy(np.load(folder / "joined.npy")), (12, 12, 9), (3, 4, 2)
    expected = torch.nn.functional.ctc_loss(scores.log_softmax(2), *rest, reduction="sum")
    assert criterion(scores, *rest).item() == pytest.approx(expected.item())


def test_decisions_from_the_page_still_apply(folder):
    """That page was made with --normalize upper, so its correction of `hello` is stale."""
    flags = "--normalize", "upper", "--decisions", RELEASES[1] / "decisions.csv", "--json"
    (folder / "reviewed.csv").write_text("id,text,frames\na,hello,2\nb,moon,2\nc,,2\n=d,-SEE,2\n")
    summary = run_cli("check", "reviewed.csv", *flags, cwd=folder).json["summary"]
    assert summary["decisions"] == {"keep": 1, "drop": 1, "correct": 1}
    assert summary["by_code"] == {"too-few-frames": 1, "stale-decision": 1}
