"""docs/troubleshooting.md shows what the commands really print."""

import re

import numpy as np
import pytest

from tests.commands.loss.test_field_failures import OCR_LABELS, ocr_scores
from tests.ctc.oracles import confident_scores
from tests.support import ROOT, run_cli

PAGE = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
SESSIONS = re.findall(r"```console\n\$ ctcaudit (.*?)\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("troubleshooting"), np.random.default_rng(0)
    label = rng.integers(1, 11, 8)
    arrays = {
        "logits": rng.standard_normal((368, 2, 29), np.float32),
        "misread": rng.integers(1, 29, 148).astype("<i8").view("<i4")[:148],
        "flat": rng.standard_normal((70, 60), np.float32),
        "float_labels": np.float32([[1, 2], [3, 3.5]]),
        "fifty_frames": rng.standard_normal((50, 3, 15), np.float32),
        "blank_last": confident_scores(rng, label, 40, 12, 9)[:, ::-1],
        "ocr": ocr_scores(rng),
    }
    texts = {
        "long_labels": [1 + np.arange(length) % 14 for length in (60, 25, 20)],
        "blank_last": [11 - label],
        "ocr": OCR_LABELS,
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    for name, labels in texts.items():
        (folder / f"{name}.txt").write_text("\n".join(" ".join(map(str, row)) for row in labels))
    words = np.array([[3, 1, 4, 2], [5, 9, 2, 6], [8, 7, 9, 3], [2, 3, 8, 4]])
    sure = np.stack([confident_scores(rng, word, 24, 12, 9) for word in words], axis=1)
    probabilities = np.exp(sure) / np.exp(sure).sum(axis=2, keepdims=True)
    batches = {
        "short": {"scores": sure, "labels": words, "input_lengths": [6, 6, 5, 3]},
        "padded": {"scores": sure, "labels": np.pad(words, [(0, 0), (0, 12)], constant_values=11)},
        "over_time": {"scores": sure - np.logaddexp.reduce(sure), "labels": words},
        "twice": {
            "scores": probabilities - np.logaddexp.reduce(probabilities, 2, keepdims=True),
            "labels": words,
        },
        "backwards": {"scores": sure, "labels": words[:, ::-1]},
    }
    for name, batch in batches.items():
        np.savez(folder / f"{name}.npz", **batch)
    return folder


@pytest.mark.parametrize("number", range(len(SESSIONS)))
def test_each_entry(folder, number):
    command, shown = SESSIONS[number]
    result = run_cli(*command.split(), cwd=folder)
    printed = (result.stdout + result.stderr).splitlines()
    assert [line for line in printed if line in shown.splitlines()] == shown.splitlines(), printed
