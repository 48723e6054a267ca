"""Starts a watch in each Python process under `ctcaudit run`, which puts this folder on its path.

Python imports `sitecustomize` as it starts. This one waits for the import of torch, so other
processes pay nothing. It may run under a Python that is older, or that has no ctcaudit.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


class _AfterTorch:
    """A finder that finds nothing itself, and has the watch start when torch has been imported."""

    def __init__(self) -> None:
        self._is_finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch" or self._is_finding:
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
                _watch()

            loader.exec_module = execute  # type: ignore[method-assign]
        return spec


def _watch() -> None:
    settings = json.loads(os.environ["CTCAUDIT_RUN"])
    try:
        importlib.import_module("ctcaudit.torch.unasked").start(**settings)
    except Exception as error:
        try:
            with open(os.path.join(settings["folder"], f"{os.getpid()}.failure"), "w") as file:
                file.write(ascii(f"{sys.executable}: {type(error).__name__}: {error}")[1:-1])
        except OSError:
            pass


def _run_the_hidden_one() -> None:
    """The installation may have a sitecustomize of its own."""
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if "CTCAUDIT_RUN" in os.environ:
        if "torch" in sys.modules:
            _watch()
        else:
            sys.meta_path.insert(0, _AfterTorch())  # type: ignore[arg-type]
    _run_the_hidden_one()
