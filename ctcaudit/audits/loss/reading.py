"""Reads the files of a saved batch, and pairs their samples."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ctcaudit.audits.loss.options import LossInputs
from ctcaudit.checks.batches import Screening
from ctcaudit.ctc import targets as packing
from ctcaudit.ctc.layouts import LengthMismatch, choose_layout
from ctcaudit.ctc.targets import Targets
from ctcaudit.errors import InputError
from ctcaudit.files.text import read_text, split_lines
from ctcaudit.labels import Labeler, code_points, make_labeler
from ctcaudit.results.findings import Finding
from ctcaudit.sources.arrays import numbers
from ctcaudit.sources.arrays.files import ArrayFile, companion, open_array
from ctcaudit.sources.arrays.scores import ScoreArray, ScoreFolder, Scores, open_scores, type_name
from ctcaudit.wording import counted, quoted

_ID_AND_LABEL = re.compile(r"[ \t]*([^ \t]*)[ \t]?(.*)", re.DOTALL)


@dataclass(frozen=True)
class LabelFile:
    targets: Targets
    form: str
    lines: np.ndarray | None = None  # where each sample stands in a text file
    ids: list[str] | None = None
    token: Callable[[int], str] | None = None
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class SavedBatch:
    scores: Scores
    labels: LabelFile
    labeler: Labeler
    screening: Screening
    settings: dict[str, str]
    notes: list[str]


def input_paths(inputs: LossInputs) -> list[Path]:
    """Every file that reading may open."""
    options = inputs.labelling
    named = (inputs.scores, inputs.labels, inputs.lengths, inputs.label_lengths)
    paths = [ArrayFile.parse(str(n)).path for n in (*named, options.vocab, options.tokenizer) if n]
    return [*paths, *(paths[0].rglob("*.npy") if paths[0].is_dir() else ())]


def read_batch(inputs: LossInputs) -> SavedBatch:
    """Raises LengthMismatch if the files do not describe the same samples."""
    source, inputs = ArrayFile.parse(inputs.scores), _with_saved_lengths(inputs)
    array = None if source.path.is_dir() else open_scores(source)
    labeler = make_labeler(inputs.labelling, default_tokenizer=_default_tokenizer(inputs))
    labels = _read_labels(inputs, labeler, with_ids=array is None)
    notes = list(labeler.notes)
    if array is None:
        scores = _open_folder(source.path, inputs, labels, notes)
    else:
        scores = _arrange(array, inputs, labels)
    if not scores.classes:
        raise InputError(f"{source} has shape {scores.shape}, so no classes", "Save it again.")
    blank, blank_source = _blank(inputs, labeler, scores.classes)
    if labeler.classes not in (None, scores.classes):
        notes.append(f"the vocabulary has {labeler.classes:,} ids, the scores {scores.classes:,}")

    frames = scores.capacity
    if inputs.lengths is not None:
        names = numbers.INPUT_LENGTH_NAMES
        frames = numbers.read_lengths(inputs.lengths, "--lengths", names, inputs.encoding)
        packing.require_count(frames, len(labels.targets), "input length")
    screening = Screening(
        labels.targets, frames, scores.capacity, scores.classes, blank, scores.absent, labels.token
    )
    sizes = f"N={len(frames):,} T={scores.capacity.max():,} V={scores.classes:,}"
    settings = {
        "scores": f"{source} ({type_name(scores.dtype)}, {sizes})",
        "layout": "a file per sample" if array is None else scores.layout,
        "lengths": inputs.lengths or "every frame",
        "labels": f"{inputs.labels} ({labels.form})",
        **({"label_lengths": inputs.label_lengths} if inputs.label_lengths else {}),
        **({} if inputs.pad is None else {"pad": str(inputs.pad)}),
        **(labeler.settings() if labels.token else {}),
        "blank": f"{blank} ({blank_source})",
    }
    return SavedBatch(scores, labels, labeler, screening, settings, notes)


def _with_saved_lengths(inputs: LossInputs) -> LossInputs:
    """Lengths that were saved beside the scores or the labels count unless others are given."""
    frames = companion(ArrayFile.parse(inputs.scores), numbers.INPUT_LENGTH_NAMES)
    lengths = companion(ArrayFile.parse(inputs.labels), numbers.LABEL_LENGTH_NAMES)
    if frames and inputs.lengths is None:
        inputs = replace(inputs, lengths=str(frames))
    if lengths and inputs.label_lengths is None:
        inputs = replace(inputs, label_lengths=str(lengths))
    return inputs


def _saved_ids(labels: ArrayFile, samples: int) -> list[str] | None:
    source = companion(labels, ["ids"])
    if source is None:
        return None
    try:
        ids = open_array(source)
    except InputError:  # pickled, say; the samples then go by their index
        return None
    return ids.tolist() if ids.dtype.kind == "U" and ids.shape == (samples,) else None


def _default_tokenizer(inputs: LossInputs) -> str:
    is_text = not ArrayFile.parse(inputs.labels).holds_arrays()
    return "chars" if is_text and inputs.labelling.vocab is not None else "ids"


def _blank(inputs: LossInputs, labeler: Labeler, classes: int) -> tuple[int, str]:
    if str(inputs.labelling.blank).strip().lower() == "last":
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


def _arrange(array: np.ndarray, inputs: LossInputs, labels: LabelFile) -> Scores:
    samples = len(labels.targets)
    try:
        return ScoreArray(array, choose_layout(array.shape, samples, inputs.layout), samples)
    except LengthMismatch as error:
        if labels.lines is not None and (empty := (labels.targets.lengths == 0).sum()):
            raise LengthMismatch(
                f"{error.message}, counting {counted(empty, 'empty or unreadable line')}",
                "Each line is a sample, an empty one too. Remove any header or spare line.",
            ) from None
        if samples == 1 and inputs.label_lengths is None:
            hint = f"{error.hint} Concatenated labels need --label-lengths."
            raise LengthMismatch(error.message, hint) from None
        raise


def _open_folder(folder: Path, inputs: LossInputs, labels: LabelFile, notes: list[str]) -> Scores:
    if labels.ids is None or labels.lines is None or inputs.layout not in (None, "TV"):
        raise InputError(
            f"{folder} is a folder, which takes no --layout and needs a text file of labels",
            "Save one (T, V) array per sample as ID.npy, and write lines of 'ID label'.",
        )
    scores = ScoreFolder(folder, labels.ids)
    if scores.unused:
        notes.append(f"left out: {counted(scores.unused, 'file')} in {folder} with no label")
    return scores


def _read_labels(inputs: LossInputs, labeler: Labeler, with_ids: bool) -> LabelFile:
    source, lengths = ArrayFile.parse(inputs.labels), None
    if inputs.label_lengths is not None:
        names = numbers.LABEL_LENGTH_NAMES
        lengths = numbers.read_lengths(
            inputs.label_lengths, "--label-lengths", names, inputs.encoding
        )
    if source.holds_arrays():
        array = open_array(source, numbers.LABEL_NAMES)
        form = "padded ids" if array.ndim == 2 else "concatenated ids"
        targets = packing.from_array(array, lengths, inputs.pad, str(source))
        labels = LabelFile(targets, form, ids=_saved_ids(source, len(targets)))
    else:
        labels = _read_label_text(source.path, inputs, labeler, lengths, with_ids)
    if not len(labels.targets):
        raise InputError(f"{source} holds no labels", "Give one label per sample.")
    if labels.token is None and labeler.vocabulary is not None:
        ids = labels.targets.ids
        return replace(labels, token=lambda position: labeler.token(int(ids[position])))
    return labels


def _read_label_text(
    path: Path, inputs: LossInputs, labeler: Labeler, lengths: np.ndarray | None, with_ids: bool
) -> LabelFile:
    text, encoding = read_text(path, inputs.encoding)
    lines, ids = split_lines(text), None
    places = np.arange(1, len(lines) + 1)
    if with_ids:
        places = places[np.array([bool(line.strip()) for line in lines], bool)]
        pairs = [_ID_AND_LABEL.findall(lines[place - 1])[0] for place in places]
        ids, lines = [id for id, _ in pairs], [label for _, label in pairs]
    written = "" if encoding == "utf-8" else f", {encoding}"
    if labeler.tokenizer.name != "ids":
        if lengths is not None or inputs.pad is not None:
            raise InputError(
                "--label-lengths and --pad are for ids, but the lines are taken for transcripts",
                "If they are ids, give --tokenizer ids.",
            )
        labels = _tokenize(lines, path, inputs, labeler)
        return replace(labels, form=labels.form + written, lines=places, ids=ids)

    rows = numbers.parse_label_lines(lines, str(path))
    one_run = not with_ids and not rows.faults and (len(rows) == 1 or (rows.lengths == 1).all())
    if lengths is not None and one_run and len(lengths) != len(rows):
        return LabelFile(packing.split(rows.ids, lengths), f"concatenated ids{written}")
    return LabelFile(packing.unpad(rows, lengths, inputs.pad), f"ids{written}", places, ids)


def _tokenize(lines: list[str], path: Path, inputs: LossInputs, labeler: Labeler) -> LabelFile:
    if not labeler.has_ids:
        raise InputError(
            f"--tokenizer {labeler.tokenizer.name} does not say which id each token has",
            "Name the model's vocabulary with --vocab.",
        )
    labels = labeler.encode(lines)
    all_numbers = all(re.fullmatch(r"[-0-9,.\s]*", line) for line in lines)
    if inputs.labelling.tokenizer is None and all_numbers and labels.unknown:
        raise InputError(
            f"{path} holds only numbers, but with --vocab its lines are transcripts",
            "Give --tokenizer ids if they are ids, or --tokenizer chars if they are text.",
        )
    findings = [
        Finding(
            "unknown-token",
            f"{quoted(token)} ({code_points(token)}) is not in the vocabulary, and occurs "
            f"{counted(seen.times, 'time')}",
            file=str(path),
            details={"token": token, "count": seen.times},
            rank=seen.times,
        )
        for token, seen in labels.unknown.items()
    ]
    return LabelFile(
        Targets(labels.ids.astype(np.int64), labels.offsets.astype(np.int64)),
        "transcripts",
        token=lambda position: labels.pieces.name(int(labels.pieces.codes[position])),
        findings=findings,
    )
