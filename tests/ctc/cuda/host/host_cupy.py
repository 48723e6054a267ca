"""The few parts of CuPy that the product calls, on top of a HostDevice, and stricter than CuPy."""

import ctypes
import math
import weakref
from types import SimpleNamespace

import numpy as np

from ctcaudit.ctc.cuda.programs import JOB
from tests.ctc.cuda.host.host_device import HostDevice, KernelFault


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA status {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class CompileException(Exception):
    pass


class Memory:
    def __init__(self, cupy, size):
        if cupy.bytes_in_use + size > cupy.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size} bytes")
        self.device = cupy.device
        self.address = self.device.allocate(size) if size else 0
        cupy.bytes_in_use += size
        cupy.peak_bytes = max(cupy.peak_bytes, cupy.bytes_in_use)
        weakref.finalize(self, cupy.release, self.device, self.address, size)


class DeviceArray:
    device = SimpleNamespace(id=0)

    def __init__(self, cupy, memory, address, shape, dtype, strides=None):
        self._cupy, self._memory = cupy, memory
        self.data = SimpleNamespace(ptr=address, mem=memory)
        self.shape, self.dtype, self.strides = shape, np.dtype(dtype), strides
        self.strides = self._outline().strides

    def __getitem__(self, key):
        return self._view(lambda outline: outline[key])

    def transpose(self, *axes):
        return self._view(lambda outline: outline.transpose(*axes))

    def set(self, array):
        assert self._outline().flags.c_contiguous
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        if array.size:
            self._memory.device.write(self.data.ptr, array.tobytes())

    def get(self, out=None):
        self._cupy.wait()
        if out is None:
            out = np.empty(self.shape, self.dtype)
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (self.shape, self.dtype, True)
        if out.size:
            low, high = np.lib.array_utils.byte_bounds(self._outline())
            offset = self._outline().ctypes.data - low
            data = self._memory.device.read(self.data.ptr - offset, high - low)
            out[...] = np.ndarray(self.shape, self.dtype, data, offset, self.strides)
        return out

    def _outline(self):
        """A NumPy array over the other process's address: good for its geometry, never read."""
        interface = {"version": 3, "data": (self.data.ptr or 8, True), "typestr": self.dtype.str}
        interface |= {"shape": self.shape, "strides": self.strides}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def _view(self, change):
        view = change(self._outline())
        return DeviceArray(
            self._cupy, self._memory, view.ctypes.data, view.shape, view.dtype, view.strides
        )


class HostKernel:
    def __init__(self, cupy, source, options, name):
        self._cupy, self._recipe, self._name = cupy, (source, options, name), name
        self._macros = dict(option[2:].split("=") for option in options if option[:2] == "-D")
        self._loaded = {}
        self.kernel = SimpleNamespace(ptr=self)

    def launch(self, blocks, grid_y, grid_z, threads, y, z, shared, stream, parameters, extra):
        assert (grid_y, grid_z, y, z, shared, extra) == (1, 1, 1, 1, 0, 0)
        device = self._cupy.device
        if threads > int(self._macros["THREADS"]):
            raise KernelFault(f"{threads} threads exceed the launch bounds of {self._name}")
        job = ctypes.string_at(ctypes.c_void_p.from_address(parameters).value, JOB.itemsize)
        if device not in self._loaded:
            self._loaded[device] = device.load(*self._recipe, {"Job": JOB})
        self._cupy.launches.append(self._name)
        flush = self._macros.get("SCORE") != "Float64"
        kernel = self._loaded[device]
        device.launch(kernel, blocks, threads, job, self._cupy.reverse, flush)


class PinnedMemory(bytearray):
    def __init__(self, size):
        super().__init__(b"\xff" * size)
        self.ptr = np.frombuffer(self, np.uint8).ctypes.data


class Event:
    """Done once the fake has caught up with what was queued before it."""

    def __init__(self, cupy):
        self._cupy, self.done, self.ptr = cupy, True, self

    def record(self, stream):
        self.done = False
        self._cupy.unfinished.append(lambda: setattr(self, "done", True))

    def synchronize(self):
        self._cupy.wait()


class HostCupy:
    """Passed where the product expects the module `cupy`. It also counts what the product does.

    Like a busy GPU, it leaves copies to the host unfinished until it is waited for or told to
    `catch_up`.
    """

    __version__ = "14.0.host"

    def __init__(self, new_device=HostDevice):
        self.reverse = False  # run blocks, warps and lanes from last to first
        self.capacity = math.inf
        self.bytes_in_use = self.peak_bytes = self.waits = 0
        self.launches, self.unfinished = [], []
        self.current, self.contexts = 0, set()
        self._new_device = new_device
        self._device = new_device()
        gpu = {"name": b"Host", "major": 9, "minor": 0, "totalGlobalMem": 16 << 30}
        self.cuda = SimpleNamespace(
            Event=lambda disable_timing: Event(self),
            alloc=self._allocate,
            alloc_pinned_memory=PinnedMemory,
            get_current_stream=lambda: SimpleNamespace(ptr=0),
            compiler=SimpleNamespace(CompileException=CompileException),
            driver=SimpleNamespace(CUDADriverError=CUDADriverError, launchKernel=HostKernel.launch),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                eventRecord=Event.record,
                getDevice=lambda: self.current,
                setDevice=self._select,
                getDeviceCount=lambda: 1,
                getDeviceProperties=lambda index: gpu,
                memcpyAsync=self._copy,
                memcpyDeviceToHost=2,
                memcpyHostToDevice=1,
                runtimeGetVersion=lambda: 13000,
            ),
        )

    @property
    def device(self):
        """A new one after a fault, so that one failing test does not fail the rest."""
        if not self._device.alive:
            self._device = self._new_device()
        return self._device

    def release(self, device, address, size):
        self.bytes_in_use -= size
        device.release(address, size)

    def empty(self, shape, dtype):
        shape = shape if isinstance(shape, tuple) else (shape,)
        memory = Memory(self, math.prod(shape) * np.dtype(dtype).itemsize)
        return DeviceArray(self, memory, memory.address, shape, dtype)

    def ndarray(self, shape, dtype, memptr, strides=None):
        return DeviceArray(self, memptr.mem, memptr.ptr, shape, dtype, strides)

    def asarray(self, array, order="C"):
        assert order == "C" and array.dtype.isnative and array.dtype.kind in "fiu"
        uploaded = self.empty(array.shape, array.dtype)
        uploaded.set(array)
        return uploaded

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: None)

    def catch_up(self):
        while self.unfinished:
            self.unfinished.pop(0)()

    def wait(self):
        self.waits += 1
        self.catch_up()

    def _select(self, index):
        """Since CUDA 12, this creates a context."""
        self.current = index
        self.contexts.add(index)

    def _allocate(self, size):
        memory = Memory(self, size)
        return SimpleNamespace(ptr=memory.address, mem=memory)

    def _copy(self, target, source, size, kind, stream):
        if kind == self.cuda.runtime.memcpyHostToDevice:
            self.device.write(target, ctypes.string_at(source, size))
        else:
            data = self.device.read(source, size)
            self.unfinished.append(lambda: ctypes.memmove(target, data, size))

    def RawModule(self, *, code, options):
        return SimpleNamespace(get_function=lambda name: HostKernel(self, code, options, name))
