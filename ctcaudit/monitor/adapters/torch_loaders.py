"""Give each batch that a DataLoader yields, with its indices, to the monitor's `SampleTracker`.

torch has no public hook for this, so every use of the loader's private names is in this file. If
one of them changes, samples go unnamed and the loader works as before.
"""

import inspect
import operator
import pickle
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial, wraps
from importlib import import_module
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple

from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    dataloader,
    get_worker_info,
)

from ctcaudit.monitor.adapters import ADAPTERS
from ctcaudit.monitor.loss_call import DatasetName
from ctcaudit.monitor.monitor import monitors, run_in_order
from ctcaudit.monitor.naming.items import Items, summarise_batch, summarise_items
from ctcaudit.monitor.naming.retries import LIBRARIES, RetryTracer
from ctcaudit.monitor.naming.tracker import SampleTracker

_MOST_ITEMS, _DEEPEST = 1024, 3

_names: dict[object, DatasetName] = {}  # of the datasets that are alive
_thread = threading.local()


def dataset_name(dataset: object) -> DatasetName:
    """Return the name of the dataset beneath any Subsets. Ranks that run alike agree on it."""
    dataset = beneath_subsets(dataset, [])[0]
    kind = type(dataset).__name__
    length = None if isinstance(dataset, IterableDataset) else length_of(dataset)
    # Hugging Face's Trainer makes a new view of the same rows for each evaluation.
    key = getattr(dataset, "__dict__", {}).get("_fingerprint") or (id(dataset), length)
    if key not in _names:
        taken = {each.ordinal for each in list(_names.values()) if each[:2] == (kind, length)}
        ordinal = next(n for n in count(1) if n not in taken)
        _names[key] = DatasetName(kind, length, ordinal, uuid.uuid4().hex)
        with suppress(TypeError):  # a list has no weak references
            weakref.finalize(dataset, _names.pop, (id(dataset), length), None)
    return _names[key]


def length_of(value: Any) -> int | None:
    """Return `len(value)`, or None if it has none, like a DataLoader whose sampler has none."""
    with suppress(TypeError, NotImplementedError):
        return len(value)
    return None


def beneath_subsets(dataset: Any, indices: Sequence[int]) -> tuple[Any, list[int]]:
    """Return the dataset that any Subsets wrap, and the same samples' indices in it."""
    while isinstance(dataset, Subset) and type(dataset).__getitem__ is Subset.__getitem__:
        dataset, indices = dataset.dataset, [int(dataset.indices[n]) for n in indices]
    return dataset, list(indices)


def last_drawn(iterator: object) -> list[int] | None:
    """Return the sampler's indices of the batch that `iterator` last yielded or failed to load."""
    return iterator.drawn if isinstance(iterator, _Followed) else None


def load(loader: DataLoader[Any], drawn: list[int], collate: Any) -> tuple[Any, Items]:
    """Load some indices of the loader's sampler, and return the collated batch and its Items."""
    dataset: Any = loader.dataset
    is_batched = loader.batch_sampler is not None
    summarise = _SummarisingCollate(
        collate, is_batched, _dataset_types(beneath_subsets(dataset, [])[0])
    )
    if is_batched and (fetch_all := getattr(dataset, "__getitems__", None)):
        batch, items = summarise(fetch_all(drawn))
    else:
        batch, items = summarise([dataset[n] for n in drawn] if is_batched else dataset[drawn[0]])
    return batch, _set_indices(items, dataset, drawn)


class _Loaded(NamedTuple):
    """A finished call of `__getitem__`. For a substitute, `index` is that of the item delivered."""

    dataset: Any
    index: Any
    item: Any
    is_substitute: bool

    def index_in(self, dataset_type: type) -> int | None:
        is_known = type(self.dataset) is dataset_type and isinstance(self.index, Integral)
        return int(self.index) if is_known and self.index >= 0 else None


@dataclass
class _SummarisingCollate:
    """Wraps a `collate_fn` to return the batch and its Items. It runs in the loader's workers.

    Until `_set_indices` is called, the Items' `indices` are placeholders: ~n for the item that the
    sampler drew at position n, or the index of the item that `__getitem__` delivered instead.
    """

    collate: Callable[[Any], Any]
    gets_a_list: bool
    dataset_types: list[type]

    def __post_init__(self) -> None:
        for each in self.dataset_types:
            _detect_substitutions(each)

    def __reduce__(self) -> tuple[Any, ...]:  # so that a spawned worker runs __post_init__ too
        return _SummarisingCollate, (self.collate, self.gets_a_list, self.dataset_types)

    def __call__(self, fetched: Any) -> tuple[Any, Items | None]:
        """Summarise the items, then collate them. Only the errors of `collate` are raised."""
        items, substitutes = None, vars(_thread).pop("substitutes", ())
        delivered = {id(x.item): x.index_in(self.dataset_types[0]) for x in substitutes}
        with suppress(Exception):  # items may hold anything at all
            if self.gets_a_list and isinstance(fetched, list):
                # A dataset gives None for a sample that it cannot load, and `collate` drops it.
                loaded = {~n: each for n, each in enumerate(fetched) if each is not None}
                summary = summarise_items(list(loaded.values()))
                summary.indices = [delivered.get(id(x), n) for n, x in loaded.items()]
                summary.missing = len(fetched) - len(loaded)
            else:
                summary = summarise_batch(fetched)
                if summary.count == 1:
                    summary.indices = [delivered.get(id(fetched), ~0)]
            if get_worker_info():  # a loader waits forever for what its worker cannot send
                pickle.dumps(summary)
            items = summary
        return self.collate(fetched), items


def _track(tracker: SampleTracker, items: Items | None, dataset: Any, drawn: Sequence[Any]) -> None:
    """Give a batch to the tracker. If that fails, its samples are only left unidentified."""
    with suppress(Exception):
        tracker.add(dataset_name(dataset), _set_indices(items, dataset, drawn))


def _set_indices(items: Items | None, dataset: Any, drawn: Sequence[Any]) -> Items:
    """Return `items` with their indices in the dataset, given what the sampler drew."""
    items = items or Items(len(drawn))
    places, items.indices = items.indices, None
    if not places or items.count + items.missing != len(drawn):  # `__getitems__` dropped some
        return items
    if isinstance(drawn[0], str):  # ESPnet's samplers draw the samples' ids
        items.ids = items.ids or [drawn[~n] if n is not None and n < 0 else None for n in places]
        return items
    dataset, indices = beneath_subsets(dataset, drawn)
    if min(indices) >= 0 and not _sorts_its_batch(dataset.__class__):
        items.indices = [n if n is None or n >= 0 else indices[~n] for n in places]
        if type(dataset).__module__ == "datasets.arrow_dataset":
            with suppress(Exception):
                import_module(ADAPTERS["datasets"]).add_names(items, dataset, items.indices)
    return items


@cache
def _sorts_its_batch(dataset_type: Any) -> bool:
    """Return whether a dataset's `__getitems__` sorts the indices, as reading HDF5 requires."""
    code = getattr(getattr(dataset_type, "__getitems__", None), "__code__", None)
    return any("sort" in name for name in getattr(code, "co_names", ()))


def _dataset_types(dataset: Any, depth: int = _DEEPEST) -> list[type]:
    """Return the class of a dataset, then those of the datasets that it wraps."""
    types = [type(dataset)]
    for value in list(getattr(dataset, "__dict__", {}).values()) if depth else ():
        for each in value[:_MOST_ITEMS] if type(value) in (list, tuple) else [value]:
            types += _dataset_types(each, depth - 1) if isinstance(each, Dataset) else []
    return list(dict.fromkeys(types))


@cache
def _detect_substitutions(dataset_type: Any) -> None:
    """Wrap a dataset's `__getitem__`, to notice when it loads another sample, as after an error.

    If it returns `self[other]` as it is, the item gets that index. It gets none if that sample was
    changed, was loaded in some other way, or was substituted by a dataset within this one.
    """
    original = getattr(dataset_type, "__getitem__", None)
    if not inspect.isfunction(original) or original.__module__.startswith(LIBRARIES):
        return
    tracer = RetryTracer(dataset_type)

    @wraps(original)
    def getitem(dataset: Any, index: Any, *args: Any, **keywords: Any) -> Any:
        if type(dataset) is not dataset_type:  # a subclass may number its samples differently
            return original(dataset, index, *args, **keywords)
        outer, _thread.inner = getattr(_thread, "inner", None), []
        try:
            item, has_retried = tracer.call(partial(original, dataset, index, *args, **keywords))
            inner = _thread.inner
        finally:
            _thread.inner = outer
        others = [
            x for x in inner if x.is_substitute or (x.dataset is dataset and x.index is not index)
        ]
        if is_substitute := bool(others or has_retried):
            index = next((x.index for x in others if x.dataset is dataset and x.item is item), None)
        loaded = _Loaded(dataset, index, item, is_substitute)
        if outer is not None:
            outer.append(loaded)
        elif is_substitute:
            vars(_thread).setdefault("substitutes", deque(maxlen=_MOST_ITEMS)).append(loaded)
        return item

    dataset_type.__getitem__ = getitem


@cache
def follow_loaders() -> None:
    """Hook the creation of loader iterators for good, since SpeechBrain wraps the same method."""
    original = dataloader._BaseDataLoaderIter.__init__

    @wraps(original)
    def init(iterator: Any, *args: Any, **keywords: Any) -> None:
        original(iterator, *args, **keywords)
        followed = _FOLLOWED.get(type(iterator))
        if followed and monitors[-1].tracker and get_worker_info() is None:
            with suppress(Exception):
                types = _dataset_types(beneath_subsets(iterator._dataset, [])[0])
                collate = _SummarisingCollate(iterator._collate_fn, iterator._auto_collation, types)
                iterator.__class__, iterator._collate_fn, iterator.tasks = followed, collate, {}

    dataloader._BaseDataLoaderIter.__init__ = init  # type: ignore


class _Followed:
    """A mixin for loader iterators, which tracks the indices drawn and unpacks each result."""

    _dataset: Any  # torch's own attribute
    tasks: dict[int, Any]  # what the sampler drew, by the number of the worker's task
    drawn: list[int] | None = None

    def _next_index(self: Any) -> Any:
        index = super()._next_index()  # type: ignore[misc]
        self.tasks[getattr(self, "_send_idx", 0)] = index
        return index

    def _reset(self: Any, *args: Any, **keywords: Any) -> None:
        self.tasks.clear()
        super()._reset(*args, **keywords)  # type: ignore[misc]

    def __next__(self: Any) -> Any:
        is_nested, _thread.is_fetching = getattr(_thread, "is_fetching", False), True
        keys: list[Any] = []
        try:
            batch, items = super().__next__()  # type: ignore[misc]
        finally:
            _thread.is_fetching, self.drawn = is_nested, None
            with suppress(Exception):
                keys = self._finished_task()
                self.drawn = list(map(operator.index, keys)) or None
        if not is_nested and (tracker := monitors[-1].tracker):  # a dataset may use a loader too
            drawn = self.drawn or [key for key in keys if isinstance(key, str)]
            run_in_order(partial(_track, tracker, items, self._dataset, drawn))
        return batch

    def _finished_task(self: Any) -> list[Any]:
        """Return what was drawn for the task just finished. Workers may finish out of order."""
        done = list(self.tasks)
        if self._num_workers:
            done = [n for n in done if n < self._send_idx and n not in self._task_info]
        [drawn] = [self.tasks.pop(n) for n in done]
        if isinstance(self._dataset, IterableDataset):
            return []
        return list(drawn) if self._auto_collation else [drawn]


_FOLLOWED = {
    kind: type(kind.__name__, (_Followed, kind), {})
    for name in ("_SingleProcessDataLoaderIter", "_MultiProcessingDataLoaderIter")
    if (kind := getattr(dataloader, name, None))
}
