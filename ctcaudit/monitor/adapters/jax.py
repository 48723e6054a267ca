"""Watch optax's CTC loss. `watch_logits` also serves Keras on JAX, which has its own loss."""

import atexit
import sys
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np

from ctcaudit.monitor.adapters.callbacks import Patches, observe_arrays, traced_site
from ctcaudit.monitor.monitor import flushers, monitors

_EXPORTERS = ("jax._src.export", "jax.experimental.jax2tf")  # they cannot save a callback

_patches = Patches()


def _wait_for_steps() -> None:
    """Wait for the steps that JAX has only queued, and so for their callbacks."""
    for array in jax.live_arrays():
        with suppress(RuntimeError):  # it was donated, or its step failed
            array.block_until_ready()


flushers.append(_wait_for_steps)
atexit.register(_wait_for_steps)


def install() -> None:
    """Tap the function that every CTC loss of optax goes through."""
    for module in "optax.losses._classification", "optax.losses", "optax":
        _patches.tap(import_module(module), "ctc_loss_with_forward_probs", _tap_optax)
    jax.clear_caches()  # so that a step which is compiled already gets the callback


def uninstall() -> None:
    """Restore optax's functions."""
    _patches.restore()


def _tap_optax(arguments: dict[str, Any]) -> dict[str, Any]:
    lengths = (arguments["label_paddings"] == 0).sum(axis=-1)
    others = arguments["logit_paddings"], arguments["labels"], lengths
    return {"logits": watch_logits(arguments["logits"], *others, blank=arguments["blank_id"])}


def watch_logits(logits: Any, frames: Any, labels: Any, label_lengths: Any, blank: int) -> Any:
    """Return (N, T, V) `logits` unchanged, and show the batch to the monitor when it is computed.

    `frames` holds each sample's length, or else is an (N, T) mask of the padding.
    """
    stack = traceback.walk_stack(sys._getframe())
    if any(frame.f_globals.get("__name__", "").startswith(_EXPORTERS) for frame, _ in stack):
        return logits
    jax.local_devices(backend="cpu")  # raises now if JAX_PLATFORMS leaves a callback no device
    fields = {"blank": int(blank), "site": traced_site()}

    def observe(*arrays: Any, is_training: bool) -> np.ndarray:
        with monitors[-1].shielded():
            _observe(*arrays, is_training=is_training, **fields)
        return np.zeros((), arrays[0].dtype)

    # `jax.debug.callback` has an effect, which costs jit its fast dispatch: milliseconds a step.
    # A pure callback runs only if its result is needed, so its 0 is added to the logits.
    def observed(arrays: Any, is_training: bool) -> Any:
        callback, zero = partial(observe, is_training=is_training), np.zeros((), arrays[0].dtype)
        constants = jax.lax.stop_gradient(arrays)
        return arrays[0] + jax.pure_callback(callback, zero, *constants, vmap_method="sequential")

    # JAX runs the second function in place of the first if a gradient is taken, even across jit.
    identity = jax.custom_jvp(lambda *arrays: observed(arrays, False))
    identity.defjvp(lambda arrays, tangents: (observed(arrays, True), tangents[0]))
    return identity(*map(jax.numpy.asarray, (logits, frames, labels, label_lengths)))


def _observe(logits: Any, frames: Any, *labels: Any, **fields: Any) -> None:
    logits, frames = np.asarray(logits), np.asarray(frames)
    if frames.shape == logits.shape[:2]:
        is_padding = frames != 0
        frames = (~is_padding).sum(axis=1)
        if (is_padding[:, :-1] > is_padding[:, 1:]).any():  # optax skips padding anywhere
            logits = np.take_along_axis(logits, is_padding.argsort(1, "stable")[..., None], 1)
    hidden = "a finite loss of 100,000 or more"
    observe_arrays(logits, frames, *map(np.asarray, labels), infeasible_as=hidden, **fields)
