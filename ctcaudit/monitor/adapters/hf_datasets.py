"""Read the ids, paths and texts of a Hugging Face dataset's rows from its Arrow table.

The `Trainer` removes the columns that the model does not take, so its items lack them. This
adapter remembers them for the dataset that `remove_columns` returns.
"""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.monitor.monitor import monitors
from ctcaudit.monitor.naming.items import Items, summarise_items

_columns: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


@cache
def install() -> None:
    """Wrap `Dataset.remove_columns` for good. The wrapper does nothing outside a watch."""
    original = datasets.Dataset.remove_columns

    @wraps(original)
    def remove_columns(dataset: Any, *args: Any, **keywords: Any) -> Any:
        result = original(dataset, *args, **keywords)
        if monitors[-1].tracker:
            with suppress(Exception):
                _columns[result] = _name_columns(dataset)
        return result

    datasets.Dataset.remove_columns = remove_columns


def uninstall() -> None:
    """Do nothing, since another library may have wrapped the same method since."""


def add_names(items: Items, dataset: Any, indices: Sequence[int]) -> None:
    """Fill in the ids, paths and texts that the items lack, from the rows at `indices`."""
    if (mapping := dataset._indices) is not None:  # after select, filter or shuffle
        indices = [mapping.column(0)[index].as_py() for index in indices]
    columns = _name_columns(dataset).items()
    rows = summarise_items([{name: each[n].as_py() for name, each in columns} for n in indices])
    items.ids, items.paths = items.ids or rows.ids, items.paths or rows.paths
    items.texts = items.texts or rows.texts


def _name_columns(dataset: Any) -> dict[str, Any]:
    """Return the string and integer columns, and the paths of audio and image columns."""
    if dataset not in _columns:
        table, found = dataset.data.table, {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            kind = column.type
            if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
                found[f"{name}_path"] = pc.struct_field(column, "path")
            elif kind in (pa.string(), pa.large_string()) or pa.types.is_integer(kind):
                found[name] = column
        _columns[dataset] = found
    return _columns[dataset]
