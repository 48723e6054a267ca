"""Check each label alone: it must not be empty or too long, or hold an invalid id."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.checks.excerpts import label_excerpt
from ctcaudit.ctc.targets import INT64_AS_INT32_HINT, looks_like_int64_as_int32
from ctcaudit.report.codes import CODES
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted, quoted


@dataclass
class LabelCheck(Check[Block]):
    """Flag empty labels, labels with an invalid id, and labels of over `max_length` tokens."""

    max_length: int | None = None

    def block(self, block: Block) -> Iterator[FlaggedRows]:
        """Flag the faulty labels of this block."""
        labels, read = block.labels, ~block.unreadable
        empty = np.flatnonzero((labels.lengths == 0) & read)
        yield FlaggedRows("empty-label", empty[~block.too_short[empty]], partial(_empty, block))
        if block.labeler.has_ids:
            with_blank = np.flatnonzero((labels.blank_at >= 0) & read)
            if len(with_blank):
                yield FlaggedRows(
                    "blank-in-label", with_blank, partial(_blank, block, *_batch_patterns(block))
                )
            outside = np.flatnonzero((labels.out_of_range_at >= 0) & read)
            yield FlaggedRows("label-out-of-range", outside, partial(_out_of_range, block))
        if self.max_length is not None:
            long = np.flatnonzero((labels.lengths > self.max_length) & read)
            describe = partial(_too_long, block, self.max_length)
            yield FlaggedRows("label-too-long", long, describe, labels.lengths[long])


def _empty(block: Block, row: int) -> Finding:
    text = block.text(row)
    message = f"no label is left of {quoted(text)}" if text else "the label is empty"
    return Finding("empty-label", message)


def _blank(block: Block, ids_misread: bool, last_unused: bool, row: int) -> Finding:
    blank, position = block.labeler.blank, int(block.labels.blank_at[row])
    label = block.labels.row_ids(row)
    hint = INT64_AS_INT32_HINT if ids_misread else _padding_hint(label, position)
    if last_unused and not hint:
        hint = (
            f"{CODES['blank-in-label'].hint} No label uses the last class, "
            f"{(block.labeler.classes or 0) - 1}. If that is the blank, say so with the blank "
            "option."
        )
    return Finding(
        "blank-in-label",
        f"label {position + 1:,} of {len(label):,} is the blank, id {blank}",
        hint,
        details={"position": position, "blank": blank},
        excerpt=label_excerpt(block, row, _marks(label == blank), "the blank"),
    )


def _batch_patterns(block: Block) -> tuple[bool, bool]:
    """Return whether the ids look like int64 read as int32, and if the last class is unused."""
    ids, classes = block.labels.ids, block.labeler.classes
    if block.loss_arguments is None or classes is None:
        return False, False
    is_misread = len(ids) > 3 and looks_like_int64_as_int32(ids)
    return is_misread, block.labeler.blank == 0 and classes - 1 not in ids


def _out_of_range(block: Block, row: int) -> Finding:
    labels, classes = block.labels, block.labeler.classes
    label, position = labels.row_ids(row), int(labels.out_of_range_at[row])
    which, hint = f"label {position + 1:,} of {len(label):,}", _padding_hint(label, position)
    if label[position] >= 0:
        message = (
            f"{which} is id {label[position]}, but the model's ids end at {(classes or 0) - 1}"
        )
    elif labels.pieces.are_ids:
        message = f"{which} is id {label[position]}, and ids start at 0"
    else:
        token = quoted(labels.tokens(row)[position])
        message = f"{which} is {token}, which the vocabulary has no id for"
        hint = (
            "The vocabulary has no unknown token either. Add one, or mirror the trainer with "
            "--unknown drop."
        )
    outside = (label < 0) | (label >= (classes or np.inf))
    return Finding(
        "label-out-of-range",
        message,
        hint,
        details={"position": position},
        excerpt=label_excerpt(block, row, _marks(outside), "out of range"),
    )


def _too_long(block: Block, limit: int, row: int) -> Finding:
    length = int(block.labels.lengths[row])
    return Finding(
        "label-too-long",
        f"has {counted(length, 'label')}, over the limit of {limit:,}",
        details={"label_length": length},
        excerpt=label_excerpt(block, row, [(limit, length)], "too many"),
    )


def _marks(marked: np.ndarray) -> list[tuple[int, int]]:
    return [(position, position + 1) for position in np.flatnonzero(marked).tolist()]


def _padding_hint(label: np.ndarray, start: int) -> str:
    """Return a hint about padding if the label is constant from `start` on, or else ''."""
    if (label[start:] != label[start]).any():
        return ""
    return (
        f"The label ends in {label[start]}s, which look like padding counted as labels. Use the "
        f"unpadded labels or lengths (ctcaudit loss: --label-lengths, or --pad {label[start]})."
    )
