import numpy as np
import pytest

from tests.ctc.cuda.host.host_backend import card_backend, host_backend, host_cupy


@pytest.fixture(params=["cuda-on-host", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return host_backend() if request.param == "cuda-on-host" else card_backend()


@pytest.fixture
def cupy(backend):
    """The module that `backend` works with."""
    return host_cupy() if backend.identity == "the host" else pytest.importorskip("cupy")


@pytest.fixture
def host():
    """The stand-in for CuPy behind host_backend(), with its counters at 0."""
    stand_in = host_cupy()
    stand_in.launches.clear()
    stand_in.waits, stand_in.peak_bytes = 0, stand_in.bytes_in_use
    yield stand_in
    stand_in.reverse, stand_in.capacity = False, np.inf


@pytest.fixture
def rng():
    return np.random.default_rng(11)
