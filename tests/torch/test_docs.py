"""The README and docs/reference/training.md show what really happens."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.filterwarnings("ignore::ctcaudit.torch.CtcWarning")
def test_the_code_of_the_page_runs():
    page = (ROOT / "docs/reference/training.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 2
    exec("\n".join(blocks), {})


def test_the_readme_shows_the_real_report():
    pattern = r"```console\n\$ (ctcaudit run .*?)\n(.*?)```"
    [(command, shown)] = re.findall(pattern, (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    arguments = [sys.executable, "-m", *command.split()]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert shown.removeprefix("...\n") in done.stderr
