"""The CTC loss on an NVIDIA GPU. CuPy is imported only when `open_cuda` is called."""

from ctcaudit.ctc.cuda.backend import CudaBackend
from ctcaudit.ctc.cuda.opening import open_cuda

__all__ = ["CudaBackend", "open_cuda"]
