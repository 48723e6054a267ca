"""A drop-in for torch's CTC loss that names the samples whose loss is not finite."""

from ctcaudit.errors import import_extra

import_extra("torch", "torch", "ctcaudit.torch")

from ctcaudit.torch.guard import Counts, CtcWarning, counts, reset_counts  # noqa: E402
from ctcaudit.torch.linear import linear_ctc_loss  # noqa: E402
from ctcaudit.torch.loss import CTCLoss, ctc_loss  # noqa: E402
from ctcaudit.torch.watching import watch  # noqa: E402

__all__ = [
    "CTCLoss",
    "Counts",
    "CtcWarning",
    "counts",
    "ctc_loss",
    "linear_ctc_loss",
    "reset_counts",
    "watch",
]
