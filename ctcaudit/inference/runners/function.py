"""Run a user's function from a waveform or an image to scores as a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.inference.runners.runner import FailedOnInput, Output, as_output, first_line
from ctcaudit.util.user_code import import_function


@dataclass(frozen=True)
class FunctionRunner:
    """A `Runner` for `module:function`. It has no fingerprint, since its weights are not known."""

    name: str
    sample_rate: int
    kind: ScoreKind
    device: str = "cpu"

    takes = None
    fingerprint = None

    def run(self, inputs: Sequence[Any]) -> list[Output]:
        """Call the function once for each input."""
        return list(map(self._run_one, inputs))

    def _run_one(self, given: Any) -> Output:
        function = import_function(self.name, "--model")
        is_audio = isinstance(given, np.ndarray)
        size = len(given) / self.sample_rate if is_audio else given.width  # the call may change it
        try:
            scores = function(given)
            if scores is None or isinstance(scores, tuple | Mapping):
                raise TypeError(f"it returned a {type(scores).__name__}, not the scores alone")
            if hasattr(scores, "detach"):  # a torch tensor
                scores = scores.detach().float().cpu()
            scores = np.asarray(scores)
        except (Exception, SystemExit) as error:
            what = "a float32 array of mono samples" if is_audio else "a Pillow image"
            raise FailedOnInput(
                f"{self.name} failed: {type(error).__name__}: {first_line(error)}",
                f"It is given {what}, and must return scores in frames by classes.",
            ) from error
        return as_output(scores, self.kind, self.name, size)
