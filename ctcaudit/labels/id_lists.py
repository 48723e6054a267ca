"""Labels that are ids already: lists of integers, or integers written as text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.ctc.counting import offsets_of, rows_of
from ctcaudit.labels.plain import Words
from ctcaudit.util.columns import bytes_of, numbers_of
from ctcaudit.util.wording import quoted

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(\.0*)?")


def read_ids(column: pa.Array) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """The concatenated ids, the rows' offsets, and what is wrong with each unreadable row."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return _from_text(column)
    lengths = pc.list_value_length(column).cast(pa.int64())
    offsets = offsets_of(
        numbers_of(lengths.fill_null(0) if lengths.null_count else lengths, np.int64)
    )
    values = column.flatten().cast(pa.int64())
    if not values.null_count:
        return numbers_of(values, np.int64), offsets, {}
    rows = rows_of(numbers_of(pc.indices_nonzero(values.is_null()), np.int64), offsets)
    problems = dict.fromkeys(rows.tolist(), "has a null among its ids")
    return numbers_of(values.fill_null(1), np.int64), offsets, problems


def _from_text(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    data = bytes_of(texts)[0].tobytes()
    if b"[" in data:
        texts = pc.replace_substring_regex(texts, r"(?s)^\s*\[(.*)\]\s*$", r"\1")
    if b"," in data:
        texts = pc.replace_substring(texts, ",", " ")
    pieces = Words().split(texts)
    words = map(pieces.name, range(int(pieces.codes.max(initial=-1)) + 1))
    matches = [_WHOLE_NUMBER.fullmatch(word) for word in words]
    values = np.array([int(match[1]) if match else 1 for match in matches], np.int64)
    bad = np.flatnonzero(np.array([match is None for match in matches], bool)[pieces.codes])
    rows, first = np.unique(rows_of(bad, pieces.offsets), return_index=True)
    problems = {
        row: f"has {quoted(pieces.name(code))} among its ids, which must be whole numbers"
        for row, code in zip(rows.tolist(), pieces.codes[bad[first]].tolist(), strict=True)
    }
    return values[pieces.codes], pieces.offsets, problems
