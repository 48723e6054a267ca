"""Flag scores that do not sum to 1, had softmax applied twice, or have another blank."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.ctc.survey import RowSurvey
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block

_LEAST_ROWS_FOR_BLANK = 20


@dataclass
class NormalizationCheck(Check[Block]):
    """Check that each frame's scores form a distribution. Whole-batch findings name `file`.

    Any class may have the top score in an untrained model, so `checks_blank` is off in training.
    """

    file: str | None = None
    checks_blank: bool = True
    _findings: dict[str, Finding] = field(default_factory=dict, init=False)

    def block(self, block: Block) -> Iterator[FlaggedRows]:
        """Flag the samples that have a frame whose probabilities do not sum to 1."""
        if block.scores is None or (survey := block.scores.survey) is None:
            return
        for finding in self._second_softmax(block.scores.kind, survey):
            self._findings.setdefault(finding.code, finding)
        for finding in self._other_blanks(block, survey) if self.checks_blank else ():
            self._findings.setdefault(finding.code, finding)
        bad = np.flatnonzero(survey.unnormalized)
        describe = partial(_unnormalized, survey)
        yield FlaggedRows("unnormalized-scores", bad, describe, abs(survey.bad_log_sum[bad]))

    def finish(self, samples: SampleStore) -> list[Finding]:
        """Return the `looks-like-probs` and `blank-suspect` findings, if there are any."""
        return list(self._findings.values())

    def _second_softmax(self, kind: ScoreKind, survey: RowSurvey) -> Iterator[Finding]:
        if kind == "logits" and survey.looks_like == "probs":
            message = "every row is non-negative and sums to 1, yet softmax is applied to it"
            yield Finding("looks-like-probs", message, file=self.file)
        elif survey.has_second_softmax and not survey.unnormalized.any():
            yield Finding(
                "looks-like-probs",
                "softmax was applied twice: each row of log-probabilities, less its minimum, "
                "is a row of probabilities",
                "Remove the softmax at the end of the model, and keep only the log_softmax.",
                file=self.file,
            )

    def _other_blanks(self, block: Block, survey: RowSurvey) -> Iterator[Finding]:
        blank_wins, first_wins, last_wins = survey.wins
        last = (block.labeler.classes or 0) - 1
        for name, end, wins in (("first", 0, first_wins), ("last", last, last_wins)):
            plainly = wins > 0.4 * survey.rows and wins > 10 * blank_wins
            if plainly and survey.rows >= _LEAST_ROWS_FOR_BLANK and end not in block.labels.ids:
                yield Finding(
                    "blank-suspect",
                    f"class {end} is in no label but leads {wins / survey.rows:.0%} of the frames, "
                    f"while the blank, {block.labeler.blank}, leads {blank_wins / survey.rows:.0%}",
                    f"If the model's blank is {end}, give --blank {name}, and tell the trainer.",
                    file=self.file,
                    subject="scores",
                )


def _unnormalized(survey: RowSurvey, sample: int) -> Finding:
    frame, log_sum = int(survey.first_bad_frame[sample]), survey.bad_log_sum[sample]
    total = f"{np.exp(log_sum):.4g}" if log_sum < 700 else f"exp({log_sum:.4g})"
    hint = ""
    if axis := survey.normalized_axis:
        hint = (
            f"The scores sum to 1 over the {axis} axis, so the softmax ran over that. Apply "
            "log_softmax over the classes, which are the last axis."
        )
    elif survey.looks_like == "probs":
        hint = "These are probabilities. Give the loss their log (ctcaudit loss: --input probs)."
    elif survey.looks_like == "log-probs":
        hint = "These are log-probabilities. Give --input log-probs."
    elif frame and survey.last_good_frame[sample] < frame:
        hint = (
            "Only the frames before it are normalised. If padding starts here, this sample's "
            f"input length should be {frame}."
        )
    message = f"the probabilities of frame {frame} sum to {total}, not 1"
    details = {"frame": frame, **({"axis": axis} if axis else {})}
    return Finding("unnormalized-scores", message, hint, details=details)
