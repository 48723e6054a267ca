"""Detect labels that a model contradicts throughout a dataset, rather than in a few samples."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ctcaudit.checks.check import Check, Conclusion, Note
from ctcaudit.inference.agreement import (
    CONFIDENT,
    Diagnosis,
    Pair,
    diagnose,
    differs,
    misread_share,
    shifted_run,
)
from ctcaudit.inference.label_quality import FEWEST_SAMPLES, as_text, separator_of
from ctcaudit.report.findings import Finding, LeftOut
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block, Places
from ctcaudit.util.wording import counted, quoted

KEPT_SAMPLES = 4000  # from which the cause of a mismatch is diagnosed
KEPT_TOKENS = 200  # of each
_AGREEING_SHARE = 0.1  # of the labels, which shows that the model can read the dataset
# A model that misreads this share of the tokens may well take one short word for another.
_WEAK_SHARE, SHORT_LABEL_TOKENS = 0.15, 6
_FEWEST_UNREAD = 3  # samples, for the model rather than their inputs to be at fault


class LabelMismatchCheck(Check[Block]):
    """Report `labels-mismatch` if a model's confident readings contradict most labels.

    It reads `Block.readings`. A run of shifted rows is reported even if it is the smaller part.

    needs_cause:   report only a mismatch whose cause a test shows. This is for training, where a
                   model may be confidently wrong for a while.
    needs_reading: report `not-checked` if most readings are too poor to agree or to contradict.
    has_suspects:  another check names each wrong label, so such a run gets only a note.
    """

    def __init__(
        self, needs_cause: bool = False, needs_reading: bool = False, has_suspects: bool = False
    ) -> None:
        self._needs_cause, self._needs_reading = needs_cause, needs_reading
        self._has_suspects = has_suspects
        self._run: Finding | None = None  # the first run of shifted rows
        self._written = self._read = 0  # the tokens of the differing labels and their readings
        self._kept: list[tuple[Pair, Places, int]] = []
        self._is_full = False
        self._samples = self._short = self.compared = 0
        self.differing: list[int] = []  # the indices of the samples whose label differs

    def block(self, block: Block) -> None:
        """Compare each label with the model's decoding, and keep a sample for `diagnosis`."""
        separator = (block.scores and block.scores.separator) or separator_of(block.labeler)
        for row, reading in enumerate(block.readings or ()):
            text, label = block.text(row), block.labels.row_ids(row).tolist()
            if reading is None or block.unreadable[row] or not (label or text):
                continue
            if len(reading.ids) and reading.ids[-1] == separator:  # some models end on one
                reading = reading._replace(ids=reading.ids[:-1])
            pair = Pair(self._samples + row, label, reading, differs(label, reading.ids.tolist()))
            self.compared += 1
            self._short += len(label) <= SHORT_LABEL_TOKENS
            if pair.differs:
                self.differing.append(pair.position)
                self._written += len(label)
                self._read += len(reading.ids)
            if not self._is_full:
                self._keep(pair, block, row)
        self._samples += len(block)

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        """The cause of a mismatch, or None if there is none. Read it after the last block."""
        if not self._most_differ:
            return None
        found = diagnose([pair for pair, _, _ in self._kept], len(self._kept) / self.compared)
        if found and found.cause == "unknown" and (self._needs_cause or self._are_too_short):
            return None
        return found

    @cached_property
    def fails_short_labels(self) -> bool:
        """Whether the model misreads so many tokens that it cannot judge a short label."""
        agreeing, differing = self.compared - len(self.differing), len(self.differing)
        return (
            min(agreeing, differing) >= max(_AGREEING_SHARE * self.compared, _FEWEST_UNREAD)
            and misread_share([pair for pair, _, _ in self._kept]) > _WEAK_SHARE
        )

    @property
    def _are_too_short(self) -> bool:
        return 2 * self._short > self.compared and self.fails_short_labels

    @property
    def is_model_at_fault(self) -> bool:
        """Whether labels differ because of the model or its vocabulary, so none is to blame."""
        if self.diagnosis is None:
            if self.compared < FEWEST_SAMPLES:
                return self._reads_none and self.compared >= _FEWEST_UNREAD
            return self._most_differ or self._are_too_short
        if self.diagnosis.cause == "unknown":
            return len(self.differing) > (1 - _AGREEING_SHARE) * self.compared
        return self.diagnosis.cause in ("shifted-ids", "letter-case")

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield `labels-mismatch`, `not-checked`, or notes where the evidence is too little."""
        reads = "next to nothing" if 2 * self._read < self._written else "no better than chance"
        problem = (
            f"the model reads {reads} in {len(self.differing):,} of "
            f"{counted(self.compared, 'sample')} ({counted(self._read, 'token')}, for "
            f"{self._written:,} in their labels), so it cannot tell whether the labels are right"
        )
        if self.diagnosis:
            yield self._counted(self._mismatch(self.diagnosis))
        elif not self.is_model_at_fault and (run := self._run or self._shifted_run()):
            yield (
                Note(run.hint[0].lower() + run.hint[1:-1])
                if self._has_suspects
                else self._counted(run)
            )
        elif self._needs_reading and self.compared < FEWEST_SAMPLES:
            if self._reads_none:
                yield from (Note(problem), Note(LeftOut("the labels could not be confirmed")))
        elif self._needs_reading and self.is_model_at_fault:
            yield Finding(
                "not-checked",
                problem,
                "Use a model that is trained on such inputs, and check its preprocessing and "
                "--blank. To accept the gap, give --ignore not-checked.",
                details={"count": len(self.differing)},
                subject="labels",
            )

    @property
    def _most_differ(self) -> bool:
        return 2 * len(self.differing) > self.compared

    @property
    def _reads_none(self) -> bool:
        """Whether the model gets every label wrong, and decodes little or with low confidence."""
        if not 0 < len(self.differing) == self.compared:
            return False
        confidence = np.mean([pair.reading.confidence for pair, _, _ in self._kept])
        return 2 * self._read < self._written or bool(confidence < CONFIDENT)

    def _shifted_run(self) -> Finding | None:
        """Return the finding for a run of shifted rows among the kept samples, if there is one."""
        found = None if self._needs_cause else shifted_run([pair for pair, _, _ in self._kept])
        return found and self._mismatch(found)

    def _mismatch(self, found: Diagnosis) -> Finding:
        """Return a finding at the first sample that shows the mismatch. `_counted` completes it."""
        first, example = found.first, ""
        file, line = next(places.of(row) for pair, places, row in self._kept if pair is first)
        if first.texts:
            text, decoded = map(quoted, first.texts)
            example = f": in sample {first.position:,} it reads {decoded}, and the label is {text}"
        details = {"cause": found.cause}
        return Finding(
            "labels-mismatch", example, _hint(found), file=file, line=line, details=details
        )

    def _counted(self, mismatch: Finding) -> Finding:
        """Return `mismatch` with the number of differing labels, which is known only at the end."""
        count, labels = len(self.differing), counted(self.compared, "label")
        message = f"the model contradicts {count:,} of {labels}{mismatch.message}"
        return replace(mismatch, message=message, details={"count": count, **mismatch.details})

    def _keep(self, pair: Pair, block: Block, row: int) -> None:
        """Store a sample for `diagnosis`, shortened to `KEPT_TOKENS`.

        When the store is full and most of its labels agree with the model, its older half is
        discarded. So it ends up holding the place where the labels begin to differ.
        """
        label, ids = pair.label[:KEPT_TOKENS], pair.reading.ids[:KEPT_TOKENS].copy()
        pair = pair._replace(label=label, reading=pair.reading._replace(ids=ids))
        if pair.differs and block.labeler.vocabulary:
            text = block.text(row) or as_text(np.array(label), block.labeler)
            decoded = as_text(ids, block.labeler)
            pair = pair._replace(texts=(text[:KEPT_TOKENS], decoded[:KEPT_TOKENS]))
        self._kept.append((pair, block.places, row))
        if len(self._kept) == KEPT_SAMPLES:
            self._is_full = 2 * sum(each.differs for each, _, _ in self._kept) > KEPT_SAMPLES
            if not self._is_full:
                self._run = self._run or self._shifted_run()
                del self._kept[: KEPT_SAMPLES // 2]


def _hint(found: Diagnosis) -> str:
    match found:
        case Diagnosis("shifted-rows", first, shift):
            distance = f"{counted(abs(shift), 'row')} further {'down' if shift > 0 else 'up'}"
            return (
                f"The labels belong to other samples: from sample {first.position:,} on, the right "
                f"label is {distance}. Look there for a row that was lost or added, and pair the "
                "inputs and the labels again."
            )
        case Diagnosis("other-samples"):
            return (
                "The model reads the labels of other samples, so the inputs and the labels are in "
                "different orders. Pair them by id, and not by position."
            )
        case Diagnosis("shifted-ids", _, shift):
            return (
                f"The labels fit if 1 is {'added to' if shift > 0 else 'subtracted from'} each id. "
                "Check whether the vocabulary counts the blank, and which id is the blank."
            )
        case Diagnosis("letter-case", Pair(texts=(_, decoded))):
            step = "upper" if decoded.isupper() else "lower" if decoded.islower() else None
            advice = f"Give --normalize {step}." if step else "Keep the case that the inputs have."
            return f"The labels fit but for their letter case. {advice}"
    return (
        "Check that the model is trained for this language or script, that the vocabulary is its "
        "own, and that the labels belong to these inputs."
    )
