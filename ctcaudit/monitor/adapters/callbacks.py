"""What the adapters of JAX, TensorFlow and Keras share.

Those frameworks trace a loss once and then run it as a graph. So an adapter wraps the loss function
to add a callback to the graph, which gives each batch to `observe_arrays`.
"""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

import numpy as np

from ctcaudit.ctc.conversion import as_lengths, as_scores
from ctcaudit.ctc.targets import from_array
from ctcaudit.ctc.validation import validate_batch
from ctcaudit.errors import InputError
from ctcaudit.monitor.loss_call import LossCall, Site, call_site
from ctcaudit.monitor.monitor import is_paused, monitors
from ctcaudit.monitor.score_sampling import losses_on_cpu, widened

# Takes a loss's arguments by name, and returns those to use in place of the given ones.
Tap = Callable[[dict[str, Any]], dict[str, Any]]


class Patches:
    """The attributes that an adapter has replaced, and their original values."""

    def __init__(self) -> None:
        self._originals: dict[tuple[ModuleType, str], Any] = {}

    def replace(self, module: ModuleType, name: str, wrap: Callable[[Any], Any]) -> None:
        """Replace a module's function with `wrap(function)`, unless that is done already."""
        if (module, name) not in self._originals:
            original = getattr(module, name)
            setattr(module, name, wrap(original))
            self._originals[module, name] = original

    def tap(self, module: ModuleType, name: str, tap: Tap) -> None:
        """Make a module's loss function pass its arguments through `tap` while a watch runs."""
        self.replace(module, name, partial(_tapped, tap))

    def restore(self) -> None:
        """Put the original functions back."""
        while self._originals:
            (module, name), original = self._originals.popitem()
            setattr(module, name, original)


def _tapped(tap: Tap, loss: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(loss)

    @wraps(loss)
    def watched(*args: Any, **keywords: Any) -> Any:
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        if monitors[-1].mode != "drop-in" and not is_paused():
            with monitors[-1].shielded():
                bound.arguments.update(tap(bound.arguments))
        return loss(*bound.args, **bound.kwargs)

    return watched


def traced_site() -> Site:
    """Return the user's line that is calling the loss, skipping TensorFlow's generated files."""
    stack = traceback.walk_stack(sys._getframe())
    return call_site(each for each in stack if "__autograph_" not in each[0].f_code.co_filename)


def observe_arrays(
    logits: Any, frames: Any, labels: Any, label_lengths: Any, *, blank: int, **fields: Any
) -> None:
    """Give the monitor (N, T, V) logits and (N, S) padded labels. `fields` are `LossCall`'s."""
    monitor = monitors[-1]
    if monitor.mode == "drop-in":  # a graph keeps its callback after the watch has stopped
        return
    with monitor.shielded():
        try:
            scores = widened(as_scores(logits))
            lengths = as_lengths(label_lengths, "the label lengths")
            targets = from_array(np.asarray(labels), lengths, None, "the labels")
            batch = validate_batch(scores, targets, as_lengths(frames, "the input lengths"), blank)
        except InputError as error:
            monitor.record_mismatch(error)
            return
        # These losses hide an infinity, so only ours can show what a non-finite score does.
        losses = None if np.isfinite(scores).all() else losses_on_cpu(batch.batch(scores, "logits"))
        monitor.observe(LossCall(batch, scores, "logits", losses, **fields))
