"""Check a dataset's tokens, which may be unknown, invisible or mixed, and its vocabulary."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Check, Conclusion, DerivedFinding, Occurrences
from ctcaudit.labels import Labeler, Labels
from ctcaudit.labels.characters import code_points, mixed_spellings
from ctcaudit.labels.pieces import TokenCount
from ctcaudit.labels.subwords import SubwordTokenizer
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.report.findings import Finding
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted, quoted

_NORMALIZATIONS: dict[str, Callable[[str], str]] = {
    "upper": str.upper,
    "lower": str.lower,
    "nfc": partial(unicodedata.normalize, "NFC"),
    "nfkc": partial(unicodedata.normalize, "NFKC"),
    "nfd": partial(unicodedata.normalize, "NFD"),
}
_TRIED_TOKENS = 200  # the commonest unknown ones, on which each normalization is tried
_MOST_NAMED = 4


class TokenCheck(Check[Block]):
    """Give one finding for each faulty token, located where it first occurs."""

    def __init__(self) -> None:
        self._unknown: defaultdict[str, Occurrences] = defaultdict(Occurrences)
        self._spellings: defaultdict[str, Occurrences] = defaultdict(Occurrences)
        self._invisible: defaultdict[str, Occurrences] = defaultdict(Occurrences)
        self._tokens = 0
        self._zeros = Occurrences()
        self._labeler: Labeler | None = None

    def block(self, block: Block) -> None:
        """Add this block's token counts to the totals."""
        labels, places = block.all_read
        for token, count in labels.unknown.items():
            self._unknown[token].add(places, *count)
        for character, count in labels.invisible.items():
            self._invisible[character].add(places, *count)
        if block.labeler.vocabulary or not self._labeler:
            self._labeler = block.labeler
        self._tokens += _count_tokens(labels, block.labeler)
        for spelling, count in labels.spellings.items():
            self._spellings[spelling].add(places, *count)
        if labels.zeros:
            self._zeros.add(places, *labels.zeros)

    def finish(self, samples: SampleStore) -> Iterator[Conclusion]:
        """Yield a finding for each faulty token, and mostly-unknown if most are unknown."""
        if (labeler := self._labeler) is None:
            return
        for token in sorted(self._unknown):
            yield _unknown_token(labeler, token, self._unknown[token])
        yield DerivedFinding(partial(_mostly_unknown, labeler, self._tokens))
        for character in sorted(self._invisible):
            if changes_label(labeler, character):
                yield _invisible_character(character, self._invisible[character])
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
        if labeler.vocabulary:
            yield from _vocabulary_faults(labeler.vocabulary)


def _unknown_token(labeler: Labeler, token: str, seen: Occurrences) -> Finding:
    vocabulary = labeler.vocabulary
    assert vocabulary is not None
    outcome = {"drop": "it is dropped", "skip-sample": "its samples are skipped"}.get(
        labeler.unknown
    )
    if outcome is None and vocabulary.unknown is not None:
        outcome = f"it becomes {quoted(labeler.token(vocabulary.unknown))}"
    steps = {step: _NORMALIZATIONS[step](token) for step in _unused_steps(labeler)}
    hints = (
        f"The vocabulary has {quoted(other)}. Convert the transcripts, or, if the trainer does, "
        f"mirror it with --normalize {step}."
        for step, other in steps.items()
        if other != token
        and vocabulary.id_of(other) is not None
        and not _changes_known_letters(vocabulary, step)
    )
    # With --unknown given, the code's own hint would advise what the user has already done.
    is_mirrored = labeler.unknown in ("drop", "skip-sample")
    fallback = "If the model should learn it, add it to the vocabulary." if is_mirrored else ""
    spelled = f"{quoted(token)} ({code_points(token)})" if len(token) <= 3 else quoted(token)
    return seen.finding(
        "unknown-token",
        f"{spelled} occurs {counted(seen.times, 'time')} and is not in the vocabulary"
        + (f", so {outcome}" if outcome else ""),
        next(hints, fallback),
        subject=token,
        token=token,
        **({"dropped": True} if labeler.unknown == "drop" else {}),
    )


def _unused_steps(labeler: Labeler) -> list[str]:
    """Return the steps of --normalize that a hint may advise: those that are not applied yet."""
    return [step for step in _NORMALIZATIONS if step not in labeler.steps]


@lru_cache(maxsize=len(_NORMALIZATIONS))
def _changes_known_letters(vocabulary: Vocabulary, step: str) -> bool:
    """Return whether the step would also change letters that the vocabulary has, such as case."""
    letters = (token for token in vocabulary.ids if len(token) == 1 and token.isalpha())
    return any(_NORMALIZATIONS[step](letter) != letter for letter in letters)


def _count_tokens(labels: Labels, labeler: Labeler) -> int:
    """Count the tokens in the transcripts, including those that --unknown drop removes."""
    total, vocabulary = len(labels.ids), labeler.vocabulary
    if labeler.unknown == "drop":
        total += sum(count.times for count in labels.unknown.values())
    if isinstance(labeler.tokenizer, SubwordTokenizer) and vocabulary and labels.unknown:
        # Each unknown word follows a known word mark, which would cap the unknown share at half.
        total -= int(np.count_nonzero(labels.ids == vocabulary.space))
    return total


def _mostly_unknown(labeler: Labeler, tokens: int, found: Sequence[Finding]) -> Finding | None:
    unknown = sorted((f for f in found if f.code == "unknown-token"), key=lambda f: -f.rank)
    times = sum(finding.details["count"] for finding in unknown)
    if 2 * times <= tokens:
        return None
    tried = {finding.subject: finding.details["count"] for finding in unknown[:_TRIED_TOKENS]}
    helpful = (step for step in _unused_steps(labeler) if _makes_most_known(labeler, step, tried))
    hint = ""
    if step := next(helpful, None):
        hint = (
            f"--normalize {step} would make most of them known. Give it if the trainer does that. "
            "If it does not, convert the transcripts."
        )
    return Finding(
        "mostly-unknown",
        f"{times:,} of {counted(tokens, 'token')} ({times / tokens:.0%}) are not in the "
        "vocabulary, so the model would not learn these transcripts",
        hint,
        file=unknown[0].file,
        details={"count": times},
    )


def _makes_most_known(labeler: Labeler, step: str, unknown: dict[str, int]) -> bool:
    strict = replace(labeler, steps=(), unknown="skip-sample")
    still_unknown = strict.encode([_NORMALIZATIONS[step](token) for token in unknown]).skipped
    changed = [_NORMALIZATIONS[step](token) != token for token in unknown]
    known = np.array(list(unknown.values()))[~still_unknown & changed]
    return bool(2 * known.sum() > sum(unknown.values()))


def changes_label(labeler: Labeler, character: str) -> bool:
    """Return whether an invisible character ends up in labels, and is not in the vocabulary."""
    if labeler.vocabulary and character in labeler.vocabulary.ids:
        return False
    separates_words = labeler.tokenizer.name == "words" and character.isspace()
    return not (
        separates_words and labeler.tokenizer.split(pa.array([f"a{character}a"])).offsets[1] > 1
    )


def _invisible_character(character: str, seen: Occurrences) -> Finding:
    name = unicodedata.name(character, "a control character").lower()
    message = f"{code_points(character)} ({name}) occurs {counted(seen.times, 'time')}"
    return seen.finding("invisible-character", message, subject=character, token=character)


def _mixed_unicode(ways: dict[str, Occurrences]) -> Finding:
    """Describe one letter's spellings, given commonest first, and point at the rarest."""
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


def _vocabulary_faults(vocabulary: Vocabulary) -> Iterator[Finding]:
    """Flag tokens that the user's vocabulary lists twice, and ids that it gives to two tokens."""
    ids_of: defaultdict[str, list[int]] = defaultdict(list)
    tokens_of: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for token, index in vocabulary.listed:
        ids_of[token].append(index)
        tokens_of[index][token] = None
    for token, ids in ids_of.items():
        if token and len(ids) > 1:
            yield _vocabulary_fault(
                vocabulary,
                token,
                f"lists {quoted(token)} {counted(len(ids), 'time')}, as id "
                f"{' and '.join(map(str, ids[:_MOST_NAMED]))}",
                "Only one of those ids is ever trained. Remove the repeat, unless a checkpoint "
                "depends on the ids after it.",
            )
    for index, tokens in tokens_of.items():
        if len(tokens) > 1 and tokens.keys() != {" ", "|"}:
            names = list(tokens)
            yield _vocabulary_fault(
                vocabulary,
                names[-1],
                f"gives id {index} to {' and '.join(map(quoted, names[:_MOST_NAMED]))}",
                "The model cannot tell them apart. Number the tokens again, after the last "
                "one has been added or removed.",
            )


def _vocabulary_fault(vocabulary: Vocabulary, token: str, what: str, hint: str) -> Finding:
    file = vocabulary.name if os.path.isfile(vocabulary.name) else None
    message = f"{'the vocabulary' if file else vocabulary.name} {what}"
    return Finding(
        "vocabulary-fault", message, hint, file=file, details={"token": token}, subject=token
    )
