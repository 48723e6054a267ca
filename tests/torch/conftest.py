import functools
import warnings

import pytest
import torch

import ctcaudit.torch
from ctcaudit.ctc.cuda.streams import StreamQueue
from tests.ctc.cuda.host.host_backend import gpu_backend, no_gpu
from tests.ctc.cuda.host.host_cupy import HostCupy
from tests.ctc.cuda.host.host_device import SharedDevice
from tests.torch.cases import treat_as_gpu

GPUS = ["cuda-on-host", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def fresh_counts():
    with warnings.catch_warnings(action="ignore"):  # what an earlier test left on a GPU
        ctcaudit.torch.reset_counts()


@functools.cache
def shared_cupy():
    return HostCupy(SharedDevice)


@pytest.fixture
def emulated_gpu(monkeypatch):
    """CPU tensors take the GPU's path, through the CUDA kernels. This is what stands for CuPy."""
    cupy = shared_cupy()
    cupy.catch_up()
    cupy.launches.clear()
    cupy.waits = 0
    treat_as_gpu(monkeypatch, cupy)
    return cupy


@pytest.fixture(params=["cpu", *GPUS])
def device(request, monkeypatch):
    """Where to put the scores. A GPU that the drop-in did not use fails the test."""
    if request.param == "cpu":
        yield "cpu"
        return
    if request.param == "cuda-on-host":
        request.getfixturevalue("emulated_gpu")
    else:
        gpu_backend()
        if not torch.cuda.is_available():
            no_gpu("this build of torch has no CUDA")
        assert ctcaudit.torch.on_gpu.backend_for(torch.empty(1, device="cuda")), "self-test failed"
    launch, launched = StreamQueue.launch, []
    monkeypatch.setattr(StreamQueue, "launch", lambda *given: launched.append(launch(*given)))
    yield "cuda" if request.param == "cuda" else "cpu"
    assert launched, "no kernel ran on the GPU"
