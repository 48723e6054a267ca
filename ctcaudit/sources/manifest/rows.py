"""Read columns from a table of manifest rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.sources.block import Column, Places
from ctcaudit.util.columns import numbers_of, one_array


def label_texts(rows: pa.Table) -> Column:
    """Return each row's transcript, or its list of ids as text."""
    if "text" in rows.column_names:
        return rows["text"]
    return pc.binary_join(rows["ids"].cast(pa.list_(pa.string())), " ")


def stated(rows: pa.Table, name: str) -> np.ndarray:
    """Return a mask of the rows that have a value in a column."""
    if name not in rows.column_names or rows[name].null_count == rows.num_rows:
        return np.zeros(rows.num_rows, bool)
    return numbers_of(one_array(rows[name]).is_valid().cast(pa.uint8()), np.bool_).copy()


def decided(rows: pa.Table, action: str) -> np.ndarray:
    """Return a mask of the rows for which --decisions says keep, drop or correct."""
    if "decision" not in rows.column_names:
        return np.zeros(len(rows), bool)
    return np.array(pc.equal(rows["decision"], action).fill_null(False))


def row_places(file: str, rows: pa.Table) -> Places:
    """Return the rows' places. A row without an id is named by the path of its media."""
    names = [rows[name] for name in ("id", "audio", "image") if name in rows.column_names]
    return Places(
        file,
        (pc.coalesce(*names) if names[0].null_count else names[0]) if names else None,
        rows["line"],
        rows["file"].fill_null(file) if "file" in rows.column_names else None,
    )
