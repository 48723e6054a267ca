"""Faults of a manifest's labels: in one row, and in the tokens of the whole dataset."""

import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ctcaudit.checks.excerpts import label_excerpt
from ctcaudit.checks.measured import Measured
from ctcaudit.labels import Labeler, TokenCount, code_points, mixed_spellings
from ctcaudit.results.findings import Finding, Flags
from ctcaudit.wording import counted, quoted


class Sighting(NamedTuple):
    """How often something occurs in a dataset, and where it first does."""

    times: int
    file: str
    line: int | None


def label_flags(block: Measured, max_label_length: int | None) -> Iterator[Flags]:
    labels, sound = block.labels, ~block.bad
    yield Flags("bad-row", np.flatnonzero(block.bad), partial(_bad_row, block))
    empty = np.flatnonzero((labels.lengths == 0) & sound)
    yield Flags("empty-label", empty[block.frames[empty] != 0], partial(_empty, block))
    if block.labeler.has_ids:
        with_blank = np.flatnonzero((labels.blank_at >= 0) & sound)
        yield Flags("blank-in-label", with_blank, partial(_blank, block))
        outside = np.flatnonzero((labels.out_of_range_at >= 0) & sound)
        yield Flags("label-out-of-range", outside, partial(_out_of_range, block))
    if max_label_length is not None:
        long = np.flatnonzero((labels.lengths > max_label_length) & sound)
        describe = partial(_too_long, block, max_label_length)
        yield Flags("label-too-long", long, describe, labels.lengths[long])


def _bad_row(block: Measured, row: int) -> Finding:
    return Finding("bad-row", str(block.cell("problem", row) or block.labels.problems[row]))


def _empty(block: Measured, row: int) -> Finding:
    text = block.cell("text", row)
    message = f"no label is left of {quoted(str(text))}" if text else "the label is empty"
    return Finding("empty-label", message, media=block.media(row))


def _blank(block: Measured, row: int) -> Finding:
    blank, position = block.labeler.blank, int(block.labels.blank_at[row])
    return Finding(
        "blank-in-label",
        f"label {position + 1:,} of {block.labels.lengths[row]:,} is the blank, id {blank}",
        details={"position": position, "blank": blank},
        excerpt=label_excerpt(
            block.labeler, block.labels, row, [(position, position + 1)], "the blank"
        ),
        media=block.media(row),
    )


def _out_of_range(block: Measured, row: int) -> Finding:
    labeler, labels = block.labeler, block.labels
    position = int(labels.out_of_range_at[row])
    index = int(labels.row_ids(row)[position])
    which, hint = f"label {position + 1:,} of {labels.lengths[row]:,}", ""
    if index < 0 and labeler.tokenizer.name != "ids":
        token = labels.pieces.name(int(labels.pieces.codes[labels.offsets[row] + position]))
        message = f"{which} is {quoted(token)}, which the vocabulary has no id for"
        hint = (
            "The vocabulary has no unknown token either. Add one, or mirror the trainer with "
            "--unknown drop or --unknown skip-sample."
        )
    elif index < 0:
        message = f"{which} is id {index}, and ids start at 0"
        hint = "If it is padding, store the labels without it."
    else:
        message = f"{which} is id {index}, but the model's ids end at {(labeler.classes or 0) - 1}"
    excerpt = label_excerpt(labeler, labels, row, [(position, position + 1)], "out of range")
    details = {"position": position}
    return Finding(
        "label-out-of-range",
        message,
        hint,
        details=details,
        excerpt=excerpt,
        media=block.media(row),
    )


def _too_long(block: Measured, limit: int, row: int) -> Finding:
    length = int(block.labels.lengths[row])
    return Finding(
        "label-too-long",
        f"has {counted(length, 'label')}, over the limit of {limit:,}",
        details={"label_length": length},
        excerpt=label_excerpt(block.labeler, block.labels, row, [(limit, length)], "too many"),
        media=block.media(row),
    )


def unknown_token(labeler: Labeler, token: str, seen: Sighting) -> Finding:
    vocabulary = labeler.vocabulary
    assert vocabulary is not None
    fate = {"drop": "it is dropped", "skip-sample": "its samples are skipped"}.get(labeler.unknown)
    if fate is None and vocabulary.unknown is not None:
        fate = f"it becomes {quoted(labeler.token(vocabulary.unknown))}"
    steps = {
        "upper": token.upper(),
        "lower": token.lower(),
        "nfc": unicodedata.normalize("NFC", token),
        "nfkc": unicodedata.normalize("NFKC", token),
    }
    hints = (
        f"The vocabulary has {quoted(other)}. Convert the transcripts, or, if the trainer does, "
        f"mirror it with --normalize {step}."
        for step, other in steps.items()
        if other != token and vocabulary.id_of(other) is not None
    )
    spelled = f"{quoted(token)} ({code_points(token)})" if len(token) <= 3 else quoted(token)
    return Finding(
        "unknown-token",
        f"{spelled} occurs {counted(seen.times, 'time')} and is not in the vocabulary"
        + (f", so {fate}" if fate else ""),
        next(hints, ""),
        file=seen.file,
        line=seen.line,
        details={"token": token, "count": seen.times},
        rank=seen.times,
    )


def mixed_unicode(spellings: dict[str, Sighting]) -> Iterator[Finding]:
    """One finding for each letter, placed where its rarest spelling first occurs."""
    for ways in mixed_spellings(
        {way: TokenCount(seen.times, 0) for way, seen in spellings.items()}
    ):
        letter, rarest = unicodedata.normalize("NFC", ways[0]), spellings[ways[-1]]
        counts = [f"{code_points(way)} ({counted(spellings[way].times, 'time')})" for way in ways]
        total = sum(spellings[way].times for way in ways)
        yield Finding(
            "mixed-unicode",
            f"{quoted(letter)} is written as {' and as '.join(counts)}",
            "Convert the transcripts to one form, or, if the trainer does, mirror it with "
            "--normalize nfc.",
            file=rarest.file,
            line=rarest.line,
            details={"token": letter, "count": total},
            rank=total,
        )


def blank_suspect(zeros: Sighting) -> Finding:
    return Finding(
        "blank-suspect",
        f"id 0 occurs {counted(zeros.times, 'time')} in the labels, and the blank is not known",
        "If the blank is 0, as in torch, those labels are broken: --blank first lists them. "
        "Otherwise give the blank's id with --blank.",
        file=zeros.file,
        line=zeros.line,
        details={"count": zeros.times},
    )
