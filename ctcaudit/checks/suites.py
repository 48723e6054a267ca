"""The checks that each kind of source gets."""

from typing import Any

from ctcaudit.checks.assumptions import AssumptionNotes
from ctcaudit.checks.check import Check
from ctcaudit.checks.dropped_rows import DroppedCheck
from ctcaudit.checks.duplicates import DuplicateIdCheck, DuplicateInputCheck
from ctcaudit.checks.fit import FitCheck, RiskCheck
from ctcaudit.checks.frame_counts import FrameCountCheck, FunctionCheck
from ctcaudit.checks.label_order import LabelOrderCheck
from ctcaudit.checks.labels import LabelCheck
from ctcaudit.checks.lengths import InputLengthCheck, PaddingCheck
from ctcaudit.checks.losses import BrokenLossCheck
from ctcaudit.checks.media import ChannelCheck, MediaCheck
from ctcaudit.checks.normalization import NormalizationCheck
from ctcaudit.checks.odd_characters import OddCharacterCheck
from ctcaudit.checks.token_table import TokenTable
from ctcaudit.checks.tokens import TokenCheck


def manifest_checks(margin: int = 0, max_label_length: int | None = None) -> list[Check[Any]]:
    """Return the checks for the rows of a manifest, whether or not a model is run on them."""
    tokens = TokenTable()
    return [
        FitCheck(margin),
        RiskCheck(),
        DroppedCheck(),
        FunctionCheck(),
        LabelCheck(max_label_length),
        TokenCheck(),
        tokens,
        OddCharacterCheck(tokens),
        MediaCheck(),
        ChannelCheck(),
        FrameCountCheck(),
        AssumptionNotes(),
        DuplicateIdCheck(),
        DuplicateInputCheck(),
    ]


def batch_checks(scores_file: str | None = None, *, is_trained: bool = True) -> list[Check[Any]]:
    """Return the checks for the arguments of a loss, whether saved or seen in training."""
    causes = InputLengthCheck(scores_file), PaddingCheck(scores_file)
    return [
        LabelCheck(),
        *causes,
        FitCheck(causes=causes),
        TokenCheck(),
        BrokenLossCheck(),
        NormalizationCheck(scores_file, checks_blank=is_trained),
        LabelOrderCheck(scores_file),
    ]
