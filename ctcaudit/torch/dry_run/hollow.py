"""Skips the arithmetic of every operation that depends on a weight.

The results are hollow: they have the right shape, strides and type, and hold zeros. All else is
computed for real, lengths and masks among it. If the code ever reads a hollow value, that is
noted, because whatever it does afterwards may differ from a real run.
"""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# These use only the shape, type and device of the tensor that they are given.
_OF_SHAPE_ALONE = {
    *(aten.new_zeros, aten.new_ones, aten.new_full, aten.new_empty, aten.new_empty_strided),
    *(aten.zeros_like, aten.ones_like, aten.full_like),
}
# A test for NaN or infinity is taken to come out as it does for a healthy model.
_TESTS_OF_HEALTH = {aten.isnan, aten.isinf, aten.isposinf, aten.isneginf}
# The shapes of these, or their errors, follow from the values of their other arguments.
_SELECTIONS = {aten.index, aten.masked_select, aten.embedding, aten._pack_padded_sequence}
_VALUE_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_MOST_LAYOUTS = 20_000


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    size: int  # in elements


class Hollow(TorchDispatchMode):
    """A mode in which `weights`, and all that is made from them, are hollow. None is changed."""

    def __init__(self, weights: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.was_read = False
        self._weights = list(weights)
        self._storages = weakref.WeakSet(each.untyped_storage() for each in self._weights)
        self._zeros: dict[tuple[torch.dtype, torch.device], torch.Tensor] = {}
        self._layouts: dict[
            Any, Any
        ] = {}  # layers repeat, and working these out is most of the cost

    def holds(self, value: Any) -> bool:
        """Whether `value` is a hollow tensor."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return False
        return value.untyped_storage() in self._storages

    def make(self, shape: Iterable[int], like: torch.Tensor) -> torch.Tensor:
        """A contiguous hollow tensor."""
        return self._made(
            _layout(torch.empty(tuple(shape), dtype=like.dtype, device="meta")), like.device
        )

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.is_view:
            return op(*args, **kwargs)
        hollow = [each for each in _tensors((*args, *kwargs.values())) if self.holds(each)]
        kind = op.overloadpacket
        if not hollow or kind in _OF_SHAPE_ALONE or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if kind in _TESTS_OF_HEALTH:
            return torch.zeros_like(args[0], dtype=torch.bool)
        if kind in _SELECTIONS and len(hollow) == 1 and hollow[0] is args[0]:
            result = op(*args, **kwargs)
            self._mark(result[:1] if isinstance(result, tuple) else [result])
            return result
        layouts = self._layouts_of(op, args, kwargs)
        if op._schema.is_mutable and (written := _written(op, args, kwargs)):
            return self._without_writing(op, args, kwargs, written, layouts)
        if layouts is None:
            return self._on_zeros(op, args, kwargs)
        return self._made(layouts, kwargs.get("device") or hollow[0].device)

    def _layouts_of(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """None where the meta device cannot tell. It accepts some inputs that are too small."""
        key = op, _outline(args), _outline(tuple(kwargs.items()))
        if key not in self._layouts:
            if len(self._layouts) > _MOST_LAYOUTS:
                self._layouts.clear()
            try:
                keywords = {name: _on_meta(value) for name, value in kwargs.items()}
                result = op(*_on_meta(args), **keywords)
                is_usable = next(_tensors([result])).numel() > 0
                self._layouts[key] = _layout(result) if is_usable else None
            except Exception:
                self._layouts[key] = None
        return self._layouts[key]

    def _on_zeros(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The real kernel raises the real error, or else gives the shapes."""
        result = op(*args, **kwargs)
        made = list(_tensors([result]))
        self.was_read |= not made or not _VALUE_TAGS.isdisjoint(op.tags)
        self._mark(made)
        return result

    def _without_writing(
        self, op: Any, args: Any, kwargs: Any, written: list[torch.Tensor], layouts: Any
    ) -> Any:
        if "out" in kwargs and layouts is not None and kwargs["out"].shape != layouts.shape:
            kwargs["out"].resize_(layouts.shape)
        self._mark(written)
        results = op._schema.returns
        if all(each.alias_info for each in results):
            return (written[0] if len(results) == 1 else tuple(written)) if results else None
        self.was_read |= layouts is None
        return self._made(layouts, written[0].device)

    def _mark(self, tensors: Iterable[torch.Tensor]) -> None:
        self._storages.update(each.untyped_storage() for each in tensors)

    def _made(self, layouts: Any, device: torch.device) -> Any:
        """All hollow results are views of the same zeros, since nothing writes to them."""
        if isinstance(layouts, _Layout):
            shape, strides, dtype, size = layouts
            zeros = self._zeros.get((dtype, device))
            if zeros is None or len(zeros) < size:
                zeros = self._zeros[dtype, device] = _zeros(2 * size + 1, dtype, device)
                self._mark([zeros])
            return zeros.as_strided(shape, strides)
        if isinstance(layouts, tuple | list):
            return type(layouts)([self._made(each, device) for each in layouts])
        return layouts


def _zeros(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if torch.device(device).type != "cpu":
        return torch.zeros(size, dtype=dtype, device=device)
    # NumPy's zeros take no memory until they are touched.
    return torch.from_numpy(np.zeros(size * dtype.itemsize, np.uint8)).view(dtype)


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors(value)


def _written(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    declared = op._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    changed = (each for each in declared if each.alias_info and each.alias_info.is_write)
    return list(_tensors(given.get(each.name) for each in changed))


def _outline(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, tuple | list):
        return tuple(map(_outline, value))
    return type(value), value  # 1 and 1.0 give results of different types


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    if isinstance(value, tuple | list):
        return list(map(_on_meta, value))
    return torch.device("meta") if isinstance(value, torch.device) else value


def _layout(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        size = result.untyped_storage().nbytes() // result.itemsize
        return _Layout(tuple(result.shape), result.stride(), result.dtype, size)
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(map(_layout, result))
    return result
