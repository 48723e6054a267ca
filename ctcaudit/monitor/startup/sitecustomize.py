"""Start the monitor in each Python process under `ctcaudit run`, which puts this on the path.

Python imports `sitecustomize` as it starts. This one waits until a framework is imported, so other
processes pay nothing. It must also work in a Python that is older, or that has no ctcaudit.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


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
        importlib.import_module("ctcaudit.monitor.autostart").start(adapter, **settings)
    except Exception as error:
        try:
            with open(os.path.join(settings["folder"], f"{os.getpid()}.failure"), "w") as file:
                file.write(ascii(f"{sys.executable}: {type(error).__name__}: {error}")[1:-1])
        except OSError:
            pass


def _run_shadowed_module() -> None:
    """Run the installation's own `sitecustomize`, if it has one."""
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    _settings = json.loads(os.environ.get("CTCAUDIT_RUN", "{}"))
    for _name, _adapter in _settings.pop("adapters", {}).items():
        if _name in sys.modules:
            _start(_adapter, _settings)
        else:
            sys.meta_path.insert(0, _AfterImport(_name, _adapter, _settings))  # type: ignore[arg-type]
    _run_shadowed_module()
