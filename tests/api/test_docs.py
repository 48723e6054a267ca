import re

import pytest

import ctcaudit.torch
from tests.support import ROOT, SAMPLE_DATA


def test_every_example_of_the_python_page_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "reference" / "python.md").read_text("utf-8")
    (tmp_path / "sample_data").symlink_to(SAMPLE_DATA)
    monkeypatch.chdir(tmp_path)
    ctcaudit.torch.reset_counts()
    names = {}
    with pytest.warns(ctcaudit.torch.CtcWarning) as caught:
        for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(example, names)
    assert "criterion" in names
    (shown,) = re.findall(r"# CtcWarning: (.*)", page)
    assert any(str(warning.message).startswith(shown) for warning in caught)
