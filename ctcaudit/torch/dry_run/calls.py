"""The functions of torch that a rehearsal must catch whole, before they become operations."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ctcaudit.torch.dry_run.hollow import Hollow

_BACKWARD = {torch.Tensor.backward, torch.autograd.backward}
_OF_GRADIENTS = {torch.Tensor.register_hook, torch.Tensor.retain_grad}  # which need a graph
_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_TESTS_OF_HEALTH = {torch.isfinite, torch.Tensor.isfinite}  # which torch makes of comparisons
# These read a tensor's memory with no operation.
_READS = {
    *(torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__),
    torch.tensor,
}


class WholeCalls(TorchFunctionMode):
    """Leaves out backward passes. With `hollow`, it also skips recurrent layers and notes reads.

    While any such mode is on, torch's transformer layers take the path that they take in training.
    """

    def __init__(self, hollow: Hollow | None) -> None:
        super().__init__()
        self._hollow = hollow
        self.is_past_backward = False

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        self.is_past_backward |= function in _BACKWARD or function is torch.autograd.grad
        if function in _BACKWARD or function in _OF_GRADIENTS:
            return None
        if hollow := self._hollow:
            if function in _RECURRENT and not kwargs and (result := _recurrent(hollow, *args)):
                return result
            if function in _READS:
                hollow.was_read |= any(map(hollow.holds, args))
            elif function is torch.Tensor.new_tensor:
                hollow.was_read |= any(map(hollow.holds, args[1:]))
            elif function in _TESTS_OF_HEALTH and hollow.holds(args[0]):
                return torch.ones_like(args[0], dtype=torch.bool)
        return function(*args, **(kwargs or {}))


def _recurrent(hollow: Hollow, inputs: torch.Tensor, *others: Any) -> tuple[Any, ...] | None:
    """The output and the last states, which torch would reach by a few operations a frame."""
    is_packed = isinstance(others[0], torch.Tensor) and not others[0].is_floating_point()
    state, weights, _bias, _layers, _dropout, _training, is_bidirectional, *_ = others[is_packed:]
    if not (inputs.numel() and hollow.holds(weights[0])):
        return None
    states = [state] if isinstance(state, torch.Tensor) else state
    width = states[0].shape[-1] * (2 if is_bidirectional else 1)
    if is_packed or not others[-1]:
        output = hollow.make((*inputs.shape[:-1], width), inputs)
    else:  # batch first, which torch gives as a transposed view
        output = hollow.make((inputs.shape[1], inputs.shape[0], width), inputs).transpose(0, 1)
    return output, *(hollow.make(each.shape, each) for each in states)
