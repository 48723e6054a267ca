"""The public Python functions: `check` for datasets, and the loss and alignment for arrays."""

import operator
import sys
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from ctcaudit.ctc.alignment import Alignment
from ctcaudit.ctc.batch import Array, Batch, Gradient, ScoreKind, on_host, without_negative_rounding
from ctcaudit.ctc.conversion import as_lengths, as_scores, as_targets
from ctcaudit.ctc.devices import compute, cpu_backend, log_notice
from ctcaudit.ctc.layouts import Layout, batch_major, choose_layout, in_layout
from ctcaudit.ctc.validation import batch_if_valid, validate_batch
from ctcaudit.errors import InputError
from ctcaudit.options.commands import CheckOptions
from ctcaudit.options.declaring import with_keywords
from ctcaudit.util.changes import watching_inputs

if TYPE_CHECKING:
    from ctcaudit.report.report import Report


@with_keywords(CheckOptions)
def check(options: CheckOptions) -> "Report":
    """Find the samples that CTC cannot align, as `ctcaudit check` does.

    `dataset` is a path, a list of paths, an Arrow table, a pandas or polars frame, a Hugging Face
    dataset, or any iterable of dicts.

    The keywords are the command's flags with underscores, as in `model="wav2vec2"`
    or `speed=[0.9, 1.1]`.
    `model`, `normalize` and `tokenizer` also take functions, and `vocab` a mapping or a list.

    Findings do not raise. The report's `.ok` is true if there is no error, and `.passed` if the
    gates let the run pass. Raises InputError if the check cannot run.

    >>> import pyarrow as pa
    >>> report = check(pa.table({"text": ["cat", "hello"], "frames": [3, 5]}), max_errors=1)
    >>> report.findings[0].message, report.ok, report.passed
    ('needs 6 frames (5 labels + 1 repeat), has 5', False, True)
    """
    # Imported here so that the loss functions do not load pyarrow, which is slow.
    from ctcaudit.commands.check import run

    _refuse_torch_objects(options.dataset, options.model)
    with watching_inputs():
        return run(options)


def _refuse_torch_objects(dataset: Any, model: Any) -> None:
    """Raise InputError for a Module or DataLoader, which would pass for a rule or a dataset."""
    if (torch := sys.modules.get("torch")) is None:
        return
    for given in dataset, model:
        if isinstance(given, torch.nn.Module | torch.utils.data.DataLoader):
            raise InputError(
                f"check takes manifests and frame rules, not a {type(given).__name__}",
                "For your own model and loader, call ctcaudit.torch.audit(model, loader, step).",
            )


def ctc_loss(
    logits: Any,
    labels: Any,
    input_lengths: Any = None,
    label_lengths: Any = None,
    *,
    layout: Layout | None = None,
    blank: int | Literal["first", "last"] = 0,
    input: ScoreKind = "logits",
    device: str = "auto",
    threads: int | None = None,
) -> Array:
    """Return each sample's CTC loss as an (N,) float64 array, on the GPU if `logits` is.

    logits:        a NumPy, CuPy or DLPack array of float16, bfloat16, float32 or float64.
    labels:        a list of id sequences; an (N, S) array, in which trailing -1 and -100 are
                   padding; or concatenated ids, with `label_lengths`.
    input_lengths: each sample's frames. By default, all of them.
    layout:        TNV, NTV, NVT, TV or flat. By default the batch axis is the one of size N.
    input:         logits go through log-softmax; log-probs and probs are used as given.
    device:        auto, cpu, cuda or cuda:N.

    A sample with no alignment gets inf, and one with NaN or +inf scores gets NaN.
    Raises InputError, naming the sample, for an impossible id or length.
    """
    batch, _ = _batch(logits, labels, input_lengths, label_lengths, layout, blank, input, threads)
    return _returned_losses(batch, compute(batch, None, str(device), threads).losses)


def ctc_loss_and_grad(
    logits: Any,
    labels: Any,
    input_lengths: Any = None,
    label_lengths: Any = None,
    *,
    layout: Layout | None = None,
    blank: int | Literal["first", "last"] = 0,
    input: ScoreKind = "logits",
    zero_infinity: bool = False,
    device: str = "auto",
    threads: int | None = None,
) -> tuple[Array, Array]:
    """Return the losses of `ctc_loss`, and the gradient of their sum with respect to `logits`.

    The gradient has the shape of `logits`, and is float64 for float64, else float32. It is 0 past
    each length, and NaN on the frames of a sample whose loss is not finite. With `zero_infinity`,
    an infinite loss and its gradient are 0.
    """
    batch, layout = _batch(
        logits, labels, input_lengths, label_lengths, layout, blank, input, threads
    )
    losses, cells = compute(
        batch, Gradient(np.ones(len(batch)), zero_infinity), str(device), threads
    )
    if zero_infinity:
        losses[losses == np.inf] = 0
    return _returned_losses(batch, losses), in_layout(cells, layout)


def align(
    logits: Any,
    labels: Any,
    input_lengths: Any = None,
    label_lengths: Any = None,
    *,
    layout: Layout | None = None,
    blank: int | Literal["first", "last"] = 0,
    input: ScoreKind = "logits",
    device: Literal["auto", "cpu"] = "auto",
    threads: int | None = None,
) -> list[Alignment | None]:
    """Return each sample's most likely alignment, or None where `ctc_loss` is not finite.

    The arguments are those of `ctc_loss`. The search is exact, and always runs on the CPU.

    >>> probs = np.array([[0.9, 0.1], [0.2, 0.8], [0.4, 0.6], [0.7, 0.3]])
    >>> [found] = align(probs, [[1]], input="probs")
    >>> found.path, found.starts, found.ends, found.confidences
    (array([0, 1, 1, 0]), array([1]), array([3]), array([0.7]))
    """
    if str(device) not in ("auto", "cpu"):
        raise InputError(f"align runs on the CPU, not on {device}", "Leave out `device`.")
    batch, _ = _batch(logits, labels, input_lengths, label_lengths, layout, blank, input, threads)
    batch = replace(batch, scores=on_host(batch.scores))
    return [
        None
        if states is None
        else Alignment.along(states, batch.scores[n], batch.label(n), batch.blank, batch.kind)
        for n, states in enumerate(cpu_backend(threads, log_notice).best_paths(batch))
    ]


def _batch(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    layout: Layout | None,
    blank: int | str,
    kind: ScoreKind,
    threads: int | None,
) -> tuple[Batch, Layout]:
    """Validate the arguments of the array functions, and return their `Batch` and layout."""
    if kind not in get_args(ScoreKind):
        raise InputError(f"input={kind!r} is unknown", "Give 'logits', 'log-probs' or 'probs'.")
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"threads is {threads!r}", "Give 1 or more, or None for one per core.")
    scores = as_scores(logits)
    lengths = None if label_lengths is None else as_lengths(label_lengths, "label_lengths")
    if lengths is None:
        unpadded = as_targets(labels, None)
        labels, lengths = unpadded.ids, unpadded.lengths
    samples = len(lengths)
    layout = choose_layout(scores.shape, samples, layout, "layout")
    scores = batch_major(scores, layout, samples)
    blank = _blank_id(blank, scores.shape[2])
    frames = np.full(samples, scores.shape[1]) if input_lengths is None else input_lengths
    batch = batch_if_valid(scores, labels, frames, lengths, blank, kind)
    if batch is None:
        from ctcaudit.monitor.batch_errors import valid_batch  # loads pyarrow

        targets, frames = as_targets(labels, lengths), as_lengths(frames, "input_lengths")
        batch = valid_batch(scores, validate_batch(scores, targets, frames, blank), kind)
    return batch, layout


def _blank_id(blank: Any, classes: int) -> int:
    try:
        return operator.index({"first": 0, "last": classes - 1}.get(blank, blank))
    except TypeError:
        raise InputError(
            f"blank={blank!r} is not an id", "Give 'first', 'last' or an id."
        ) from None


def _returned_losses(batch: Batch, losses: np.ndarray) -> Array:
    """Return the losses on the scores' device, with negative rounding errors set to 0."""
    losses = without_negative_rounding(losses, batch)
    if isinstance(batch.scores, np.ndarray):
        return losses
    import cupy

    with batch.scores.device:
        return cupy.asarray(losses)
