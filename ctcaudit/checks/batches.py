"""What is wrong with a batch's ids and lengths. No score is read, and no kernel has run yet."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ctcaudit.ctc.batch import Array, Batch, ScoreKind
from ctcaudit.ctc.counting import count_repeats, rows_of
from ctcaudit.ctc.targets import MISREAD_HINT, Targets, looks_misread
from ctcaudit.results.findings import Excerpt, Finding, Flags, too_few_frames
from ctcaudit.wording import counted


@dataclass(frozen=True)
class Screening:
    """N samples as the user gave them.

    frames:   (N,) the stated input lengths.
    capacity: the frames that the scores hold: one number, or one per sample.
    absent:   why some samples have no scores at all.
    token:    how to show the id at a position of `targets.ids`, if not as a number.
    """

    targets: Targets
    frames: np.ndarray
    capacity: np.ndarray | int
    classes: int
    blank: int
    absent: dict[int, Finding] = field(default_factory=dict)
    token: Callable[[int], str] | None = None

    @cached_property
    def repeats(self) -> np.ndarray:
        return count_repeats(self.targets.ids, self.targets.offsets)

    @cached_property
    def label_known(self) -> np.ndarray:
        return ~self._mask(list(self.targets.faults))

    @cached_property
    def frames_known(self) -> np.ndarray:
        return (self.frames >= 0) & (self.frames <= self.capacity) & ~self._mask(list(self.absent))

    @cached_property
    def infeasible(self) -> np.ndarray:
        short = self.frames < self.targets.lengths + self.repeats
        return short & self.label_known & self.frames_known

    @cached_property
    def unsafe(self) -> np.ndarray:
        """The samples that would take a kernel outside its arrays."""
        return self._mask(self._out_of_range) | ~self.label_known | ~self.frames_known

    @cached_property
    def invalid(self) -> np.ndarray:
        return self.unsafe | self._mask(self._with_blank)

    @cached_property
    def safe_frames(self) -> np.ndarray:
        return np.where(self.frames_known, self.frames, 0)

    @cached_property
    def _safe_targets(self) -> Targets:
        kept = self.targets.shortened(np.where(self.invalid, 0, self.targets.lengths))
        return Targets(kept.ids.astype(np.int32), kept.offsets)

    def batch(self, scores: Array, kind: ScoreKind, start: int = 0) -> Batch:
        """The samples from `start` on, fit for a kernel.

        An invalid one gets an empty label, so that its scores are still searched for NaN.
        """
        stop, safe = start + len(scores), self._safe_targets
        offsets = safe.offsets[start : stop + 1]
        ids = safe.ids[offsets[0] : offsets[-1]]
        return Batch(
            scores, self.safe_frames[start:stop], ids, offsets - offsets[0], self.blank, kind
        )

    def flags(self) -> list[Flags]:
        short = np.flatnonzero(self.infeasible)
        lacking = (self.targets.lengths + self.repeats - self.frames)[short]
        empty = np.flatnonzero((self.targets.lengths == 0) & self.label_known)
        return [
            *flags_of(self._unusable()),
            Flags("label-out-of-range", self._out_of_range, self._describe_out_of_range),
            Flags("blank-in-label", self._with_blank, self._describe_blank),
            Flags("too-few-frames", short, self._describe_short, lacking),
            Flags("empty-label", empty, lambda _: Finding("empty-label", "the label is empty")),
        ]

    def excerpt(self, sample: int, marked: np.ndarray, caption: str) -> Excerpt:
        """The sample's label, pointing at the positions where `marked` is true."""
        first, label = self.targets.offsets[sample], self.targets.label(sample)
        tokens = [self.token(first + i) if self.token else str(id) for i, id in enumerate(label)]
        gap = "" if self.token and all(len(token) == 1 for token in tokens) else " "
        starts = np.cumsum([0] + [len(token) + len(gap) for token in tokens]).tolist()
        marks = tuple((starts[i], starts[i] + len(tokens[i])) for i in np.flatnonzero(marked))
        return Excerpt(gap.join(tokens), marks, caption if marks else "")

    def _mask(self, samples: np.ndarray | list[int]) -> np.ndarray:
        mask = np.zeros(len(self.targets), bool)
        mask[samples] = True
        return mask

    def _samples_with(self, chosen_ids: np.ndarray) -> np.ndarray:
        return np.unique(rows_of(np.flatnonzero(chosen_ids), self.targets.offsets))

    @cached_property
    def _with_blank(self) -> np.ndarray:
        return self._samples_with(self.targets.ids == self.blank)

    @cached_property
    def _out_of_range(self) -> np.ndarray:
        return self._samples_with((self.targets.ids < 0) | (self.targets.ids >= self.classes))

    @cached_property
    def _ids_misread(self) -> bool:
        return len(self.targets.ids) > 3 and looks_misread(self.targets.ids)

    @cached_property
    def _frames_misread(self) -> bool:
        return looks_misread(self.frames)

    @cached_property
    def _last_class_unused(self) -> bool:
        return self.blank == 0 and not (self.targets.ids == self.classes - 1).any()

    def _unusable(self) -> list[tuple[int, Finding]]:
        found = [*self.targets.faults.items(), *self.absent.items()]
        capacity = np.broadcast_to(self.capacity, self.frames.shape)
        for n in set(np.flatnonzero(~self.frames_known).tolist()) - set(self.absent):
            message = (
                f"its input length is {self.frames[n]:,}, but the scores have "
                f"{counted(capacity[n], 'frame')}"
            )
            hint = "Input lengths count the model's output frames, after all its subsampling."
            found.append((n, Finding("length-mismatch", message, hint)))
        return found

    def _describe_out_of_range(self, sample: int) -> Finding:
        label = self.targets.label(sample)
        outside = (label < 0) | (label >= self.classes)
        position = int(outside.argmax())
        message = (
            f"id {label[position]} at position {position} is outside the scores' "
            f"{counted(self.classes, 'class', 'classes')}"
        )
        hint = ""
        if label[position] < 0 and self.token:
            unknown = self.token(self.targets.offsets[sample] + position)
            message = f"'{unknown}' at position {position} is not in the vocabulary"
        elif _is_padding(label, position):
            hint = _padding_hint(label[position])
        return Finding(
            "label-out-of-range",
            message,
            hint,
            details={"position": position},
            excerpt=self.excerpt(sample, outside, "out of range"),
        )

    def _describe_blank(self, sample: int) -> Finding:
        label = self.targets.label(sample)
        position = int((label == self.blank).argmax())
        hint = ""
        if self._ids_misread:
            hint = MISREAD_HINT
        elif _is_padding(label, position):
            hint = _padding_hint(self.blank)
        elif self._last_class_unused:
            hint = (
                f"No label uses the last class, {self.classes - 1}. If that is the blank, say so "
                "with the blank option. Otherwise number the tokens from 1."
            )
        return Finding(
            "blank-in-label",
            f"the blank id {self.blank} is at position {position} of the label",
            hint,
            details={"position": position},
            excerpt=self.excerpt(sample, label == self.blank, "the blank"),
        )

    def _describe_short(self, sample: int) -> Finding:
        label, frames = self.targets.label(sample), int(self.frames[sample])
        repeated = np.zeros(len(label) + 1, bool)
        repeated[1:-1] = label[1:] == label[:-1]
        excerpt = self.excerpt(sample, repeated[1:] | repeated[:-1], "a blank must separate these")
        finding = too_few_frames(len(label), int(self.repeats[sample]), frames, excerpt=excerpt)
        if self._frames_misread:
            return replace(finding, hint=f"Look at the input lengths. {MISREAD_HINT}")
        if self.invalid[sample]:
            return replace(finding, hint="Correct this label's ids first: they count towards this.")
        if len(label) <= frames:
            hint = "The label fits by length, but equal neighbours need a blank between them. "
            return replace(finding, hint=hint + "Pad or widen the input, or subsample less.")
        return finding


def flags_of(found: list[tuple[int, Finding]]) -> list[Flags]:
    """Group ready-made findings of single samples by code. Each sample keeps its first."""
    by_code: dict[str, dict[int, Finding]] = {}
    for sample, finding in found:
        by_code.setdefault(finding.code, {}).setdefault(sample, finding)
    return [Flags(code, np.array(sorted(own)), own.__getitem__) for code, own in by_code.items()]


def _is_padding(label: np.ndarray, start: int) -> bool:
    return bool((label[start:] == label[start]).all())


def _padding_hint(value: int) -> str:
    return (
        f"The label ends in {value}s, which look like padding counted as labels. Give the loss "
        f"the unpadded label lengths (ctcaudit loss: --label-lengths, or --pad {value})."
    )
