"""Skip the arithmetic of every operation that depends on a weight.

The results are shape-only tensors: they have the right shape, strides and type, and hold zeros.
Everything else, including lengths and masks, is computed. If the code reads a value of a shape-only
tensor, that is recorded, because whatever it does afterwards may differ from a real run.
"""

import mmap
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ctcaudit.torch.dry_run.skipped_ops import SkippedOps, tensors_in

aten = torch.ops.aten

# These use only the shape, type and device of the tensor that they are given.
_OF_SHAPE_ALONE = {
    *(aten.new_zeros, aten.new_ones, aten.new_full, aten.new_empty, aten.new_empty_strided),
    *(aten.zeros_like, aten.ones_like, aten.full_like),
}
# A test for NaN or infinity is taken to come out as it does for a healthy model.
_NON_FINITE_TESTS = {aten.isnan, aten.isinf, aten.isposinf, aten.isneginf}
# The shapes of these, or their errors, follow from the values of their other arguments.
_SELECTIONS = {aten.index, aten.masked_select, aten.embedding, aten._pack_padded_sequence}
_VALUE_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_IS_FINITE = {torch.isfinite, torch.Tensor.isfinite}  # which torch builds from comparisons
# These read a tensor's memory without dispatching an operation.
_READS = {
    *(torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__),
    torch.tensor,
}
_MOST_LAYOUTS = 20_000
_MOST_ZEROS_WRITTEN = 1 << 14


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    size: int  # in elements


class ShapeOnlyMode(TorchDispatchMode):
    """A mode in which a model's weights, and all results that depend on them, are shape-only.

    No weight is changed. `was_read` is set when the code reads a value of such a tensor.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.was_read = False
        self.skipped = SkippedOps(model)
        self.is_shape_only = self.skipped.is_shape_only
        self._layouts: dict[Any, Any] = {}  # cached, since finding them is most of the cost

    def call_function(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a function of torch, handling those that cannot be caught as single operations."""
        if function in _RECURRENT and not kwargs and (result := self._recurrent(*args)):
            self.skipped.add(function, args, kwargs, result)
            return result
        if function in _READS or function is torch.Tensor.new_tensor:
            self.was_read |= any(map(self.is_shape_only, args[function not in _READS :]))
        elif function in _IS_FINITE and self.is_shape_only(args[0]):
            return torch.ones_like(args[0], dtype=torch.bool)
        return function(*args, **kwargs)

    def _recurrent(self, inputs: torch.Tensor, *others: Any) -> tuple[Any, ...] | None:
        """Return an RNN's output and last states, which torch would compute frame by frame."""
        is_packed = isinstance(others[0], torch.Tensor) and not others[0].is_floating_point()
        state, weights, _bias, _layers, _dropout, _train, is_bidirectional, *_ = others[is_packed:]
        if not (inputs.numel() and self.is_shape_only(weights[0])):
            return None
        states = [state] if isinstance(state, torch.Tensor) else state
        width = states[0].shape[-1] * (2 if is_bidirectional else 1)
        if is_packed or not others[-1]:
            output = self._empty((*inputs.shape[:-1], width), inputs)
        else:  # batch first, which torch gives as a transposed view
            output = self._empty((inputs.shape[1], inputs.shape[0], width), inputs).transpose(0, 1)
        return output, *(self._empty(each.shape, each) for each in states)

    def _empty(self, shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
        return _made(_layout(torch.empty(shape, dtype=like.dtype, device="meta")), like.device)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.is_view:
            return op(*args, **kwargs)
        inputs = [
            each for each in tensors_in((*args, *kwargs.values())) if self.is_shape_only(each)
        ]
        kind = op.overloadpacket
        if not inputs or kind in _OF_SHAPE_ALONE or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if kind in _NON_FINITE_TESTS:
            return torch.zeros_like(args[0], dtype=torch.bool)
        if kind in _SELECTIONS and len(inputs) == 1 and inputs[0] is args[0]:
            result = op(*args, **kwargs)
            self.skipped.add(op, args, kwargs, result[0] if isinstance(result, tuple) else result)
            return result
        layouts = self._layouts_of(op, args, kwargs)
        if op._schema.is_mutable and (written := _written(op, args, kwargs)):
            return self._without_writing(op, args, kwargs, written, layouts)
        if layouts is None:
            return self._on_zeros(op, args, kwargs)
        result = _made(layouts, kwargs.get("device") or inputs[0].device)
        self.skipped.add(op, args, kwargs, result)
        return result

    def _layouts_of(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the layouts of the op's results, or None if the meta device cannot give them.

        An empty result gives None too, since the meta device accepts inputs that are too small.
        """
        key = op, _signature(args), _signature(tuple(kwargs.items()))
        if key not in self._layouts:
            if len(self._layouts) > _MOST_LAYOUTS:
                self._layouts.clear()
            try:
                keywords = {name: _on_meta(value) for name, value in kwargs.items()}
                result = op(*_on_meta(args), **keywords)
                is_usable = next(tensors_in([result])).numel() > 0
                self._layouts[key] = _layout(result) if is_usable else None
            except Exception:
                self._layouts[key] = None
        return self._layouts[key]

    def _on_zeros(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the real kernel on the zeros, to get the real error or else the shapes."""
        result = op(*args, **kwargs)
        made = list(tensors_in([result]))
        self.was_read |= not made or not _VALUE_TAGS.isdisjoint(op.tags)
        self.skipped.add(op, args, kwargs, made)
        return result

    def _without_writing(
        self, op: Any, args: Any, kwargs: Any, written: list[torch.Tensor], layouts: Any
    ) -> Any:
        """Mark the tensors that an in-place op would write as shape-only, and leave them as is."""
        if "out" in kwargs and layouts is not None and kwargs["out"].shape != layouts.shape:
            kwargs["out"].resize_(layouts.shape)
        results = op._schema.returns
        if all(each.alias_info for each in results):
            self.skipped.add(op, args, kwargs, written=written)
            return (written[0] if len(results) == 1 else tuple(written)) if results else None
        self.was_read |= layouts is None
        result = _made(layouts, written[0].device)
        self.skipped.add(op, args, kwargs, result, written)
        return result


def _made(layouts: Any, device: torch.device) -> Any:
    """Return tensors of zeros with these layouts."""
    if isinstance(layouts, tuple | list) and not isinstance(layouts, _Layout):
        return type(layouts)([_made(each, device) for each in layouts])
    if not isinstance(layouts, _Layout):
        return layouts
    shape, strides, dtype, size = layouts
    if torch.device(device).type == "cpu" and size > _MOST_ZEROS_WRITTEN:
        pages = mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY)  # free until touched
        return torch.frombuffer(pages, dtype=dtype).as_strided(shape, strides)
    return torch.zeros(size, dtype=dtype, device=device).as_strided(shape, strides)


def _written(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    declared = op._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    changed = (each for each in declared if each.alias_info and each.alias_info.is_write)
    return list(tensors_in(given.get(each.name) for each in changed))


def _signature(value: Any) -> Any:
    """Return a hashable description of an op's arguments, without the tensors' values."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, tuple | list):
        return tuple(map(_signature, value))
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
