"""Faults in the tokens of a whole dataset: unknown ones, mixed spellings, a doubtful blank."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ctcaudit.checks.check import Check, Occurrences
from ctcaudit.labels import Labeler, TokenCount, code_points, mixed_spellings
from ctcaudit.results.findings import Finding, Flags
from ctcaudit.results.samples import SampleStore
from ctcaudit.sources.block import Block
from ctcaudit.wording import counted, quoted


class TokenCheck(Check[Block]):
    """Gives one finding per token, placed where it first occurs."""

    def __init__(self) -> None:
        self._unknown: defaultdict[str, Occurrences] = defaultdict(Occurrences)
        self._spellings: defaultdict[str, Occurrences] = defaultdict(Occurrences)
        self._zeros = Occurrences()
        self._labeler: Labeler | None = None

    def block(self, block: Block) -> list[Flags]:
        """Only counts."""
        labels, places = block.all_read
        for token, count in labels.unknown.items():
            self._unknown[token].add(places, *count)
            self._labeler = self._labeler or block.labeler
        for spelling, count in labels.spellings.items():
            self._spellings[spelling].add(places, *count)
        if labels.zeros:
            self._zeros.add(places, *labels.zeros)
        return []

    def finish(self, samples: SampleStore) -> Iterator[Finding]:
        """unknown-token, mixed-unicode and blank-suspect."""
        if self._labeler:
            for token in sorted(self._unknown):
                yield _unknown_token(self._labeler, token, self._unknown[token])
        counts = {way: TokenCount(seen.times, 0) for way, seen in self._spellings.items()}
        for ways in mixed_spellings(counts):
            yield _mixed_unicode({way: self._spellings[way] for way in ways})
        if zeros := self._zeros:
            yield zeros.finding(
                "blank-suspect",
                f"id 0 occurs {counted(zeros.times, 'time')} in the labels, and the blank is not "
                "known",
                "If the blank is 0, as in torch, those labels are broken: --blank first lists "
                "them. Otherwise give the blank's id with --blank.",
                subject="labels",
            )


def _unknown_token(labeler: Labeler, token: str, seen: Occurrences) -> Finding:
    vocabulary = labeler.vocabulary
    assert vocabulary is not None
    fate = {"drop": "it is dropped", "skip-sample": "its samples are skipped"}.get(labeler.unknown)
    if fate is None and vocabulary.unknown is not None:
        fate = f"it becomes {quoted(labeler.token(vocabulary.unknown))}"
    steps = {
        "upper": token.upper(),
        "lower": token.lower(),
        "nfc": unicodedata.normalize("NFC", token),
        "nfkc": unicodedata.normalize("NFKC", token),
    }
    hints = (
        f"The vocabulary has {quoted(other)}. Convert the transcripts, or, if the trainer does, "
        f"mirror it with --normalize {step}."
        for step, other in steps.items()
        if other != token and vocabulary.id_of(other) is not None
    )
    spelled = f"{quoted(token)} ({code_points(token)})" if len(token) <= 3 else quoted(token)
    return seen.finding(
        "unknown-token",
        f"{spelled} occurs {counted(seen.times, 'time')} and is not in the vocabulary"
        + (f", so {fate}" if fate else ""),
        next(hints, ""),
        subject=token,
        token=token,
    )


def _mixed_unicode(ways: dict[str, Occurrences]) -> Finding:
    """`ways` are the spellings of one letter, commonest first. It is placed at the rarest."""
    *_, (spelling, rarest) = ways.items()
    letter = unicodedata.normalize("NFC", spelling)
    counts = [f"{code_points(way)} ({counted(seen.times, 'time')})" for way, seen in ways.items()]
    return replace(rarest, times=sum(seen.times for seen in ways.values())).finding(
        "mixed-unicode",
        f"{quoted(letter)} is written as {' and as '.join(counts)}",
        "Convert the transcripts to one form, or, if the trainer does, mirror it with "
        "--normalize nfc.",
        subject=letter,
        token=letter,
    )
