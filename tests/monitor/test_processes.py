"""What `run` reports of a process that it could not watch."""

import pytest

from ctcaudit import watching
from ctcaudit.errors import CtcAuditError
from ctcaudit.monitor.processes import collect
from ctcaudit.monitor.startup import sitecustomize


@pytest.mark.parametrize(
    ("error", "cause", "hint"),
    [
        (CtcAuditError("torch is too old", "Upgrade it."), "torch is too old", "Upgrade it."),
        (ImportError("no модуль"), "ImportError: no модуль", "Install ctcaudit in"),
    ],
)
def test_a_failure_to_start_keeps_its_cause_and_its_hint(tmp_path, monkeypatch, error, cause, hint):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(watching, "watch_process", fail)
    sitecustomize._start("adapter", {"stem": str(tmp_path / "1")})
    [[finding]] = collect(tmp_path, has_ended=False)[0].conclusions.values()
    assert finding.code == "not-checked"
    assert finding.message.endswith(cause) and finding.hint.startswith(hint)
