"""Log the operations that a dry step skips, to compute them after all if a result is kept.

A step may store a result outside the model, in a cache or a moving average. That shows only when
the step is over, and by then the old value may be gone. So the kept tensors get their true values.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import torch


class _View(NamedTuple):
    """A shape-only tensor, described without keeping its memory alive."""

    storage: int
    dtype: torch.dtype
    device: torch.device
    geometry: tuple[Any, ...]  # the offset, shape and strides


class SkippedOps:
    """Tracks the shape-only tensors of the current step, and the operations that made them."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._weights = {each.untyped_storage() for each in model.parameters()}
        self._buffers = {x.untyped_storage() for x in model.buffers() if x.layout == torch.strided}
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._counter = count()
        self._earlier_values: dict[int, Any] = {}  # of the real storages that an op wrote to
        self._log: list[tuple[Any, ...]] = []

    def is_shape_only(self, value: Any) -> bool:
        """Return whether `value` is a weight, or the result of a skipped operation."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return False
        storage = value.untyped_storage()
        return storage in self._numbers or storage in self._weights

    def add(self, op: Any, args: Any, kwargs: Any, made: Any = (), written: Any = ()) -> None:
        """Log an op. The tensors that it `made`, or would have `written` to, become shape-only."""
        storages = [each.untyped_storage() for each in written]
        for storage in storages:
            if storage not in self._numbers and storage not in self._weights:
                self._earlier_values[self._number(storage)] = storage.clone()
        made = list(tensors_in([made]))
        for each in made:
            self._number(each.untyped_storage())
        if self._weights.isdisjoint(storages):  # the weights are left as they were
            described = _mapped(self._describe, [args, list(kwargs.values()), made])
            self._log.append((op, list(kwargs), *described))

    def has_survivors(self) -> bool:
        """Return whether any result of the step is still alive, apart from the model's buffers."""
        return any(storage not in self._buffers for storage in list(self._numbers))

    @torch.no_grad()
    def compute(self) -> None:
        """Run the logged ops in order, and write the results into the memory that still exists."""
        storages = self._earlier_values | {n: storage for storage, n in self._numbers.items()}

        def tensor(view: Any) -> Any:
            if not isinstance(view, _View):
                return view
            storage = storages.setdefault(view.storage, torch.UntypedStorage(device=view.device))
            empty = torch.empty(0, dtype=view.dtype, device=view.device)
            return empty.set_(storage, *view.geometry)

        for op, names, *described in self._log:
            args, values, made = _mapped(tensor, described)
            with suppress(Exception):  # as the step itself would have raised
                results = tensors_in([op(*args, **dict(zip(names, values, strict=True)))])
                for target, result in zip(made, results, strict=False):
                    target.copy_(result)

    def clear(self) -> None:
        """Forget the step, so that only the weights are shape-only."""
        self._numbers.clear()
        self._earlier_values.clear()
        self._log.clear()

    def _number(self, storage: Any) -> int:
        return self._numbers.setdefault(storage, next(self._counter))

    def _describe(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if not self.is_shape_only(value):
            return value.clone()  # the step may change it later
        if (number := self._numbers.get(value.untyped_storage())) is None:
            return value
        geometry = value.storage_offset(), value.shape, value.stride()
        return _View(number, value.dtype, value.device, geometry)


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """Yield the tensors in nested lists and tuples."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from tensors_in(value)


def _mapped(function: Callable[[Any], Any], values: Any) -> list[Any]:
    return [_mapped(function, x) if type(x) in (tuple, list) else function(x) for x in values]
