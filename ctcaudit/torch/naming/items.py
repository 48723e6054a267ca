"""What is noted of a dataset's items before they are collated, to know them again at the loss."""

import os
import re
from collections import Counter, UserDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

Tokens = str | tuple[int, ...]
Place = tuple[Any, ...]  # the keys and positions that lead to a value within an item

_LONGEST_LABEL = 4096
_DEEPEST, _MOST_FIELDS = 3, 32
_ID_FIELD = re.compile(r"(?i)(.*_)?(u?id|key|name|path|file|filename|filepath|utt|uttid)s?")
_FILE_NAME = re.compile(r".*\w\.[A-Za-z]\w{1,3}")


@dataclass
class Items:
    """The items of one batch, in the sampler's order.

    columns:   each field that could be the label, as its value in every item.
    ids:       the id or path of each item, if they have one.
    sizes:     measures of each item's largest array or image. One of them grows with the frames.
    reordered: whether the collated batch is seen to have them in another order.
    """

    count: int
    columns: dict[Place, list[Tokens]] = field(default_factory=dict)
    ids: list[str] | None = None
    sizes: list[Sequence[float]] = field(default_factory=list)
    reordered: bool = False


@dataclass
class NotingCollate:
    """A `collate_fn` that returns (batch, Items or None). It runs in the loader's workers."""

    collate: Callable[[Any], Any]
    gets_a_list: bool

    def __call__(self, fetched: Any) -> tuple[Any, Items | None]:
        """The user's function gets what it would have got, and only its errors pass."""
        items = None
        are_items = self.gets_a_list and isinstance(fetched, list)
        with suppress(Exception):
            items = _summary([dict(_fields(each)) for each in fetched]) if are_items else None
        batch = self.collate(fetched)
        with suppress(Exception):
            if not are_items:
                items = _summary(_rows(batch))
            elif items and self.collate is not torch.utils.data.default_collate:
                items.reordered = _is_reordered(items, batch)
        return batch, items


def _fields(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """The values within dicts, tuples and plain objects. None of the user's code is run."""
    if isinstance(value, str | int | float | torch.Tensor | np.ndarray) or len(place) == _DEEPEST:
        yield place, value
        return
    inner: Any
    if isinstance(value, dict | UserDict):
        inner = dict.items(value if isinstance(value, dict) else value.data)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        inner = zip(value._fields, value, strict=True)
    elif isinstance(value, list | tuple) and not (place and _is_uniform(value)):
        inner = enumerate(value[:_MOST_FIELDS])
    elif hasattr(value, "__dict__") and not _is_image(value):
        inner = vars(value).items()
    else:
        yield place, value
        return
    for key, each in inner:
        yield from _fields(each, (*place, key))


def _is_uniform(values: Sequence[Any]) -> bool:
    return not values or type(values[0]) is type(values[-1])


def _is_image(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def _rows(batch: Any) -> list[dict[Place, Any]]:
    """The items of a dataset that makes whole batches: the rows of its fields."""
    kinds = list | tuple | torch.Tensor | np.ndarray
    fields = {p: v for p, v in _fields(batch) if isinstance(v, kinds) and getattr(v, "ndim", True)}
    [(count, _)] = Counter(map(len, fields.values())).most_common(1)
    return [{p: v[n] for p, v in fields.items() if len(v) == count} for n in range(count)]


def _summary(rows: list[dict[Place, Any]]) -> Items:
    items, largest = Items(len(rows)), 0.0
    for place, first in rows[0].items():
        values: list[Any] = [row.get(place) for row in rows]
        if items.ids is None and _are_ids(place, values):
            items.ids = list(map(str, values))
        elif _tokens(first) is not None and None not in (tokens := list(map(_tokens, values))):
            items.columns[place] = tokens  # type: ignore[assignment]
        elif _extent(first) and None not in (extents := list(map(_extent, values))):
            areas, widths = zip(*extents, strict=True)
            if sum(areas) > largest:
                aspects = [w * w / max(area, 1) for area, w in zip(areas, widths, strict=True)]
                items.sizes, largest = [areas, widths, aspects], sum(areas)
    return items


def _are_ids(place: Place, values: list[Any]) -> bool:
    if not isinstance(values[0], str | int | os.PathLike) or None in values:
        return False
    if not place or not isinstance(place[-1], str):
        return all(_FILE_NAME.fullmatch(str(value)) for value in values)
    # The id of a speaker or a language is shared by many samples.
    shared = re.search("(?i)sp(ea)?k|lang|client|writer|class|label", place[-1])
    return bool(_ID_FIELD.fullmatch(place[-1])) and not shared


def _tokens(value: Any) -> Tokens | None:
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_LABEL else None
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() or not value.is_cpu:
            return None
    elif isinstance(value, np.ndarray):
        if value.dtype.kind not in "iu":
            return None
    elif isinstance(value, list | tuple) and len(value) <= _LONGEST_LABEL:
        return tuple(value) if not value or isinstance(value[0], int | np.integer) else None
    else:
        return None
    row = value[0] if value.ndim == 2 and len(value) == 1 else value
    return tuple(row.tolist()) if row.ndim == 1 and len(row) <= _LONGEST_LABEL else None


def _extent(value: Any) -> tuple[int, int] | None:
    """The cells of an input, and its longest side or its width."""
    if isinstance(value, torch.Tensor):
        return (value.numel(), max(value.shape)) if value.ndim else None
    if isinstance(value, np.ndarray):
        return (value.size, max(value.shape)) if value.ndim else None
    if isinstance(value, list) and value and isinstance(value[0], float | list):
        return len(value), len(value)
    return (value.width * value.height, value.width) if _is_image(value) else None


def _is_reordered(items: Items, batch: Any) -> bool:
    """Whether the batch holds the items' texts, ids or lengths, but in another order."""
    known: list[Sequence[Any]] = [*items.sizes[:2], items.ids or ()]
    for column in items.columns.values():
        known += [column if isinstance(column[0], str) else (), list(map(len, column))]
    known = [list(each) for each in known if each]
    for _, value in _fields((batch, None)):
        if isinstance(value, torch.Tensor) and value.shape == (items.count,) and value.is_cpu:
            value = value.tolist()
        if isinstance(value, list | tuple) and value and isinstance(value[0], str | int):
            held = list(value)
            if held not in known and any(Counter(held) == Counter(each) for each in known):
                return True
    return False
