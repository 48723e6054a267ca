"""The same fault in the same label gets the same words from check, loss and the guard."""

import json

import numpy as np
import pytest
import torch

import ctcaudit
import ctcaudit.torch
from tests.support import run_cli

FRAMES, CLASSES = 4, 6


@pytest.mark.parametrize(
    ("label", "code"),
    [
        ([3, 0, 5], "blank-in-label"),
        ([5, 2, 0], "blank-in-label"),
        ([1, 9, 2], "label-out-of-range"),
        ([1, -2, 2], "label-out-of-range"),
        ([2, 2, 2], "too-few-frames"),
        ([1, 2, 3, 4, 5], "too-few-frames"),
    ],
)
def test_message_hint_and_details(label, code, tmp_path):
    line = " ".join(map(str, label))
    (tmp_path / "m.csv").write_text(f"labels,frames\n{line},{FRAMES}\n")
    (tmp_path / "y.txt").write_text(line)
    (tmp_path / "v.json").write_text(json.dumps(["<blank>", *"abcde"]))
    scores = torch.zeros(FRAMES, 1, CLASSES).log_softmax(2)
    np.save(tmp_path / "x.npy", scores.numpy())

    [checked] = run_cli("check", "m.csv", "--vocab", "v.json", "--json", cwd=tmp_path).json[
        "findings"
    ]
    [computed] = run_cli("loss", "x.npy", "y.txt", "--json", cwd=tmp_path).json["findings"]
    with pytest.raises(ctcaudit.CtcAuditError) as raised:
        ctcaudit.torch.ctc_loss(
            scores, torch.tensor([label]), [FRAMES], [len(label)], on_infinite="raise"
        )

    assert checked["code"] == code
    assert checked | {"file": None, "line": None} == computed | {"file": None, "line": None}
    assert raised.value.message == f"sample 0: {code}: {checked['message']}"
    assert raised.value.hint == checked["hint"]
