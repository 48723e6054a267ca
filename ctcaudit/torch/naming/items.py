"""What is noted of a dataset's items before they are collated, to know them again at the loss."""

import math
import os
import pickle
import re
from collections import Counter, UserDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

Tokens = str | tuple[int, ...]
Place = tuple[Any, ...]  # the keys and positions that lead to a value within an item
Fields = dict[Place, list[Any]]  # each field's value in every item

_LONGEST_LABEL = 4096
_DEEPEST, _MOST_POSITIONS = 3, 32
_MOST_KEYS, _MOST_ROWS = 256, 4096  # more are a vocabulary, or the samples of one waveform
_ARRAYS = (torch.Tensor, np.ndarray)
_PLAIN_VALUES = (str, int, float, *_ARRAYS)
# Not any id: that of a speaker, a book or a font is shared by many samples.
_SAMPLE = "audio|wave?|speech|im|img|image|utt|utterance|sample|example|item|line|cut|clip|segment"
_ID_FIELD = re.compile(rf"(?i)({_SAMPLE})?_?(u?id|key|utt|file|(file_?|f)?(name|path))s?")
_FILE_NAME = re.compile(r".*\w\.[A-Za-z]\w{1,3}")


@dataclass
class Items:
    """The items of one batch, in the sampler's order.

    columns:   each field that could be the label, as its value in every item.
    ids:       the id or path of each item, if they have one.
    shapes:    for each field that could be the input, its shape in every item.
    reordered: whether the collated batch has them in another order. None if it does not show that.
    places:    where each was among those drawn, if the dataset gave None for some.
    """

    count: int
    columns: dict[Place, list[Tokens]] = field(default_factory=dict)
    ids: Sequence[Any] | None = None
    shapes: list[list[Sequence[int]]] = field(default_factory=list)
    reordered: bool | None = None
    places: list[int] | None = None

    @cached_property
    def sizes(self) -> list[list[float]]:
        """The largest input's length, and its aspect if its height varies too.

        One of them grows with the frames. There are none if all inputs have one shape.
        """
        shapes = max(self.shapes, key=lambda each: sum(map(math.prod, each)), default=[])
        axes = [list(axis) for axis in zip(*shapes, strict=False) if len(set(axis)) > 1]
        if len(axes) < 2:
            return axes
        *_, heights, lengths = sorted(axes, key=sum)
        return [lengths, [x / max(height, 1) for x, height in zip(lengths, heights, strict=True)]]

    def among(self, drawn: Sequence[Any]) -> Sequence[Any] | None:
        """Each item's index or key, of those that were drawn. None if they are not one for each."""
        if self.places is not None:
            return [drawn[place] for place in self.places]
        return drawn if len(drawn) == self.count else None


@dataclass
class NotingCollate:
    """A `collate_fn` that returns (batch, Items or None). It runs in the loader's workers."""

    collate: Callable[[Any], Any]
    gets_a_list: bool

    def __call__(self, fetched: Any) -> tuple[Any, Items | None]:
        """The user's function gets what it would have got, and only its errors pass."""
        if self.gets_a_list and isinstance(fetched, list):
            items, before = _unless_it_fails(_items_in_list, fetched), list(map(id, fetched))
            batch = self.collate(fetched)
            if items and self.collate is default_collate:
                items.reordered = False
            elif items:
                items.reordered = _unless_it_fails(_is_reordered, items, before, fetched, batch)
        else:
            batch = self.collate(fetched)
            items = _unless_it_fails(_items_in_batch, batch)
        # A loader waits for ever for a batch that its worker cannot send.
        is_stuck = get_worker_info() and not _unless_it_fails(pickle.dumps, items)
        return batch, None if is_stuck else items


def _unless_it_fails(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception:  # items may hold anything at all
        return None


def _items_in_list(fetched: list[Any]) -> Items:
    """A dataset gives None for a sample that it cannot load, and the collate function drops it."""
    loaded = [each for each in fetched if each is not None]
    items = _summary(len(loaded), _fields(loaded, (), {}))
    if len(loaded) < len(fetched):
        items.places = [place for place, each in enumerate(fetched) if each is not None]
    return items


def _items_in_batch(batch: Any) -> Items:
    """For a dataset that makes whole batches: the rows of its fields."""
    with_rows = {
        place: value
        for place, [value] in _fields([batch], (), {}).items()
        if isinstance(value, list | tuple) or getattr(value, "ndim", False)
    }
    [(count, _)] = Counter(map(len, with_rows.values())).most_common(1)
    if count > _MOST_ROWS:
        return Items(count)
    fields = {place: list(x) for place, x in with_rows.items() if len(x) == count}
    items = _summary(count, fields)
    for values in fields.values():  # Lhotse's cuts
        if items.ids is None and all("id" in getattr(each, "__dict__", ()) for each in values):
            items.ids = [str(vars(each)["id"]) for each in values]
    if lengths := _unpadded_lengths(items, fields):
        items.shapes = [[(length,) for length in lengths]]
    return items


def _unpadded_lengths(items: Items, fields: Fields) -> Sequence[int] | None:
    """The one field of whole numbers whose largest is what the input has been padded to."""
    shapes = max(items.shapes, key=lambda each: math.prod(each[0]), default=[()])
    numbers = {_ids(torch.stack(each)) for each in fields.values() if _is_a_count(each[0])}
    found = [each for each in numbers if min(each) < max(each) and max(each) in shapes[0]]
    return found[0] if len(found) == 1 and len(set(shapes)) == 1 else None


def _is_a_count(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == 0 and _could_be_a_label(value[None])


def _fields(values: list[Any], place: Place, found: Fields) -> Fields:
    """Open dicts, tuples and plain objects, without running any of the user's code."""
    first = values[0]
    if isinstance(first, _PLAIN_VALUES) or len(place) == _DEEPEST or _is_image(first):
        found[place] = values
    elif isinstance(first, dict):
        for key in islice(dict.keys(first), _MOST_KEYS):
            _fields([dict.get(each, key) for each in values], (*place, key), found)
    elif isinstance(first, UserDict):
        _fields([each.data for each in values], place, found)
    elif isinstance(first, list | tuple):
        names = getattr(first, "_fields", None)
        if place and not names and (not first or type(first[0]) is type(first[-1])):
            found[place] = values
        else:
            for key, column in zip(names or range(_MOST_POSITIONS), zip(*values), strict=False):  # noqa: B905
                _fields(list(column), (*place, key), found)
    elif hasattr(first, "__dict__"):
        _fields(list(map(vars, values)), place, found)
    else:
        found[place] = values
    return found


def _is_image(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def _summary(count: int, fields: Fields) -> Items:
    items = Items(count)
    for place, values in fields.items():
        first = values[0]
        if items.ids is None and _are_ids(place, values):
            items.ids = values
        elif _could_be_a_label(first) and all(map(_could_be_a_label, values)):
            items.columns[place] = values if isinstance(first, str) else list(map(_ids, values))
        elif isinstance(first, _ARRAYS) and first.ndim:
            items.shapes.append([each.shape for each in values])
        elif isinstance(first, list):
            items.shapes.append([(len(each),) for each in values])
        elif _is_image(first):
            items.shapes.append([each.size for each in values])
    return items


def _are_ids(place: Place, values: list[Any]) -> bool:
    if not isinstance(values[0], str | int | os.PathLike):
        return False
    if place and isinstance(place[-1], str):
        return _names_an_id(place[-1])
    return all(_FILE_NAME.fullmatch(str(value)) for value in values)


@lru_cache(maxsize=256)
def _names_an_id(key: str) -> bool:
    return bool(_ID_FIELD.fullmatch(key))


def _could_be_a_label(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_LABEL
    if isinstance(value, list | tuple):
        return len(value) <= _LONGEST_LABEL and (
            not value or isinstance(value[0], int | np.integer)
        )
    if isinstance(value, torch.Tensor):
        are_ids = not value.is_floating_point() and value.is_cpu
    else:
        are_ids = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    return (
        are_ids and value.ndim > 0 and math.prod(value.shape) == value.shape[-1] <= _LONGEST_LABEL
    )


def _ids(label: Any) -> tuple[int, ...]:
    if not isinstance(label, _ARRAYS):
        return tuple(label)
    return tuple((label if label.ndim == 1 else label.reshape(-1)).tolist())


def _is_reordered(items: Items, before: list[int], fetched: list[Any], batch: Any) -> bool | None:
    """By the items themselves, or else by the texts, ids or lengths that the batch holds."""
    is_listed = isinstance(batch, list) and batch and id(batch[0]) in before
    after = list(map(id, batch if is_listed else fetched))
    if after != before and after != [each for each in before if each in after]:
        return True
    if is_listed:
        return False
    known: list[list[Any]] = [*items.sizes[:1], list(items.ids or ())]
    for column in items.columns.values():
        known += [column, list(map(len, column))]
    verdict = None
    for [value] in _fields([batch], (), {}).values():
        if isinstance(value, torch.Tensor) and value.shape == (items.count,) and value.is_cpu:
            value = value.tolist()
        if isinstance(value, list | tuple) and value and isinstance(value[0], str | int):
            if (held := list(value)) not in known:
                if any(Counter(held) == Counter(each) for each in known):
                    return True
            elif len(set(held)) > 1:
                verdict = False
    return verdict
