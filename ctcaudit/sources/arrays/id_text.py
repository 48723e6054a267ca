"""Parse ids and lengths from text, as people and np.savetxt write it, or from an array."""

import os
import re
from decimal import Decimal

import numpy as np

from ctcaudit.ctc.counting import offsets_of
from ctcaudit.ctc.targets import LARGEST_NUMBER, Targets, whole_numbers
from ctcaudit.errors import InputError
from ctcaudit.report.findings import Finding
from ctcaudit.sources.arrays.files import ArrayFile, companion, open_array
from ctcaudit.util.text import ENCODING_HINT, read_text, split_lines
from ctcaudit.util.wording import quoted

LABEL_NAMES = ("labels", "targets", "target")
INPUT_LENGTH_NAMES = (
    "input_lengths",
    "lengths",
    "logit_lengths",
    "output_lengths",
    "frames",
    "logit_paddings",
)
LABEL_LENGTH_NAMES = ("label_lengths", "target_lengths", "label_paddings")

_PLAIN_LINE = re.compile(r"[0-9]{1,15}(?: [0-9]{1,15})*")
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:\.[0-9]{0,30})?(?:[eE][+-]?[0-9]{1,2})?")
_WRAPPED = re.compile(r'"([^"]*)"|\[(.*)\]|\((.*)\)')


def parse_numbers(line: str) -> list[int]:
    """Parse whole numbers separated by white space, commas or semicolons, or raise ValueError."""
    if _PLAIN_LINE.fullmatch(line):
        return list(map(int, line.split()))
    line = line.strip().rstrip(",; \t")  # spreadsheets fill short rows with empty cells
    while wrapped := _WRAPPED.fullmatch(line):
        line = wrapped[wrapped.lastindex or 0].strip().rstrip(",")
    separator = ";" if ";" in line else "," if "," in line else None
    fields = [field.strip().strip('"') for field in line.split(separator)]
    return [_whole_number(field) for field in fields]


def _whole_number(field: str) -> int:
    if not field:
        raise ValueError("a value between two separators is missing")
    if not _NUMBER.fullmatch(field) or (value := Decimal(field)) != value.to_integral_value():
        raise ValueError(f"{quoted(field)} is not a whole number")
    return max(-LARGEST_NUMBER, min(int(value), LARGEST_NUMBER))


def parse_label_lines(lines: list[str], name: str) -> Targets:
    """Parse one label per line. A line that is not a list of ids gives its sample a `bad-row`."""
    if all(map(_PLAIN_LINE.fullmatch, lines)):  # the usual case, which NumPy parses far sooner
        lengths = np.array([line.count(" ") + 1 for line in lines], np.int64)
        return Targets(np.fromstring(" ".join(lines), np.int64, sep=" "), offsets_of(lengths))
    rows: list[list[int]] = []
    faults = {}
    for n, line in enumerate(lines):
        try:
            rows.append(parse_numbers(line))
        except ValueError as error:
            rows.append([])
            hint = "Write token ids, separated by spaces or by commas."
            faults[n] = Finding("bad-row", str(error), hint)
    if faults and not any(rows):
        first = min(faults)
        raise InputError(
            f"{name}:{first + 1}: {faults[first].message}",
            "Lines hold token ids. For transcripts, give --vocab or --tokenizer.",
        )
    ids = np.array([id for row in rows for id in row], np.int64)
    return Targets(ids, offsets_of(np.array([len(row) for row in rows], np.int64)), faults)


def _is_list(text: str) -> bool:
    """Return whether a lengths option is a list of numbers and not the name of an existing file."""
    has_numbers = re.fullmatch(r"[-+0-9.,\s\[\]()]*[0-9][,\s\])]*", text)
    return bool(has_numbers) and not os.path.exists(text)


def _unpadded_lengths(mask: np.ndarray, name: str) -> np.ndarray:
    """Return the lengths that an (N, S) mask stands for. As in optax, it is 1 on padding."""
    hint = "Give a mask of shape (samples, positions) that is 1 on padding, or give the lengths."
    if mask.ndim != 2 or mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
        raise InputError(f"{name} is not a mask of 0 and 1 with two axes", hint)
    if (gaps := (mask[:, :-1] > mask[:, 1:]).any(axis=1)).any():
        raise InputError(f"{name}: the padding of sample {gaps.argmax()} is not at its end", hint)
    return np.asarray((mask == 0).sum(axis=1), np.int64)


def read_lengths(
    text: str, flag: str, usual_names: tuple[str, ...], encoding: str | None
) -> np.ndarray:
    """Return the lengths that an option gives as a list of numbers, an array or a text file."""
    source = ArrayFile.parse(text)
    if _is_list(text):
        lines = {f"{flag} {text}": text}
    elif source.holds_arrays():
        source = source if source.member else companion(source, usual_names) or source
        array = open_array(source, usual_names).read()
        if (source.member or source.path.stem).lower().endswith("paddings"):
            return _unpadded_lengths(array, str(source))
        if sum(axis != 1 for axis in array.shape) > 1:
            raise InputError(
                f"{source} has shape {array.shape}",
                f"{flag} is one number a sample, or a mask of the padding whose name ends in "
                "'paddings', as in optax.",
            )
        return whole_numbers(array.reshape(-1), lambda n: f"{source}: length {n}")
    else:
        content = split_lines(read_text(source.path, encoding, ENCODING_HINT)[0])
        lines = {f"{source}:{number}": line for number, line in enumerate(content, 1)}
    rows = []
    for place, line in lines.items():
        try:
            rows.append(parse_numbers(line))
        except ValueError as error:
            raise InputError(f"{place}: {error}", f"{flag} is one number a sample.") from None
        if len(rows[-1]) > 1 and sum(map(bool, lines.values())) > 1:
            raise InputError(
                f"{place}: the line has {len(rows[-1])} numbers",
                f"Write {flag} as one number a line, or all on one line.",
            )
    return np.array([length for row in rows for length in row], np.int64)
