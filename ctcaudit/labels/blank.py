"""Which id is the blank, and how many classes that makes."""

import re
from typing import Literal

from ctcaudit.errors import InputError
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.util.wording import quoted

Blank = int | Literal["last"] | None


def parse_blank(blank: str | int | None) -> Blank:
    """The value of --blank: `first`, `last` or an id."""
    if blank is None:
        return None
    text = str(blank).strip().lower()
    if text == "last":
        return "last"
    if text == "first":
        return 0
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(
            f"--blank {quoted(text)} is not an id", "Give first, last or an id from 0."
        )
    return int(text)


def place_blank(
    wanted: Blank,
    source: str,
    vocabulary: Vocabulary | None,
    classes: int | None,
    *,
    from_model: bool,
) -> tuple[int | None, int | None]:
    """The blank's id and the number of classes, where they can be known.

    `source` says in an error who wanted this blank.
    """
    if classes is None and vocabulary is not None:
        appended = wanted == vocabulary.size
        if wanted == "last" and from_model:  # to NeMo, a <pad> is one more token
            appended = vocabulary.blank != vocabulary.size - 1
        elif wanted == "last":
            appended = not vocabulary.holds_blank
        classes = vocabulary.size + appended
    if wanted == "last":
        return (None if classes is None else classes - 1), classes
    if wanted is not None and classes is not None and wanted >= classes:
        raise InputError(
            f"the blank is {wanted} ({source}), but the ids end at {classes - 1}",
            "Give the blank's id with --blank, or --blank last.",
        )
    return wanted, classes
