"""Compare a model's greedy decodings with the labels, and find the cause if most of them differ.

A label differs from a decoding if it matches no better than chance. The control is the same label
reversed, which has the same length and tokens. So a model that misspells every word still agrees
with right labels.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

Cause = Literal["shifted-ids", "letter-case", "shifted-rows", "other-samples", "unknown"]
Tokens = Sequence[int] | str

# In edits per token of the longer sequence.
_DIFFERENT, _SAME = 0.5, 0.4
# A label that is better than chance saves this share, and this many, of the reversed label's edits.
_SAVED_SHARE, _SAVED_EDITS = 0.2, 3

CONFIDENT = 0.6  # the mean probability of the decoded tokens
_CONFLICTING = 0.25  # substitutions per token of the shorter sequence
_EXPLAINED_SHARE = 0.6  # of the differing samples, for a cause to be named
_FEWEST_TOKENS, _FEWEST_WITHOUT_CAUSE = 8, 20
SHORTEST_RUN = 10  # of shifted rows, where most other labels are right

# These bound the time.
_CONFIDENCE_TOKENS = 8  # of one decoding
_TESTED_SAMPLES = 50


class Reading(NamedTuple):
    """A model's greedy decoding of one sample.

    confidence: the mean probability of its tokens, or 0 if it has none.
    peakiness:  the blank's share of the frames, divided by the least that is expected of a trained
                model. Random scores stay under 1, however confident they are.
    """

    ids: np.ndarray
    confidence: float
    peakiness: float


class Pair(NamedTuple):
    """One sample's label and reading. `texts` are its transcript and its decoding, if known."""

    position: int
    label: list[int]
    reading: Reading
    differs: bool
    texts: tuple[str, str] | None = None


class Diagnosis(NamedTuple):
    """Why labels contradict a model.

    shift: what to add to each id, or the distance in rows from a sample to its right label.
    first: the first sample that the cause explains.
    """

    cause: Cause
    first: Pair
    shift: int = 0


def read_greedily(scores: np.ndarray, blank: int, are_probs: bool = False) -> Reading | None:
    """Decode one sample's (T, V) scores. Return None if there is no frame, or one is not finite."""
    frames, classes = scores.shape
    path = scores.argmax(axis=1)  # a NaN wins its frame
    if not frames or not np.isfinite(scores[np.arange(frames), path]).all():
        return None
    is_token = path != blank
    is_start = is_token.copy()
    is_start[1:] &= path[1:] != path[:-1]
    starts, confidence = np.flatnonzero(is_start), 0.0
    if len(starts):
        rows = scores[starts[:: len(starts) // _CONFIDENCE_TOKENS + 1]]
        tops = rows.max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            odds = rows / tops if are_probs else np.exp(rows - tops)
            confidence = float((1 / odds.sum(axis=1)).mean())
    blank_share = 1 - np.count_nonzero(is_token) / frames
    least_share = min(max(2 / classes, 0.1), 0.5)
    return Reading(path[starts].astype(np.int32), confidence, blank_share / least_share)


def edits(first: Tokens, second: Tokens) -> int:
    """Return the Levenshtein distance between two sequences."""
    from rapidfuzz.distance import Levenshtein  # late: a training step needs none of it

    return Levenshtein.distance(first, second)


def differs(label: list[int], decoding: list[int]) -> bool:
    """Return whether a decoding matches its label no better than chance, read in either direction.

    >>> differs([1, 2, 3, 4], [1, 2, 5, 4]), differs([1, 2, 3, 4], [5, 6, 2])
    (False, True)
    """
    limit, forwards = _DIFFERENT * max(len(label), len(decoding)), edits(label, decoding)
    if forwards <= limit:
        return False
    backwards = edits(label[::-1], decoding)
    is_better = backwards - forwards >= max(_SAVED_SHARE * backwards, _SAVED_EDITS)
    return not is_better and 2 * backwards >= forwards


def misread_share(pairs: Sequence[Pair]) -> float:
    """Return the edits per token between the agreeing labels and their readings.

    This measures the model, since the labels that are wholly wrong take no part.
    """
    agreeing = [(pair.label, pair.reading.ids.tolist()) for pair in pairs if not pair.differs]
    errors = sum(min(edits(label, read), edits(label[::-1], read)) for label, read in agreeing)
    return errors / max(sum(len(label) for label, _ in agreeing), 1)


def are_evidence(readings: Sequence[Reading]) -> bool:
    """Return whether the decodings are long and confident enough to be held against labels."""
    if sum(len(reading.ids) for reading in readings) < _FEWEST_TOKENS:
        return False
    confidence, peakiness = np.mean([reading[1:] for reading in readings], axis=0)
    return bool(confidence >= CONFIDENT and peakiness >= 1)


def shifted_run(pairs: Sequence[Pair]) -> Diagnosis | None:
    """Return a diagnosis if a run of consecutive samples has the labels of nearby rows."""
    totals = np.cumsum([0, *(1 if pair.differs else -1 for pair in pairs)])
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    if totals[stop] - totals[start] < SHORTEST_RUN:
        return None
    found = diagnose(pairs[max(start - SHORTEST_RUN, 0) : stop + SHORTEST_RUN])
    return found if found and found.cause == "shifted-rows" else None


def diagnose(pairs: Sequence[Pair], coverage: float = 1.0) -> Diagnosis | None:
    """Find why the differing `pairs` differ. Return None if the model's readings are no evidence.

    `pairs` are consecutive samples, which make up the share `coverage` of the dataset.
    """
    differing = [pair for pair in pairs if pair.differs]
    if not are_evidence([pair.reading for pair in differing]):
        return None
    tested = differing[:: len(differing) // _TESTED_SAMPLES + 1]
    if found := _respelled(tested) or _misplaced(tested, pairs, coverage):
        return found
    # A decoding that only lacks a part of its label, or has more, does not contradict it.
    distance = sum(edits(pair.label, pair.reading.ids.tolist()) for pair in differing)
    sizes = np.array([(len(pair.label), len(pair.reading.ids)) for pair in differing])
    shorter, longer = np.sort(sizes, axis=1).sum(axis=0)
    conflicts = distance - (longer - shorter) > _CONFLICTING * shorter
    written, read = sizes.sum(axis=0)
    if conflicts and shorter >= _FEWEST_WITHOUT_CAUSE and written <= 2 * read <= 4 * written:
        return Diagnosis("unknown", differing[0])
    return None


def _same(first: Tokens, second: Tokens) -> bool:
    return edits(first, second) < _SAME * max(len(first), len(second))


def _respelled(tested: Sequence[Pair]) -> Diagnosis | None:
    """Test whether the labels are right but for their letter case, or a shift of their ids."""
    needed = _EXPLAINED_SHARE * len(tested)
    cased = [
        pair
        for pair in tested
        if pair.texts and not _same(*pair.texts) and _same(*map(str.casefold, pair.texts))
    ]
    if len(cased) >= needed:
        return Diagnosis("letter-case", cased[0])
    for shift in (1, -1):
        shifted = [p for p in tested if _same(p.label, (p.reading.ids - shift).tolist())]
        if len(shifted) >= needed:
            return Diagnosis("shifted-ids", shifted[0], shift)
    return None


def _misplaced(tested: Sequence[Pair], pairs: Sequence[Pair], coverage: float) -> Diagnosis | None:
    """Test whether the model reads other samples' labels, and whether at a fixed distance."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    decodings, labels = [p.reading.ids.tolist() for p in tested], [p.label for p in pairs]
    scorer = Levenshtein.normalized_distance
    distances = cdist(decodings, labels, scorer=scorer, score_cutoff=_SAME)
    rows, columns = np.argwhere(distances < _SAME).T.tolist()
    if len({tuple(decodings[row]) for row in rows}) < 2:  # the model may always read the same
        return None
    shifts = (pairs[c].position - tested[r].position for r, c in zip(rows, columns, strict=True))
    [(shift, votes)] = Counter(shifts).most_common(1)
    if votes >= max(_EXPLAINED_SHARE * len(tested), 2):
        label_at = {pair.position: pair.label for pair in pairs}
        wrong = [pair for pair in pairs if not _same(pair.label, pair.reading.ids.tolist())]
        for pair in wrong:
            if _same(label_at.get(pair.position + shift, []), pair.reading.ids.tolist()):
                # Where rows were added, the right labels of the first few samples are gone.
                start = next(p for p in wrong if p.position >= pair.position + min(shift, 0))
                return Diagnosis("shifted-rows", start, shift)
    if len(set(rows)) >= _EXPLAINED_SHARE * coverage * len(tested):
        return Diagnosis("other-samples", tested[rows[0]])
    return None
