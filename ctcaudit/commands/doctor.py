"""`ctcaudit doctor`: what is installed, and whether each back end computes the right numbers."""

import platform
from functools import partial
from importlib import metadata

from ctcaudit.commands.caller import Caller, Document
from ctcaudit.ctc.cuda import count_gpus
from ctcaudit.ctc.devices import open_gpu
from ctcaudit.ctc.selftest import examine_gpu, self_test
from ctcaudit.errors import DeviceError
from ctcaudit.options.commands import DoctorOptions
from ctcaudit.report.documents import BackendEntry, DoctorBody
from ctcaudit.report.writers import doctor_text
from ctcaudit.util.cores import available_threads
from ctcaudit.util.progress import Progress
from ctcaudit.util.version import __version__

_REQUIRED = ("numpy", "numba", "pyarrow", "soundfile", "pillow", "typer", "rich")
_OPTIONAL = ("cupy-cuda12x", "cupy-cuda13x", "cupy", "torch", "transformers", "tokenizers")


def run(options: DoctorOptions, caller: Caller) -> Document:
    """List the installed versions and test each back end. A missing GPU is not a failure."""
    backends = _backends(caller.progress)
    body = DoctorBody(versions=_versions(), threads=available_threads(), backends=backends)
    ok = all(backend["status"] != "failed" for backend in backends)
    return Document(body, partial(doctor_text.render, body), ok)


def _versions() -> dict[str, str]:
    found = {"ctcaudit": __version__, "python": platform.python_version()}
    for name in (*_REQUIRED, *_OPTIONAL):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            if name in _REQUIRED:
                found[name] = "missing"
    return found


def _backends(progress: Progress) -> list[BackendEntry]:
    """Test the CPU and every GPU. If there is no GPU, the last entry gives the reason."""
    cpu = _cpu(progress)
    try:
        return [cpu, *map(_gpu, range(count_gpus()))]
    except DeviceError as error:
        return [cpu, _unavailable("cuda", error)]


def _gpu(index: int) -> BackendEntry:
    try:
        gpu = open_gpu(index)
        mismatch = examine_gpu(gpu)
    except DeviceError as error:
        return _unavailable(f"cuda:{index}", error)
    return _tested(gpu.name, gpu.identity, mismatch, "Use --device cpu, and report this output.")


def _unavailable(name: str, error: DeviceError) -> BackendEntry:
    return BackendEntry(name=name, status="unavailable", message=error.message, hint=error.hint)


def _cpu(progress: Progress) -> BackendEntry:
    try:
        from ctcaudit.ctc.cpu.backend import CpuBackend
    except ImportError as error:
        hint = "Run pip install --upgrade numba, which also picks a NumPy that it supports."
        message = f"numba cannot be imported: {error}"
        return BackendEntry(name="cpu", status="failed", message=message, hint=hint)
    mismatch = self_test(CpuBackend(notice=progress.notice))
    what = f"{platform.machine()}, {available_threads()} threads"
    return _tested("cpu", what, mismatch, "Trust no loss from it, and report this output.")


def _tested(name: str, what: str, mismatch: str | None, hint: str) -> BackendEntry:
    if mismatch:
        message = f"{what}; self-test failed: {mismatch}"
        return BackendEntry(name=name, status="failed", message=message, hint=hint)
    return BackendEntry(name=name, status="ok", message=f"{what}; self-test passed", hint=None)
