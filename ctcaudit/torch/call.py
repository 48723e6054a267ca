"""The arguments of one call of the loss, apart from its scores."""

import operator
import os
from collections.abc import Sequence
from typing import Any, Literal

import torch

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.torch.guard import Guard, check_policy
from ctcaudit.torch.tensors import ArgumentError, Lengths, fetched_together

Ids = Sequence[Any] | torch.Tensor | None
TorchReduction = Literal["mean", "sum", "none"]


class Call:
    """`ctc_loss` explains the arguments. Making a Call checks the options among them."""

    def __init__(
        self,
        targets: torch.Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
        blank: int,
        reduction: TorchReduction,
        zero_infinity: bool,
        from_logits: bool,
        normalized: bool,
        on_infinite: str,
        ids: Ids,
        dump_dir: str | os.PathLike[str] | None,
    ) -> None:
        check_policy(on_infinite)
        if reduction not in ("mean", "sum", "none"):
            raise ArgumentError(
                f"reduction={reduction!r} is unknown", "Give 'mean', 'sum' or 'none'."
            )
        self.labels: tuple[Any, ...] = targets, input_lengths, target_lengths
        self.blank, self.reduction = operator.index(blank), reduction
        self.zero_infinity = bool(zero_infinity) or on_infinite == "zero"
        self.kind: ScoreKind = "logits" if from_logits else "log-probs"
        self.normalized = bool(normalized)
        self.guard = Guard(on_infinite, ids, dump_dir)

    def fetch_labels(self) -> None:
        """Labels and lengths are checked on the host. If any is on a card, this waits, once."""
        for each in self.labels:
            if getattr(each, "is_cuda", False):
                self.labels = fetched_together(*self.labels)
                return
