"""The CTC loss on an NVIDIA GPU. CuPy is imported only when a GPU is asked for."""

from ctcaudit.ctc.cuda.backend import CudaBackend
from ctcaudit.ctc.cuda.opening import count_gpus, open_cuda

__all__ = ["CudaBackend", "count_gpus", "open_cuda"]
