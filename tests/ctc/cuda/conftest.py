import numpy as np
import pytest

from tests.ctc.cuda.host.host_backend import gpu_backend, host_backend, host_cupy


@pytest.fixture(params=["cuda-on-host", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return host_backend() if request.param == "cuda-on-host" else gpu_backend()


@pytest.fixture
def cupy(backend):
    """The module that `backend` works with."""
    return host_cupy() if backend.identity == "the host" else pytest.importorskip("cupy")


@pytest.fixture
def host():
    """The fake for CuPy behind host_backend(), with its counters at 0."""
    fake = host_cupy()
    fake.launches.clear()
    fake.waits, fake.peak_bytes = 0, fake.bytes_in_use
    yield fake
    fake.reverse, fake.capacity = False, np.inf


@pytest.fixture
def rng():
    return np.random.default_rng(11)
