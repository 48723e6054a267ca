import runpy

import pytest

from ctcaudit.torch import CtcWarning, counts
from tests.support import ROOT


def test_the_crnn_example():
    example = runpy.run_path(str(ROOT / "examples" / "train_crnn.py"))
    with pytest.warns(CtcWarning, match="line-0500.*too-few-frames"):
        runs = example["main"](steps=150)
    assert counts().ids == ("line-0500",)
    assert [finite for _, _, finite in runs.values()] == [False, True, True, True]
    assert runs["narrow line, ctcaudit"][1] > 0.9
    ours, theirs = runs["clean, ctcaudit"][0], runs["clean, torch"][0]
    assert ours[:30] == pytest.approx(theirs[:30], rel=1e-3)
    assert ours == pytest.approx(theirs, abs=0.1)  # rounding differences grow, as between two GPUs
