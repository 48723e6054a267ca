"""Choosing a device, and `ctcaudit doctor`. The cards here are stand-ins with a planted flaw."""

import numpy as np
import pytest

from ctcaudit.commands import doctor
from ctcaudit.ctc import devices
from ctcaudit.ctc.cpu.backend import CpuBackend
from ctcaudit.ctc.cuda import programs
from ctcaudit.ctc.selftest import self_test
from ctcaudit.errors import DeviceError
from tests.commands.loss.reading import refusal
from tests.ctc.cuda.host.host_backend import host_backend
from tests.support import run_cli

SCORES = np.zeros((4, 3), np.float32)


class Card:
    name = "cuda:0"

    def __init__(self, flaw=None, identity="a stand-in"):
        self.flaw, self.identity, self.calls = flaw, identity, 0

    def compute(self, batch, gradient=None):
        self.calls += 1
        result = CpuBackend().compute(batch, gradient)
        if self.flaw == "crash":
            raise RuntimeError("illegal address")
        if self.flaw == "loss":
            result.losses[:] *= 1 + 1e-5
        if self.flaw == "gradient" and gradient:
            result.gradient[0, 0, 0] += 1e-4
        return result

    def release_memory(self):
        pass


@pytest.fixture
def install(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(card):
        def open_gpu(index):
            if index or card is None:
                raise DeviceError("there is no such card", 'Run pip install ".[cuda13]".')
            return card

        monkeypatch.setattr(devices, "open_gpu", open_gpu)
        monkeypatch.setattr(doctor, "open_gpu", open_gpu)
        return card

    return install


def test_auto_takes_a_card_only_for_large_batches_and_tests_it_once(loss, install, monkeypatch):
    card = install(Card())
    assert (loss(SCORES, [[1]]).json["settings"]["device"], card.calls) == ("cpu", 0)
    monkeypatch.setattr(devices, "GPU_LATTICE_CELLS", 8)
    first = loss(SCORES, [[1]])
    assert first.json["settings"]["device"] == "cuda:0"
    assert "testing cuda:0" in first.stderr
    same_card = install(Card())
    assert (loss(SCORES, [[1]]).stderr, same_card.calls) == ("", 1)
    install(Card(identity="another driver"))
    assert "testing cuda:0" in loss(SCORES, [[1]]).stderr
    install(Card())
    monkeypatch.setattr(programs, "source_digest", lambda: "edited kernels")
    assert "testing cuda:0" in loss(SCORES, [[1]]).stderr


@pytest.mark.parametrize("flaw", ["loss", "gradient", "crash"])
def test_a_wrong_card_is_not_trusted(loss, install, monkeypatch, flaw):
    monkeypatch.setattr(devices, "GPU_LATTICE_CELLS", 1)
    install(Card(flaw))
    result = loss(SCORES, [[1]])
    assert (result.code, result.json["settings"]["device"]) == (0, "cpu")
    assert "failed its self-test" in result.stderr
    examined = run_cli("doctor", "--json")
    assert examined.code == 1
    assert [each["status"] for each in examined.json["backends"]] == ["ok", "failed"]


def test_without_a_card(loss, install, monkeypatch):
    install(None)
    monkeypatch.setattr(devices, "GPU_LATTICE_CELLS", 1)
    assert loss(SCORES, [[1]]).json["settings"]["device"] == "cpu"
    assert "pip install" in refusal(loss(SCORES, [[1]], "--device", "cuda"))
    assert "not a device" in refusal(loss(SCORES, [[1]], "--device", "gpu"))
    examined = run_cli("doctor")
    assert examined.code == 0
    assert "cuda: unavailable" in examined.stdout
    assert 'pip install ".[cuda13]"' in examined.stdout


def test_the_cuda_kernels_pass_the_self_test_on_the_host():
    assert self_test(host_backend()) is None
