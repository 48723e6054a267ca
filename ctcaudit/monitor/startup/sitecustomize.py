"""Start the monitor in each Python process under `ctcaudit run`.

Python imports this as it starts: as `sitecustomize`, since `run` puts this folder on PYTHONPATH,
and through the installed `ctcaudit.pth`, which still works if a script replaces that variable. It
waits until a framework is imported, so other processes pay nothing. It must also work in a Python
that is older, or that has no ctcaudit.
"""

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_IN_PACKAGE = "ctcaudit.monitor.startup.sitecustomize"  # imported first, if by the .pth file


class _AfterImport:
    """An import hook that installs `adapter` as soon as the module `name` has been imported."""

    def __init__(self, name: str, adapter: str, settings: dict) -> None:
        self._name, self._adapter, self._settings = name, adapter, settings
        self._is_finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and isinstance(loader := spec.loader, importlib.machinery.SourceFileLoader):

            def execute(module: object) -> None:
                del loader.exec_module
                loader.exec_module(module)  # type: ignore[arg-type]
                sys.meta_path.remove(self)  # type: ignore[arg-type]
                _start(self._adapter, self._settings)

            loader.exec_module = execute  # type: ignore[method-assign]
        return spec


def _start(adapter: str, settings: dict) -> None:
    try:
        importlib.import_module("ctcaudit.watching").watch_process(adapter, **settings)
    except Exception as error:
        with contextlib.suppress(OSError), open(settings["stem"] + ".failure", "w") as failure:
            failure.write(json.dumps(f"{sys.executable}: {type(error).__name__}: {error}"))


def _announce(stem: str) -> None:
    """Hold a file open and locked for life, by which `run` knows that this process goes on."""
    with contextlib.suppress(OSError):
        file = os.open(stem + ".process", os.O_CREAT | os.O_WRONLY)
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _hook_imports(settings: dict) -> None:
    settings["stem"] = os.path.join(settings.pop("folder"), str(os.getpid()))
    _announce(settings["stem"])
    for name, adapter in settings.pop("adapters").items():
        if name in sys.modules:
            _start(adapter, settings)
        else:
            sys.meta_path.insert(0, _AfterImport(name, adapter, settings))  # type: ignore[arg-type]


def _run_shadowed_module() -> None:
    """Run the installation's own `sitecustomize`, if it has one."""
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if "CTCAUDIT_RUN" in os.environ and (__name__ == _IN_PACKAGE or _IN_PACKAGE not in sys.modules):
    _hook_imports(json.loads(os.environ["CTCAUDIT_RUN"]))
if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    _run_shadowed_module()
