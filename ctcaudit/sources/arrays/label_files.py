"""Read the labels of a saved batch: an array of ids, lines of ids, or lines of text."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctcaudit.ctc import targets as packing
from ctcaudit.ctc.targets import Targets
from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler, Labels
from ctcaudit.options.groups import ArrayOptions
from ctcaudit.sources.arrays import id_text
from ctcaudit.sources.arrays.files import ArrayFile, companion, open_array
from ctcaudit.util.text import ENCODING_HINT, read_text, split_lines

_ID_AND_LABEL = re.compile(r"[ \t]*([^ \t]*)[ \t]?(.*)", re.DOTALL)


@dataclass(frozen=True)
class LabelFile:
    """The labels of one file. `form` describes how it was read, for the header of a report."""

    targets: Targets
    form: str
    lines: np.ndarray | None = None  # each sample's line number in a text file
    ids: list[str] | None = None
    written: Labels | None = None  # the tokens, if the lines were transcripts
    texts: list[str] | None = None  # those transcripts


def read_labels(
    source: ArrayFile,
    options: ArrayOptions,
    labeler: Labeler,
    with_ids: bool,
    join_lines: bool,
    batch_sizes: Collection[int] = (),
) -> LabelFile:
    """Read a label file.

    With `with_ids`, each line of text starts with its sample's id. With `join_lines`, all the lines
    are one label. `batch_sizes` are the numbers of samples that the scores may hold: blank lines
    at the end are ignored as far as is needed to match one.
    """
    lengths = None
    if options.label_lengths is not None:
        names = id_text.LABEL_LENGTH_NAMES
        lengths = id_text.read_lengths(
            options.label_lengths, "--label-lengths", names, options.encoding
        )
    if source.holds_arrays():
        array = open_array(source, id_text.LABEL_NAMES).read()
        form = "padded ids" if array.ndim == 2 else "concatenated ids"
        targets = packing.from_array(array, lengths, options.pad, str(source))
        labels = LabelFile(targets, form, ids=_saved_ids(source, len(targets)))
    else:
        text, encoding = read_text(source.path, options.encoding, ENCODING_HINT)
        lines = _without_spare_lines(split_lines(text), batch_sizes)
        joined = [" ".join(filter(str.strip, lines))] if join_lines and lines else lines
        labels = _read_lines(joined, source.path, options, labeler, lengths, with_ids)
        if join_lines and labels.texts:
            labels = replace(labels, texts=["\n".join(lines)])
        form = labels.form if encoding == "utf-8" else f"{labels.form}, {encoding}"
        labels = replace(labels, form=form)
    if not len(labels.targets):
        raise InputError(f"{source} holds no labels", "Give one label per sample.")
    return labels


def _without_spare_lines(lines: list[str], batch_sizes: Collection[int]) -> list[str]:
    count = max((size for size in batch_sizes if size <= len(lines)), default=len(lines))
    return lines if any(map(str.strip, lines[count:])) else lines[:count]


def _read_lines(
    lines: list[str],
    path: Path,
    options: ArrayOptions,
    labeler: Labeler,
    lengths: np.ndarray | None,
    with_ids: bool,
) -> LabelFile:
    ids = None
    places = np.arange(1, len(lines) + 1)
    if with_ids:
        places = places[np.array([bool(line.strip()) for line in lines], bool)]
        pairs = [_ID_AND_LABEL.findall(lines[place - 1])[0] for place in places]
        ids, lines = [id for id, _ in pairs], [label for _, label in pairs]
    if labeler.tokenizer.name != "ids":
        if lengths is not None or options.pad is not None:
            raise InputError(
                "--label-lengths and --pad are for ids, but the lines are taken for transcripts",
                "If they are ids, give --tokenizer ids.",
            )
        labels = _tokenize(lines, path, options, labeler)
        return replace(labels, lines=places, ids=ids)

    rows = id_text.parse_label_lines(lines, str(path))
    one_run = not with_ids and not rows.faults and (len(rows) == 1 or (rows.lengths == 1).all())
    if lengths is not None and one_run and len(lengths) != len(rows):
        return LabelFile(packing.split(rows.ids, lengths), "concatenated ids")
    return LabelFile(packing.unpad(rows, lengths, options.pad), "ids", places, ids)


def _tokenize(lines: list[str], path: Path, options: ArrayOptions, labeler: Labeler) -> LabelFile:
    labels = labeler.encode(lines)
    if not labels.are_ids:
        raise InputError(
            f"--tokenizer {labeler.tokenizer.name} does not say which id each token has",
            "Name the model's vocabulary with --vocab.",
        )
    if labels.problems:
        row = min(labels.problems)
        raise InputError(
            f"{path}: label {row + 1} {labels.problems[row]}", "Correct one or the other."
        )
    all_numbers = all(re.fullmatch(r"[-0-9,.\s]*", line) for line in lines)
    if options.tokenizer is None and all_numbers and labels.unknown:
        raise InputError(
            f"{path} holds only numbers, but with --vocab its lines are transcripts",
            "Give --tokenizer ids if they are ids, or --tokenizer chars if they are text.",
        )
    targets = Targets(labels.ids.astype(np.int64), labels.offsets.astype(np.int64))
    return LabelFile(targets, "transcripts", written=labels, texts=lines)


def _saved_ids(labels: ArrayFile, samples: int) -> list[str] | None:
    source = companion(labels, ["ids"])
    if source is None:
        return None
    try:
        ids = open_array(source)
    except InputError:  # for example pickled; the samples are then named by index
        return None
    return ids.read().tolist() if ids.dtype.kind == "U" and ids.shape == (samples,) else None
