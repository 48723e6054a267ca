"""The checks that each kind of source gets."""

from typing import Any

from ctcaudit.checks.assumptions import AssumptionNotes
from ctcaudit.checks.channels import ChannelCheck
from ctcaudit.checks.check import Check
from ctcaudit.checks.duplicates import DuplicateIdCheck
from ctcaudit.checks.fit import FitCheck
from ctcaudit.checks.frame_counts import FrameCountCheck
from ctcaudit.checks.label_order import LabelOrderCheck
from ctcaudit.checks.labels import LabelCheck
from ctcaudit.checks.lengths import InputLengthCheck, PaddingCheck
from ctcaudit.checks.losses import BrokenLossCheck
from ctcaudit.checks.media import MediaCheck
from ctcaudit.checks.normalization import NormalizationCheck
from ctcaudit.checks.tokens import TokenCheck
from ctcaudit.checks.trainers import DroppedCheck, FunctionCheck, RiskCheck
from ctcaudit.checks.vocabulary import VocabularyCheck


def manifest_checks(margin: int = 0, max_label_length: int | None = None) -> list[Check[Any]]:
    """For the rows of manifests, whether or not a model is run on them."""
    return [
        FitCheck(margin),
        RiskCheck(),
        DroppedCheck(),
        FunctionCheck(),
        LabelCheck(max_label_length),
        TokenCheck(),
        VocabularyCheck(),
        MediaCheck(),
        ChannelCheck(),
        FrameCountCheck(),
        AssumptionNotes(),
        DuplicateIdCheck(),
    ]


def batch_checks(scores_file: str | None = None, *, is_trained: bool = True) -> list[Check[Any]]:
    """For the arguments of a loss, whether they were saved or met in training."""
    causes = InputLengthCheck(scores_file), PaddingCheck(scores_file)
    return [
        LabelCheck(),
        *causes,
        FitCheck(causes=causes),
        TokenCheck(),
        VocabularyCheck(),
        BrokenLossCheck(),
        NormalizationCheck(scores_file, doubts_blank=is_trained),
        LabelOrderCheck(scores_file),
    ]
