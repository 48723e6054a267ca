"""Open the files of a saved batch, and pair the scores with the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.ctc.layouts import SWAPPED_HINT, LengthMismatch, choose_layout
from ctcaudit.ctc.targets import require_count
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.errors import InputError
from ctcaudit.inference.agreement import Reading
from ctcaudit.labels import Labeler, make_labeler
from ctcaudit.options.groups import ArrayOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.sources.arrays import id_text
from ctcaudit.sources.arrays.files import ArrayFile, companion
from ctcaudit.sources.arrays.label_files import LabelFile, read_labels
from ctcaudit.sources.arrays.score_files import (
    ScoreArray,
    ScoreFiles,
    ScoreFolder,
    open_scores,
    score_files,
    type_name,
)
from ctcaudit.sources.arrays.stored import StoredArray
from ctcaudit.sources.batch import batch_block, batch_scores
from ctcaudit.sources.block import Block, Places
from ctcaudit.util.wording import counted


@dataclass(frozen=True)
class SavedBatch:
    """Scores and labels that describe the same samples. No score has been read yet."""

    scores: ScoreFiles
    kind: ScoreKind
    labels: LabelFile
    places: Places
    labeler: Labeler
    validated: ValidatedBatch
    settings: dict[str, str]
    notes: list[str]

    def block(
        self, losses: np.ndarray, readings: Sequence[Reading | None] | None = None, **measured: Any
    ) -> Block:
        """Return the batch as a block with these losses. `measured` are more fields of `Scores`."""
        validated, stored = self.validated, self.scores
        scores = batch_scores(
            validated,
            losses,
            self.kind,
            stored.dtype,
            lambda n: stored.read(n, n + 1)[0],
            **measured,
        )
        return batch_block(
            validated,
            self.places,
            scores,
            self.labeler,
            self.labels.written,
            stored.absent,
            readings=readings,
            texts=self.labels.texts,
        )


def input_paths(logits: str, labels: str, options: ArrayOptions) -> list[Path]:
    """Return every file that `read_batch` may open."""
    named = logits, labels, options.lengths, options.label_lengths, options.vocab, options.tokenizer
    paths = [ArrayFile.parse(str(name)).path for name in named if name]
    return [*paths, *(map(Path, score_files(paths[0]).values()) if paths[0].is_dir() else ())]


def read_batch(
    logits: str, label_file: str, options: ArrayOptions, join_lines: bool = False
) -> SavedBatch:
    """Open a saved batch. Raise LengthMismatch if the files describe different samples.

    With `join_lines`, the lines of text are one label if the scores hold only one sample.
    """
    if options.unknown == "skip-sample":
        raise InputError("--unknown skip-sample does not apply to logits", "Give unk or drop.")
    options = _with_saved_lengths(ArrayFile.parse(logits), ArrayFile.parse(label_file), options)
    try:
        saved = _read(logits, label_file, options, join_lines)
    except LengthMismatch as error:
        if _fits_if_swapped(logits, label_file, options):
            raise LengthMismatch(error.message, SWAPPED_HINT) from None
        raise
    faults = saved.validated.targets.faults
    if 2 * len(faults) > len(saved.labels.targets) and _fits_if_swapped(
        logits, label_file, options
    ):
        faults.update({n: replace(fault, hint=SWAPPED_HINT) for n, fault in faults.items()})
    return saved


def _fits_if_swapped(logits: str, label_file: str, options: ArrayOptions) -> bool:
    """Return whether the batch is valid with --lengths and --label-lengths exchanged."""
    if options.lengths is None or options.label_lengths is None:
        return False
    swapped = replace(options, lengths=options.label_lengths, label_lengths=options.lengths)
    try:
        return not _read(logits, label_file, swapped).validated.unsafe.any()
    except InputError:
        return False


def _read(
    logits: str, label_file: str, options: ArrayOptions, join_lines: bool = False
) -> SavedBatch:
    source, label_source = ArrayFile.parse(logits), ArrayFile.parse(label_file)
    array = None if source.path.is_dir() else open_scores(source)
    is_text = options.vocab is not None and not label_source.holds_arrays()
    labeler = make_labeler(options, default_tokenizer="chars" if is_text else "ids")
    sizes = [] if array is None else _batch_sizes(array, options)
    labels = read_labels(
        label_source, options, labeler, array is None, join_lines and 1 in sizes, sizes
    )
    notes = list(labeler.notes)
    if array is None:
        scores = _open_folder(source.path, options, labels, notes)
    else:
        scores = _arrange(array, options, labels)
    if not scores.classes:
        raise InputError(f"{source} has shape {scores.shape}, so no classes", "Save it again.")
    blank, blank_source = _blank(options, labeler, scores.classes)
    if labeler.classes not in (None, scores.classes):
        notes.append(f"the vocabulary has {labeler.classes:,} ids, the scores {scores.classes:,}")

    frames = scores.capacity
    if options.lengths is not None:
        names = id_text.INPUT_LENGTH_NAMES
        frames = id_text.read_lengths(options.lengths, "--lengths", names, options.encoding)
        require_count(frames, len(labels.targets), "input length")
    validated = ValidatedBatch(
        labels.targets, frames, scores.capacity, scores.classes, blank, scores.absent
    )
    shape = f"N={len(frames):,} T={scores.capacity.max():,} V={scores.classes:,}"
    settings = {
        "scores": f"{source} ({type_name(scores.dtype)}, {shape})",
        "layout": "a file per sample" if array is None else scores.layout,
        "lengths": options.lengths or "every frame",
        "labels": f"{label_file} ({labels.form})",
        **({"label_lengths": options.label_lengths} if options.label_lengths else {}),
        **({} if options.pad is None else {"pad": str(options.pad)}),
        **(labeler.settings() if labels.written or labeler.vocabulary else {}),
        "blank": f"{blank} ({blank_source})",
        "input": options.input,
    }
    places = Places(
        label_file,
        None if labels.ids is None else pa.array(labels.ids, pa.string()),
        None if labels.lines is None else pa.array(labels.lines),
    )
    return SavedBatch(scores, options.input, labels, places, labeler, validated, settings, notes)


def _batch_sizes(array: StoredArray, options: ArrayOptions) -> list[int]:
    """Return the numbers of label lines that would match the scores, if their shape tells."""
    if options.label_lengths is not None or options.layout == "flat":
        return []
    axes = [options.layout.index("N")] if options.layout not in (None, "TV") else [0, 1]
    return [1] if len(array.shape) == 2 else [array.shape[axis] for axis in axes]


def _with_saved_lengths(
    scores: ArrayFile, labels: ArrayFile, options: ArrayOptions
) -> ArrayOptions:
    """Fill in the lengths options that were not given from arrays saved in the same files."""
    frames = companion(scores, id_text.INPUT_LENGTH_NAMES)
    lengths = companion(labels, id_text.LABEL_LENGTH_NAMES)
    if frames and options.lengths is None:
        options = replace(options, lengths=str(frames))
    if lengths and options.label_lengths is None:
        options = replace(options, label_lengths=str(lengths))
    return options


def _blank(options: ArrayOptions, labeler: Labeler, classes: int) -> tuple[int, str]:
    if str(options.blank).strip().lower() == "last":
        return classes - 1, "the last class"
    if labeler.blank is None:
        return 0, "the default"
    if labeler.blank >= classes:
        raise InputError(
            f"the blank is {labeler.blank} ({labeler.blank_source}), but the scores have "
            f"{counted(classes, 'class', 'classes')}",
            "Give --blank first, last or an id, and check --layout.",
        )
    return labeler.blank, labeler.blank_source


def _arrange(array: StoredArray, options: ArrayOptions, labels: LabelFile) -> ScoreFiles:
    samples = len(labels.targets)
    try:
        return ScoreArray(array, choose_layout(array.shape, samples, options.layout), samples)
    except LengthMismatch as error:
        if labels.lines is not None and (empty := (labels.targets.lengths == 0).sum()):
            raise LengthMismatch(
                f"{error.message}, counting {counted(empty, 'empty or unreadable line')}",
                "Each line is a sample, an empty one too. Remove any header or spare line.",
            ) from None
        if samples == 1 and options.label_lengths is None:
            hint = f"{error.hint} Concatenated labels need --label-lengths."
            raise LengthMismatch(error.message, hint) from None
        raise


def _open_folder(
    folder: Path, options: ArrayOptions, labels: LabelFile, notes: list[str]
) -> ScoreFiles:
    if labels.ids is None or labels.lines is None or options.layout not in (None, "TV"):
        raise InputError(
            f"{folder} is a folder, which takes no --layout and needs a text file of labels",
            "Save one (T, V) array per sample as ID.npy, and write lines of 'ID label'.",
        )
    scores = ScoreFolder(folder, labels.ids)
    if scores.unused:
        notes.append(f"left out: {counted(scores.unused, 'file')} in {folder} with no label")
        notes.append(LeftOut(f"{counted(scores.unused, 'file')} had no label"))
    return scores
