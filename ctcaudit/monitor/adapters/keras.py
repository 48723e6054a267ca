"""Watch the CTC loss of Keras 3.

On TensorFlow and torch it calls that framework's loss, whose own adapter counts the call.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from importlib import import_module
from typing import Any

import keras

from ctcaudit.monitor.adapters.callbacks import Patches
from ctcaudit.monitor.monitor import paused

_patches = Patches()


def install() -> None:
    """Wrap the back end's function, which every CTC loss of Keras goes through."""
    if (name := keras.backend.backend()) in ("jax", "torch"):
        backend = import_module("keras.src.backend")
        operations = getattr(backend, "ops", backend).nn  # older versions have no `ops`
        if name == "jax":
            _patches.tap(operations, "ctc_loss", _tap_jax)
            import_module("jax").clear_caches()  # a compiled step then gets the callback too
        else:
            _patches.replace(operations, "ctc_loss", _without_build_pass)


def uninstall() -> None:
    """Restore Keras's function."""
    _patches.restore()


def _tap_jax(arguments: dict[str, Any]) -> dict[str, Any]:
    from ctcaudit.monitor.adapters.jax import watch_logits

    names = "output", "output_length", "target", "target_length"
    logits, frames, labels, lengths = (keras.ops.convert_to_tensor(arguments[n]) for n in names)
    return {"output": watch_logits(logits, frames, labels, lengths, arguments["mask_index"])}


def _without_build_pass(loss: Callable[..., Any]) -> Callable[..., Any]:
    """Hide from torch's adapter the call on made-up data by which Keras builds a model."""
    is_building = import_module("keras.src.backend.common.symbolic_scope").in_symbolic_scope

    @wraps(loss)
    def watched(*args: Any, **keywords: Any) -> Any:
        with paused() if is_building() else nullcontext():
            return loss(*args, **keywords)

    return watched
