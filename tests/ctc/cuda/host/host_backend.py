"""The CUDA back end for tests: on the host under the sanitizers, or on a GPU if there is one."""

import functools
import os

import pytest

from ctcaudit.ctc.cuda import CudaBackend, open_cuda
from ctcaudit.ctc.cuda.gpu import Gpu
from ctcaudit.errors import DeviceError
from tests.ctc.cuda.host.host_cupy import HostCupy
from tests.ctc.cuda.host.host_device import HostDevice


@functools.cache
def host_cupy():
    return HostCupy()


def host_backend(cupy=None):
    """The product's launch code and kernel source, with only CuPy and the GPU replaced."""
    return CudaBackend(Gpu(cupy or host_cupy(), 0), "the host", budget=2 << 30)


def gpu_backend():
    """A new back end on the first GPU."""
    try:
        return open_cuda()
    except DeviceError as error:
        no_gpu(f"no working GPU: {error.message}")


def no_gpu(reason):
    """Skip the test. Where a GPU is known to be there, losing it must not look like a pass."""
    (pytest.fail if os.environ.get("CTCAUDIT_REQUIRE_GPU") else pytest.skip)(reason)


def cupy_with_bug(kernel, right, wrong, new_device=HostDevice):
    """A fake that replaces some text in the source of one kernel."""
    cupy = HostCupy(new_device)
    honest = cupy.RawModule

    def planted(*, code, options):
        if f'"{kernel}.cu"' in code:
            assert right in code
            code = code.replace(right, wrong)
        return honest(code=code, options=options)

    cupy.RawModule = planted
    return cupy
