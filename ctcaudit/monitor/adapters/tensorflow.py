"""Watch TensorFlow's CTC losses, which Keras also calls when it runs on TensorFlow."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.eager.polymorphic_function import function_context
from tensorflow.python.saved_model import save_context

from ctcaudit.monitor.adapters.callbacks import Patches, observe_arrays, traced_site
from ctcaudit.monitor.monitor import monitors

_patches = Patches()


def install() -> None:
    """Tap the public loss functions, in each of TensorFlow's copies of the module `nn`."""
    _patches.replace(function_context, "make_function_context", _retracing_under_xla)
    for name, module in list(sys.modules.items()):
        if name.startswith("tensorflow._api.") and name.endswith(".nn"):
            for function in {"ctc_loss", "ctc_loss_v2"}.intersection(vars(module)):
                _patches.tap(module, function, partial(_tap, name.endswith("v1.nn")))


def uninstall() -> None:
    """Restore TensorFlow's functions."""
    _patches.restore()


def _retracing_under_xla(make_key: Callable[..., Any]) -> Callable[..., Any]:
    """Keep XLA from reusing a `tf.function`'s earlier trace, whose callback it cannot compile."""

    def make(*args: Any, **keywords: Any) -> Any:
        key = make_key(*args, **keywords)
        return key._replace(context=(key.context, "XLA")) if _is_traced_for_xla() else key

    return make


def _is_traced_for_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def _tap(is_v1: bool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Route the input lengths through a callback that shows the batch to the monitor.

    The callback so runs before the loss can raise, and is pruned from a graph that needs no loss.
    """
    if save_context.in_save_context():  # a saved model could not run a callback
        return {}
    if obstacle := _obstacle(arguments):
        monitors[-1].not_checked("TensorFlow", *obstacle)
        return {}
    is_oldest = "sequence_length" in arguments
    name = "sequence_length" if is_oldest else "logit_length"
    frames, labels = tf.convert_to_tensor(arguments[name]), arguments["labels"]
    logits = arguments["inputs" if arguments["logits"] is None else "logits"]
    is_time_major = arguments["time_major" if is_oldest else "logits_time_major"]
    blank = -1 if is_oldest else int(arguments["blank_index"] or 0)
    is_sparse = isinstance(labels, tf.SparseTensor)
    fields = {"site": traced_site(), "is_training": record.could_possibly_record()}

    def observe(logits: np.ndarray, frames: np.ndarray, *labels: np.ndarray) -> np.ndarray:
        with monitors[-1].shielded():
            scores = logits.swapaxes(0, 1) if is_time_major else logits
            classes = scores.shape[-1]
            if is_sparse:
                ignored = classes - (is_v1 and blank % classes == classes - 1)
                labels = _from_sparse(labels[0], labels[1], frames, ignored)
            skips = arguments.get("ignore_longer_outputs_than_inputs")
            hidden = "a loss of 0" if skips else None if is_sparse else "a finite loss of about 700"
            index = blank + classes * (blank < 0)
            observe_arrays(scores, frames, *labels, blank=index, infeasible_as=hidden, **fields)
        return frames

    others = (labels.indices, labels.values) if is_sparse else (labels, arguments["label_length"])
    tensors = [tf.stop_gradient(logits), frames, *map(tf.convert_to_tensor, others)]
    same = tf.numpy_function(observe, tensors, frames.dtype, stateful=False)
    return {name: tf.ensure_shape(same, frames.shape)}


def _obstacle(arguments: dict[str, Any]) -> tuple[str, str] | None:
    """Return why this call cannot be watched and what to do about it, or None if it can be."""
    if _is_traced_for_xla():
        return (
            "the CTC loss was compiled with XLA, which hides its samples",
            "Give jit_compile=False to model.compile or tf.function for one epoch.",
        )
    if "ParameterServer" in type(tf.distribute.get_strategy()).__name__:
        return "the CTC loss runs on remote workers", "Train for one epoch in a single process."
    if arguments.get("preprocess_collapse_repeated") or not arguments.get("ctc_merge_repeated", 1):
        return (
            "the loss treats repeated ids in another way than CTC does",
            "Leave preprocess_collapse_repeated and ctc_merge_repeated at their defaults.",
        )
    return None


def _from_sparse(
    indices: np.ndarray, ids: np.ndarray, frames: np.ndarray, ignored: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return sparse labels as a padded array and lengths.

    TensorFlow ignores ids from `ignored` up at the end of a label, so those are valid padding. But
    it raises if a label with its padding is longer than the frames, so such a label keeps it.
    """
    rows, places = indices.T
    padded = np.zeros((len(frames), places.max(initial=0) + 1), np.int64)
    padded[rows, places] = ids
    stated, lengths = np.bincount(rows, minlength=len(frames)), np.zeros(len(frames), np.int64)
    np.maximum.at(lengths, rows, (places + 1) * (ids < ignored))
    return padded, np.where(stated > frames, stated, lengths)
