"""Find the samples that break a CTC loss in torch: before training, during it, or in the loss."""

from ctcaudit.errors import import_extra

import_extra("torch", "torch", "ctcaudit.torch")

from ctcaudit.monitor.monitor import CtcWarning  # noqa: E402
from ctcaudit.monitor.watching import Counts, counts, reset_counts  # noqa: E402
from ctcaudit.torch.dry_run.auditing import audit  # noqa: E402
from ctcaudit.torch.linear import linear_ctc_loss  # noqa: E402
from ctcaudit.torch.loss import CTCLoss, ctc_loss  # noqa: E402
from ctcaudit.watching import watch  # noqa: E402

__all__ = [
    "CTCLoss",
    "Counts",
    "CtcWarning",
    "audit",
    "counts",
    "ctc_loss",
    "linear_ctc_loss",
    "reset_counts",
    "watch",
]
