"""Helpers for the OCR trainers' filters, which test a transcript before it is tokenized."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.labels.normalize import normalize
from ctcaudit.toolkits.trainer import Dropped, ModelRequest, Samples
from ctcaudit.util.columns import one_array

LIMIT_HINT = "Raise {} if the model has frames enough for them, or cut such lines into pieces."


def texts_of(samples: Samples) -> pa.Array | None:
    """Return the cleaned transcripts in their original case, or None if the labels are ids."""
    if "ids" in samples.rows.column_names:
        return None
    steps = tuple(step for step in samples.labeler.steps if step != "lower")
    return normalize(one_array(samples.rows["text"]).fill_null(""), steps)[0]


def written_lengths(samples: Samples) -> np.ndarray:
    """Return each transcript's length in characters, counting those outside the vocabulary."""
    texts = texts_of(samples)
    if texts is None or samples.labeler.tokenizer.name != "chars":
        return samples.labels.lengths
    return pc.utf8_length(texts).to_numpy()


def count_matches(samples: Samples, pattern: str) -> np.ndarray:
    """Count the matches of an RE2 pattern in each transcript."""
    if "text" not in samples.rows.column_names:
        return np.zeros(len(samples.frames), np.int64)
    return pc.count_substring_regex(samples.rows["text"].fill_null(""), pattern).to_numpy()


def length_limit(request: ModelRequest, limit: int | None) -> int | None:
    """Return the trainer's limit on label length, or None if --max-label-length replaces it."""
    return limit if request.max_label_length is None else None


def empty_labels(samples: Samples, reason: str = "have no text") -> Iterator[Dropped]:
    """Yield the rows with an empty label, for a trainer that drops them."""
    hint = "Transcribe those lines, or leave them out."
    yield Dropped("empty label", reason, samples.labels.lengths == 0, hint)
