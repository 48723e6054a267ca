"""Where `audit` takes the place of the drop-in, whose kernels would read hollow scores."""

from collections.abc import Callable

import torch

from ctcaudit.torch.call import Call

# While this has an entry, the last one gives the loss of (T, N, V) or (T, V) scores.
stand_ins: list[Callable[[torch.Tensor, Call], torch.Tensor]] = []
