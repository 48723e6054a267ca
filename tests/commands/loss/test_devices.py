"""Choosing a device, and `ctcaudit doctor`. The GPUs here are fakes, some with a planted flaw."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from ctcaudit.commands import doctor
from ctcaudit.ctc import devices
from ctcaudit.ctc.batch import Gradient
from ctcaudit.ctc.cuda import programs
from ctcaudit.ctc.cuda.gpu import CompileError, GpuMemoryError
from ctcaudit.ctc.reference import ReferenceBackend
from ctcaudit.errors import DeviceError
from tests.commands.loss.reading import refusal
from tests.ctc.oracles import make_batch
from tests.support import run_cli

SCORES = np.zeros((4, 3), np.float32)


class FakeGpu:
    def __init__(self, flaw=None, identity="a fake", name="cuda:0"):
        self.flaw, self.identity, self.name, self.calls = flaw, identity, name, 0
        self.tested, self.is_faulty, self.gpu = set(), False, None

    def compute(self, batch, gradient=None):
        self.calls += 1
        if isinstance(self.flaw, Exception):
            raise self.flaw
        result = ReferenceBackend().compute(batch, gradient)
        if self.flaw == "loss":
            result.losses[:] *= 1 + 1e-5
        if self.flaw == "gradient" and gradient:
            result.gradient[0, 0, 0] += 1e-4
        return result

    def release_memory(self):
        pass


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Install GPUs, for which every batch is large enough. None is one that cannot be opened."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("ctcaudit.sources.arrays.source.is_small", lambda *_: False)
    monkeypatch.setattr(devices, "GPU_LATTICE_CELLS", 8)

    def install(*gpus):
        def count_gpus():
            if not gpus:
                raise DeviceError("CuPy is not installed", 'Run pip install ".[cuda13]".')
            return len(gpus)

        def open_gpu(index):
            if index >= count_gpus() or gpus[index] is None:
                raise DeviceError(f"cuda:{index} failed: busy", "Use --device cpu.")
            return gpus[index]

        monkeypatch.setattr(devices, "open_gpu", open_gpu)
        monkeypatch.setattr(doctor, "open_gpu", open_gpu)
        monkeypatch.setattr(doctor, "count_gpus", count_gpus)
        return gpus[0] if gpus else None

    return install


def test_auto_takes_a_gpu_only_for_large_batches_and_tests_it_once(loss, install, monkeypatch):
    gpu = install(FakeGpu())
    assert (loss(SCORES[:3], [[1]]).json["settings"]["device"], gpu.calls) == ("cpu", 0)
    first = loss(SCORES, [[1]])
    assert first.json["settings"]["device"] == "cuda:0"
    assert "testing the kernels" in first.stderr
    tested, same_gpu = gpu.calls, install(FakeGpu())
    assert ("testing" in loss(SCORES, [[1]]).stderr, same_gpu.calls) == (False, tested - 1)
    assert "testing the kernels" in loss(np.zeros((4, 300), np.float32), [[1]]).stderr
    install(FakeGpu(identity="another driver"))
    assert "testing the kernels" in loss(SCORES, [[1]]).stderr
    install(FakeGpu())
    monkeypatch.setattr(programs, "source_digest", lambda: "edited kernels")
    assert "testing the kernels" in loss(SCORES, [[1]]).stderr


@pytest.mark.parametrize("flaw", ["loss", "gradient", RuntimeError("illegal address")], ids=str)
def test_a_wrong_gpu_is_not_trusted(loss, install, flaw, tmp_path):
    install(FakeGpu(flaw))
    result = loss(SCORES, [[1]], "--grad", tmp_path / "gradient.npy")
    assert (result.code, result.json["settings"]["device"]) == (0, "cpu")
    assert "failed its self-test" in result.stderr
    examined = run_cli("doctor", "--json")
    assert examined.code == 1
    assert [each["status"] for each in examined.json["backends"]] == ["ok", "failed"]


def test_a_failure_in_doctor_cancels_the_cached_passes(loss, install):
    install(FakeGpu())
    loss(SCORES, [[1]])
    install(FakeGpu("loss"))
    run_cli("doctor")
    install(FakeGpu("loss"))
    assert "failed its self-test" in loss(SCORES, [[1]]).stderr


def test_a_full_gpu_is_tested_again_after_torch_empties_its_cache(install, monkeypatch):
    gpu = install(FakeGpu(GpuMemoryError("cuda:0 has too little free memory")))
    cuda, notices = SimpleNamespace(empty_cache=lambda: None), []
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))

    def device_used():
        backend = devices.verified_gpu(0, notices.append)
        backend.compute(make_batch(SCORES[None], [[1]]), Gradient(np.ones(1)))
        return backend.name

    assert (device_used(), gpu.is_faulty) == ("cpu", False)
    assert "cuda:0 has too little free memory, so the CPU is used" in notices
    cuda.empty_cache = lambda: setattr(gpu, "flaw", None)
    assert device_used() == "cuda:0"


def test_doctor_goes_on_past_a_gpu_that_does_not_work(install):
    no_headers = CompileError("CuPy cannot compile the kernel", "Run pip install.")
    install(FakeGpu(), None, FakeGpu(no_headers), FakeGpu(name="cuda:3"))
    examined = run_cli("doctor", "--json")
    assert [(each["name"], each["status"]) for each in examined.json["backends"][1:]] == [
        ("cuda:0", "ok"),
        ("cuda:1", "unavailable"),
        ("cuda:2", "unavailable"),
        ("cuda:3", "ok"),
    ]


def test_without_a_gpu(loss, install):
    install()
    assert loss(SCORES, [[1]]).json["settings"]["device"] == "cpu"
    assert "pip install" in refusal(loss(SCORES, [[1]], "--device", "cuda"))
    assert "not a device" in refusal(loss(SCORES, [[1]], "--device", "gpu"))
    examined = run_cli("doctor")
    assert examined.code == 0
    assert "cuda: unavailable" in examined.stdout
    assert 'pip install ".[cuda13]"' in examined.stdout
