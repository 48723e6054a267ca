"""What the filters of the OCR trainers share. They test a label before it becomes ids."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.labels.normalize import normalize
from ctcaudit.toolkits.request import ModelRequest
from ctcaudit.toolkits.trainer import Dropped, Samples
from ctcaudit.util.columns import one_array

LIMIT_HINT = "Raise {} if the model has frames enough for them, or cut such lines into pieces."


def texts_of(samples: Samples) -> pa.Array | None:
    """The transcripts after the user's own cleaning, but in their own case. None for ids."""
    if "ids" in samples.rows.column_names:
        return None
    steps = tuple(step for step in samples.labeler.steps if step != "lower")
    return normalize(one_array(samples.rows["text"]).fill_null(""), steps)[0]


def written_lengths(samples: Samples) -> np.ndarray:
    """The characters of each transcript, unknown ones included."""
    texts = texts_of(samples)
    if texts is None or samples.labeler.tokenizer.name != "chars":
        return samples.labels.lengths
    return pc.utf8_length(texts).to_numpy()


def count_matches(samples: Samples, pattern: str) -> np.ndarray:
    """How often an RE2 pattern matches in each transcript."""
    if "text" not in samples.rows.column_names:
        return np.zeros(len(samples.frames), np.int64)
    return pc.count_substring_regex(samples.rows["text"].fill_null(""), pattern).to_numpy()


def length_limit(request: ModelRequest, limit: int | None) -> int | None:
    """A trainer's limit on characters. --max-label-length replaces it, and drops nothing."""
    return limit if request.max_label_length is None else None


def empty_labels(samples: Samples, reason: str = "have no text") -> Iterator[Dropped]:
    """The filter of a trainer that takes no empty label."""
    hint = "Transcribe those lines, or leave them out."
    yield Dropped("empty label", reason, samples.labels.lengths == 0, hint)
