"""Summarise a batch's dataset items before they are collated, to recognise them at the loss."""

import math
import os
import re
from collections import UserDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from ctcaudit.ctc.conversion import is_torch_tensor

Tokens = str | tuple[Any, ...]
FieldPath = tuple[Any, ...]  # the keys and positions that lead to a value within an item
Fields = dict[FieldPath, list[Any]]  # each field's value in every item

_LONGEST_LABEL = 4096
_DEEPEST, _MOST_POSITIONS, _MOST_KEYS = 3, 32, 256  # more keys would be a vocabulary
# Not every id: that of a speaker, a book or a font is shared by many samples.
_SAMPLE = "audio|wave?|speech|im|img|image|utt|utterance|sample|example|item|line|cut|clip|segment"
_ID_FIELD = re.compile(rf"(?i)({_SAMPLE})?_?(u?id|key|utt|file|(file_?|f)?(name|path))s?")
_TEXT_FIELD = re.compile(r"(?i)(\w+_)?(text|txt|sentence|transcript(ion)?|words|wrd|gt|label)s?")
_FILE_NAME = re.compile(r".*\w\.[A-Za-z]\w{1,3}")


@dataclass
class Items:
    """The items of one batch. Each list has one entry per item.

    labels:  the fields that could be the label: texts and sequences of ids.
    numbers: the fields that hold one integer, which the user may pass as `ids=`.
    ids:     the items' ids or paths, if they have any.
    paths:   the paths of the items' media, and `texts` their transcripts, if they have any.
    sizes:   the length of each input, if the inputs differ along exactly one axis.
    indices: the items' indices in the dataset, where known.
    missing: the number of further items that the dataset gave as None.
    """

    count: int
    labels: dict[FieldPath, list[Tokens]] = field(default_factory=dict)
    numbers: list[list[int]] = field(default_factory=list)
    ids: Sequence[str | None] | None = None
    paths: list[str] | None = None
    texts: list[str] | None = None
    sizes: Sequence[int] | None = None
    indices: Sequence[int | None] | None = None
    missing: int = 0


def summarise_items(items: list[Any]) -> Items:
    """Summarise a list of dataset items."""
    return _summary(len(items), _fields(items))


def summarise_batch(batch: Any) -> Items:
    """Summarise the rows of a batch that the dataset made itself, or else a single item."""
    fields = {path: value for path, [value] in _fields([batch]).items()}
    columns = {path: list(value) for path, value in fields.items() if _could_be_labels(value)}
    if not columns:
        return summarise_items([batch])
    count = len(next(iter(columns.values())))
    items = _summary(count, {path: each for path, each in columns.items() if len(each) == count})
    for value in fields.values():  # Lhotse's cuts
        is_listed = items.ids is None and isinstance(value, list) and len(value) == count
        if is_listed and all("id" in getattr(each, "__dict__", ()) for each in value):
            items.ids = [str(vars(each)["id"]) for each in value]
    return items


def _fields(values: list[Any], path: FieldPath = ()) -> Fields:
    """Flatten dicts, tuples and plain objects into fields, without running the user's code."""
    first, children = values[0], None
    if isinstance(first, str) or _shape(first) is not None or len(path) == _DEEPEST:
        pass
    elif isinstance(first, dict):
        keys = islice(dict.keys(first), _MOST_KEYS)
        children = {key: list(map(dict.get, values, repeat(key))) for key in keys}
    elif isinstance(first, list | tuple):
        names = getattr(first, "_fields", None)
        is_sequence = path and not names and (not first or type(first[0]) is type(first[-1]))
        if not is_sequence:
            columns = map(list, zip(*values, strict=False))
            children = dict(zip(names or range(_MOST_POSITIONS), columns, strict=False))
    elif hasattr(first, "__dict__"):
        return _fields(
            list(map(attrgetter("data") if isinstance(first, UserDict) else vars, values)), path
        )
    if children is None:
        return {path: values}
    return {p: v for key, each in children.items() for p, v in _fields(each, (*path, key)).items()}


def _summary(count: int, fields: Fields) -> Items:
    items, inputs = Items(count), []
    for path, values in fields.items():
        first, (names_id, names_text) = values[0], _roles(path)
        if (
            isinstance(first, str | os.PathLike)
            and not names_text
            and all(map(_is_file_name, values))
        ):
            items.paths = items.paths or list(map(str, values))
            names_id |= not (path and isinstance(path[-1], str))
        if names_text and isinstance(first, str):
            items.texts = items.texts or values
        if items.ids is None and names_id and isinstance(first, str | int | os.PathLike):
            items.ids = list(map(str, values))
        elif isinstance(first, str):
            if set(map(type, values)) <= {str, np.str_} and max(map(len, values)) <= _LONGEST_LABEL:
                items.labels[path] = values
        elif all(map(_could_be_a_label, values)):
            items.labels[path] = list(map(_tokens, values))
        elif (shape := _shape(first)) or isinstance(first, list):
            inputs.append(
                list(map(attrgetter("shape") if hasattr(first, "shape") else _size, values))
            )
        elif isinstance(first, int | np.integer) or (shape == () and _holds_integers(first)):
            items.numbers.append(list(map(int, values)))
    if len(inputs) > 1:
        inputs.sort(key=lambda shapes: sum(map(math.prod, shapes)))
    axes = zip(*inputs[-1], strict=False) if inputs else ()
    varying = [axis for axis in axes if len(set(axis)) > 1]
    items.sizes = varying[0] if len(varying) == 1 else None
    return items


@lru_cache(maxsize=1024)
def _roles(path: FieldPath) -> tuple[bool, bool]:
    """Return whether a field's name is that of a sample's id, and whether it is a transcript's."""
    name = str(path[-1]) if path else ""
    return bool(_ID_FIELD.fullmatch(name)), bool(_TEXT_FIELD.fullmatch(name))


def _size(value: Any) -> tuple[int, ...]:
    return _shape(value) or (len(value),)


def _shape(value: Any) -> tuple[int, ...] | None:
    """Return the shape of an array, a tensor or a PIL image, and None for anything else."""
    if isinstance(value, np.ndarray) or is_torch_tensor(value):
        return value.shape
    return value.size if type(value).__module__.startswith("PIL.") else None


def _is_file_name(value: Any) -> bool:
    return bool(_FILE_NAME.fullmatch(str(value)))


def _holds_integers(value: Any) -> bool:
    if is_torch_tensor(value):
        return value.is_cpu and not (value.is_floating_point() or value.is_complex())
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu"


def _could_be_a_label(value: Any) -> bool:
    if isinstance(value, str | list | tuple):
        are_tokens = not value or isinstance(value[0], str | int | np.integer)
        return are_tokens and len(value) <= _LONGEST_LABEL
    shape: Any = value.shape if _holds_integers(value) else ()
    return bool(shape) and math.prod(shape) == shape[-1] <= _LONGEST_LABEL


def _could_be_labels(value: Any) -> bool:
    if not (isinstance(value, list | tuple) or (_holds_integers(value) and value.ndim == 2)):
        return False
    return 0 < len(value) <= _LONGEST_LABEL and _could_be_a_label(value[0])


def _tokens(label: Any) -> Tokens:
    if isinstance(label, str | list | tuple):
        return label[:] if isinstance(label, str) else tuple(label)
    return tuple((label if label.ndim == 1 else label.reshape(-1)).tolist())
