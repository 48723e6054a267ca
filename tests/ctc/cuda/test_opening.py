"""open_cuda names the missing component, and the command that installs it."""

import functools
import subprocess
import sys

import numpy as np
import pytest

from ctcaudit.ctc.cuda import gpu, open_cuda, opening
from ctcaudit.ctc.cuda.streams import StreamQueue
from ctcaudit.errors import DeviceError
from tests.ctc.cuda.host.host_backend import gpu_backend
from tests.ctc.cuda.host.host_cupy import CompileException, CUDARuntimeError, HostCupy
from tests.ctc.oracles import make_batch

ONE_FRAME = make_batch(np.zeros((1, 1, 2), np.float32), [[1]])


@pytest.fixture
def set_driver(monkeypatch):
    return lambda *version: monkeypatch.setattr(opening, "driver_version", lambda: version)


@pytest.fixture
def installed(monkeypatch, set_driver):
    """A working machine, for each test to break."""
    set_driver(13, 1)
    monkeypatch.setitem(sys.modules, "cupy", HostCupy())
    return sys.modules["cupy"]


def raises(error):
    def call(*arguments, **keywords):
        raise error

    return call


def assert_refused(message, hint, index=0):
    with pytest.raises(DeviceError) as raised:
        open_cuda(index)
    assert message in raised.value.message
    assert hint in raised.value.hint


def test_importing_the_package_does_not_import_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit(3)")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import ctcaudit.ctc.cuda"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_working_gpu(installed):
    backend = open_cuda()
    assert backend.name == "cuda:0"
    assert backend.identity == (
        "Host, compute capability 9.0, driver for CUDA 13.1, CuPy 14.0.host, NVRTC 13.0"
    )
    assert backend.budget == 1 << 30
    assert not backend.gpu.kernels


@pytest.mark.parametrize(
    ("driver", "message", "hint"),
    [
        ((13, 0), "CuPy is not installed", 'Run pip install ".[cuda13]"'),
        ((12, 4), "CuPy is not installed", 'Run pip install ".[cuda12]"'),
        ((11, 8), "CuPy is not installed, and the NVIDIA driver runs CUDA 11.8", "525 or later"),
        ((), "CuPy is not installed, and no NVIDIA driver", 'pip install ".[cuda13]"'),
    ],
)
def test_no_cupy(monkeypatch, set_driver, driver, message, hint):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(opening, "_torchs_cuda", lambda: None)
    set_driver(*driver)
    assert_refused(message, hint)


@pytest.mark.parametrize(
    ("version", "requirement", "extra"),
    [
        ("2.10.0", "nvidia-cudnn-cu12==9.10.2.21", "cuda12"),
        ("2.8.0+cu126", "filelock", "cuda12"),
        ("2.14.1", "nvidia-cudnn-cu13==9.20", "cuda13"),
        ("2.13.0+cpu", "filelock", "cuda13"),
    ],
)
def test_the_extra_that_is_suggested_matches_torch(
    monkeypatch, set_driver, tmp_path, version, requirement, extra
):
    (folder := tmp_path / f"torch-{version}.dist-info").mkdir()
    lines = "Name: torch", f"Version: {version}", f"Requires-Dist: {requirement}"
    (folder / "METADATA").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)
    set_driver(13, 1)
    assert_refused("CuPy is not installed", f".[{extra}]")


def test_a_broken_cupy(monkeypatch, set_driver, tmp_path):
    (tmp_path / "cupy.py").write_text("import a_module_that_cupy_needs")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(opening, "_torchs_cuda", lambda: None)
    set_driver(12, 2)
    assert_refused("cannot be imported: No module named 'a_module_that_cupy_needs'", ".[cuda12]")


def test_no_driver(installed, set_driver):
    set_driver()
    assert_refused("no NVIDIA driver was found", "--gpus all")


@pytest.mark.parametrize(
    ("status", "message", "hint"),
    [
        (35, "runs CUDA 12.4, which is too old", 'cupy-cuda13x, then pip install ".[cuda12]"'),
        (100, "sees no GPU", "CUDA_VISIBLE_DEVICES"),
        (803, "driver does not work: CUDA status 803", "nvidia-smi"),
    ],
)
def test_the_driver_refuses(installed, set_driver, status, message, hint):
    set_driver(12, 4)
    installed.cuda.runtime.getDeviceCount = raises(CUDARuntimeError(status))
    assert_refused(message, hint)


@pytest.mark.parametrize("index", [2, -1])
def test_no_such_gpu(installed, index):
    installed.cuda.runtime.getDeviceCount = lambda: 2
    assert_refused(f"there is no GPU cuda:{index}", "cuda:0 to cuda:1", index)


def test_a_gpu_too_old_for_cuda_13(installed):
    installed.cuda.runtime.getDeviceProperties(0).update(name=b"V100", major=7, minor=0)
    assert_refused("CUDA 13 cannot compile for V100 (compute capability 7.0)", ".[cuda12]")


def test_no_nvrtc_names_the_extra_of_the_installed_cupy(installed):
    installed.cuda.runtime.runtimeGetVersion = lambda: 12090
    installed.cuda.nvrtc.getVersion = raises(RuntimeError("libnvrtc.so.12 not found"))
    assert_refused("cannot load NVRTC", ".[cuda12]")


def test_nvrtc_13_under_a_driver_for_cuda_12(installed, set_driver):
    set_driver(12, 8)
    installed.cuda.runtime.runtimeGetVersion = lambda: 12090
    assert_refused("runs CUDA 12.8, but CuPy has loaded the compiler NVRTC 13.0", "usually torch")
    installed.cuda.nvrtc.getVersion = lambda: (12, 9)
    assert open_cuda().identity.endswith("NVRTC 12.9")


def test_nvrtc_13_for_an_old_gpu_is_not_blamed_on_cupy_12(installed):
    installed.cuda.runtime.runtimeGetVersion = lambda: 12090
    installed.cuda.runtime.getDeviceProperties(0).update(name=b"V100", major=7, minor=0)
    assert_refused("CUDA 13 cannot compile for V100", "pip uninstall nvidia-cuda-nvrtc")


@pytest.mark.parametrize(("cupy", "loads"), [("cupy-cuda12x", 1), ("cupy-cuda13x", 0)])
def test_nvrtc_12_is_loaded_first_only_for_cupy_12(installed, monkeypatch, tmp_path, cupy, loads):
    library = tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
    library.parent.mkdir(parents=True)
    library.touch()
    for name in (cupy, "nvidia-cuda-nvrtc-cu12"):
        (folder := tmp_path / f"{name.replace('-', '_')}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (folder / "RECORD").write_text("nvidia/cuda_nvrtc/lib/libnvrtc.so.12,,\n")
    loaded = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        patch.setattr(opening.ctypes, "CDLL", loaded.append)
        opening._preload_nvrtc_12()
    assert loaded == [str(library)] * loads


@pytest.mark.parametrize("error", [RuntimeError("no headers"), CompileException("bad target")])
def test_a_kernel_does_not_compile(installed, error):
    module = installed.RawModule(code="", options=())
    module.get_function = raises(error)
    installed.RawModule = lambda **recipe: module
    with pytest.raises(
        DeviceError, match=f"compile the kernel read_rows for cuda:0: {error}"
    ) as raised:
        open_cuda().compute(ONE_FRAME)
    assert ".[cuda13]" in raised.value.hint


@pytest.mark.parametrize(
    ("status", "message"), [(46, "cuda:0 failed: CUDA status 46"), (2, "too little free memory")]
)
def test_a_busy_or_full_gpu_is_not_blamed_on_the_install(installed, status, message):
    installed.cuda.runtime.setDevice = raises(CUDARuntimeError(status))
    with pytest.raises(DeviceError, match=message) as raised:
        open_cuda()
    assert "pip" not in raised.value.hint


@pytest.mark.parametrize("was_used", [False, True])
def test_gpu_0_is_selected_again_only_if_it_has_a_context(installed, monkeypatch, was_used):
    monkeypatch.setattr(gpu, "has_context", installed.contexts.__contains__)
    installed.cuda.runtime.getDeviceCount = lambda: 2
    if was_used:
        installed.cuda.runtime.setDevice(0)
    backend = open_cuda(1)
    backend.compute(ONE_FRAME)
    installed.current = 0
    with StreamQueue(backend.gpu, 0):
        assert installed.current == 1
    assert (installed.contexts, installed.current) == (({0, 1}, 0) if was_used else ({1}, 1))


def test_the_fake_has_only_names_that_cupy_has():
    cupy, fake = pytest.importorskip("cupy"), HostCupy()
    names = ["__version__", "empty", "asarray", "ndarray.get", "RawModule.get_function"]
    for name, part in vars(fake.cuda).items():
        names += [
            f"cuda.{name}",
            *(
                f"cuda.{name}.{member}"
                for member in getattr(part, "__dict__", ())
                if not isinstance(part, type)
            ),
        ]
    names += ["cuda.Event.done", "RawKernel.kernel", "get_default_memory_pool"]
    assert "cuda.nvrtc.getVersion" in names
    for name in names:
        assert functools.reduce(getattr, name.split("."), cupy) is not None


@pytest.mark.gpu
def test_the_real_gpu_is_described():
    identity = gpu_backend().identity
    assert f"driver for CUDA {opening.driver_version()[0]}." in identity
    assert_refused("there is no GPU cuda:999", "cuda:0", 999)
