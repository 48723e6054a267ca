"""Hears of each batch that a DataLoader yields.

torch has no public hook for this, so all that rests on its private names is in this file. If one
of them changes, samples go unnamed and the loader works as before.
"""

import operator
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, Subset, dataloader, get_worker_info

from ctcaudit.monitor.events import DatasetName
from ctcaudit.torch.naming.items import Items, NotingCollate
from ctcaudit.torch.naming.waiting import Pass, WaitingBatches, Yielded

_inside = threading.local()  # a loader's own fetching, in which another loader may run


class Listener:
    """Follows the loaders whose iteration starts between `start` and `stop`."""

    current: "Listener | None" = None

    def __init__(self) -> None:
        self.batches = WaitingBatches()
        self._names: dict[object, DatasetName] = {}
        self._namesakes: Counter[tuple[str, int | None]] = Counter()

    def start(self) -> None:
        """Become the one listener of this process."""
        Listener.current = self
        _hook_iterators()

    @staticmethod
    def stop() -> None:
        """Leave new loaders as torch makes them."""
        Listener.current = None

    @contextmanager
    def alone(self) -> Iterator["Listener"]:
        """Take the place of any other listener for a while."""
        other = Listener.current
        self.start()
        try:
            yield self
        finally:
            other.start() if other else self.stop()

    def name_of(self, dataset: object) -> DatasetName:
        """One name for each dataset, beneath any Subsets. Ranks that run alike agree on it."""
        dataset, _ = beneath_subsets(dataset, [])
        # Hugging Face's Trainer makes a new view of the same rows for each evaluation.
        key = getattr(dataset, "__dict__", {}).get("_fingerprint") or id(dataset)
        if key not in self._names:
            length = None if isinstance(dataset, IterableDataset) else length_of(dataset)
            kind = type(dataset).__name__, length
            self._namesakes[kind] += 1
            alive = sum(name[:2] == kind for name in list(self._names.values()))
            ordinal = self._namesakes[kind]
            self._names[key] = DatasetName(*kind, ordinal, replaces=alive < ordinal - 1)
            with suppress(TypeError):  # a list has no weak references
                weakref.finalize(dataset, self._names.pop, id(dataset), None)
        return self._names[key]


def length_of(value: Any) -> int | None:
    """None also where `__len__` raises, as a DataLoader's does if its sampler has no length."""
    with suppress(TypeError, NotImplementedError):
        return len(value)
    return None


def beneath_subsets(dataset: Any, indices: list[int]) -> tuple[Any, list[int]]:
    """The dataset that any Subsets stand on, and the same samples' indices in it."""
    while isinstance(dataset, Subset) and type(dataset).__getitem__ is Subset.__getitem__:
        dataset, indices = dataset.dataset, [int(dataset.indices[n]) for n in indices]
    return dataset, indices


def last_drawn(iterator: object) -> list[int] | None:
    """The sampler's indices of the batch that `iterator` has just yielded, or failed to."""
    return iterator.drawn if isinstance(iterator, _Followed) else None


def fetch(loader: DataLoader[Any], drawn: list[int]) -> Any:
    """What `loader` would give its collate function for these indices of its sampler."""
    dataset: Any = loader.dataset
    if loader.batch_sampler is None:
        return dataset[drawn[0]]
    fetch_all = getattr(dataset, "__getitems__", None)
    return fetch_all(drawn) if fetch_all else [dataset[index] for index in drawn]


def items_of(loader: DataLoader[Any], drawn: list[int]) -> Items | None:
    """None if they cannot be loaded."""
    try:
        fetched = fetch(loader, drawn)
    except Exception:
        return None
    are_listed = loader.batch_sampler is not None
    return NotingCollate(list, True)(fetched if are_listed else [fetched])[1] or Items(len(drawn))


def without_kept_workers(loader: Any) -> Any:
    """A loader whose persistent workers, with their random state, are not the user's own."""
    if type(loader) is not DataLoader or not loader.persistent_workers:
        return loader
    twin = object.__new__(DataLoader)
    vars(twin).update(vars(loader), _iterator=None)
    return twin


@cache
def _hook_iterators() -> None:
    """Once and for good, since SpeechBrain wraps the same method, before us or after."""
    before = dataloader._BaseDataLoaderIter.__init__

    @wraps(before)
    def init_and_follow(iterator: Any, *args: Any, **keywords: Any) -> None:
        before(iterator, *args, **keywords)
        if Listener.current and get_worker_info() is None:
            with suppress(Exception):
                _follow(iterator)

    dataloader._BaseDataLoaderIter.__init__ = init_and_follow  # type: ignore


def _follow(iterator: Any) -> None:
    if followed := _FOLLOWED.get(type(iterator)):
        collate = NotingCollate(iterator._collate_fn, iterator._auto_collation)
        iterator.__class__ = followed
        iterator._collate_fn, iterator.tasks = collate, {}


class _Followed:
    """Notes the indices that go out to be fetched, and takes the Items off each batch again."""

    tasks: dict[int, Any]  # the sampler's indices, by the number of the worker's task
    drawn: list[int] | None = None
    _keys: list[str] | None = None
    _pass: tuple[Listener, Pass] | None = None

    def _next_index(self: Any) -> Any:
        index = super()._next_index()  # type: ignore[misc]
        self.tasks[getattr(self, "_send_idx", 0)] = index
        return index

    def _reset(self: Any, *args: Any, **keywords: Any) -> None:
        self._end_pass()
        self.tasks.clear()
        super()._reset(*args, **keywords)  # type: ignore[misc]

    def __next__(self: Any) -> Any:
        is_nested, _inside.fetching = getattr(_inside, "fetching", False), True
        try:
            batch, items = super().__next__()  # type: ignore[misc]
        except StopIteration:
            self._end_pass()
            raise
        finally:
            _inside.fetching, self.drawn, self._keys = is_nested, None, None
            with suppress(Exception):
                self.drawn = self._finished_task()
        if not is_nested and (listener := Listener.current):
            with suppress(Exception):
                self._tell(listener, items)
        return batch

    def _finished_task(self: Any) -> list[int] | None:
        """Workers may finish out of order, so ask which task is no longer outstanding."""
        done = list(self.tasks)
        if self._num_workers:
            done = [n for n in done if n < self._send_idx and n not in self._task_info]
        [drawn] = [self.tasks.pop(n) for n in done]
        if isinstance(self._dataset, IterableDataset):
            return None
        keys = list(drawn) if self._auto_collation else [drawn]
        if isinstance(keys[0], str):  # ESPnet's samplers draw the utterances' ids
            self._keys = keys
            return None
        return list(map(operator.index, keys))

    def _tell(self: Any, listener: Listener, items: Items | None) -> None:
        if self._pass is None or self._pass[0] is not listener:
            self._pass = listener, Pass(listener.name_of(self._dataset))
            weakref.finalize(self, setattr, self._pass[1], "has_ended", True)
        drawn = beneath_subsets(self._dataset, self.drawn or [])[1]
        items = items or Items(len(drawn))
        if self._keys and items.ids is None:
            items.ids = items.among(self._keys)
        indices = items.among(drawn) if drawn and min(drawn) >= 0 else None
        listener.batches.add(Yielded(self._pass[1], indices, items))

    def _end_pass(self) -> None:
        if self._pass:
            self._pass[1].has_ended, self._pass = True, None


_FOLLOWED = {
    kind: type(kind.__name__, (_Followed, kind), {})
    for name in ("_SingleProcessDataLoaderIter", "_MultiProcessingDataLoaderIter")
    if (kind := getattr(dataloader, name, None))
}
