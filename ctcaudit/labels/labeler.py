"""Turn a column of transcripts into labels, and measure them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.ctc.counting import count_repeats, offsets_of, rows_of
from ctcaudit.ctc.validation import first_blank, first_out_of_range
from ctcaudit.labels.characters import count_invisible, count_spellings
from ctcaudit.labels.functions import FunctionTokenizer
from ctcaudit.labels.normalize import CleaningStep, normalize, step_name
from ctcaudit.labels.pieces import Pieces, TokenCount, TokenCounts, Tokenizer, count_pieces
from ctcaudit.labels.plain import Bytes, Chars, Ids, byte_name, read_ids
from ctcaudit.labels.subwords import SubwordTokenizer
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.util.columns import one_array

_UNKNOWN = -2


@dataclass(frozen=True)
class Labels:
    """The labels of N rows. Row n is ids[offsets[n]:offsets[n + 1]].

    Without a vocabulary the ids only distinguish tokens. An unknown token gets a negative id if the
    vocabulary has no <unk>. `blank_at` and `out_of_range_at` are first positions in a row, or -1.
    """

    ids: np.ndarray
    offsets: np.ndarray
    pieces: Pieces  # each token as it was written, in step with `ids`
    blank_at: np.ndarray
    out_of_range_at: np.ndarray
    skipped: np.ndarray  # the rows that --unknown skip-sample discards
    unknown: TokenCounts = field(default_factory=dict)
    spellings: TokenCounts = field(default_factory=dict)  # for `mixed_spellings`
    invisible: TokenCounts = field(default_factory=dict)
    zeros: TokenCount | None = None  # id 0 in a column of ids, when the blank is not known
    problems: dict[int, str] = field(default_factory=dict)  # rows that cannot be labelled
    characters: Pieces | None = None  # of the normalized transcripts, if there are any
    are_ids: bool = True  # whether `ids` are the model's own

    @cached_property
    def lengths(self) -> np.ndarray:
        """Return the number of tokens in each label, shape (N,)."""
        return np.diff(self.offsets)

    @cached_property
    def repeats(self) -> np.ndarray:
        """Return the number of pairs of equal adjacent ids in each label, shape (N,)."""
        return count_repeats(self.ids, self.offsets)

    @property
    def required(self) -> np.ndarray:
        """Return the fewest frames that each label needs, shape (N,)."""
        return self.lengths + self.repeats

    def row_ids(self, row: int) -> np.ndarray:
        """Return one row's ids."""
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    def take(self, kept: np.ndarray) -> "Labels":
        """Return the rows where `kept` is true, without the counts of tokens."""
        tokens, offsets = np.repeat(kept, self.lengths), offsets_of(self.lengths[kept])
        rows = np.cumsum(kept) - 1
        return Labels(
            self.ids[tokens],
            offsets,
            replace(self.pieces, codes=self.pieces.codes[tokens], offsets=offsets),
            self.blank_at[kept],
            self.out_of_range_at[kept],
            self.skipped[kept],
            problems={int(rows[row]): why for row, why in self.problems.items() if kept[row]},
            are_ids=self.are_ids,
        )

    def tokens(self, row: int) -> list[str]:
        """Return one row's tokens as written. Different unknown tokens may share an id."""
        codes = self.pieces.codes[self.offsets[row] : self.offsets[row + 1]]
        return [self.pieces.name(code) for code in codes.tolist()]


@dataclass(frozen=True)
class Labeler:
    """Convert transcripts to labels with a tokenizer, a vocabulary and normalization steps.

    classes:    the model's outputs, blank included.
    start, end: the ids that the trainer puts around every label.
    padding:    the ids that it skips in a column of ids.
    """

    tokenizer: Tokenizer
    vocabulary: Vocabulary | None = None
    unknown: str = "unk"
    steps: tuple[CleaningStep, ...] = ()
    blank: int | None = None
    blank_source: str = ""
    classes: int | None = None
    notes: tuple[str, ...] = ()
    start: tuple[int, ...] = ()
    end: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()

    @property
    def has_ids(self) -> bool:
        """Return whether labels can be the model's ids. For a function, see `Labels.are_ids`."""
        return self.vocabulary is not None or isinstance(
            self.tokenizer, Ids | Bytes | FunctionTokenizer
        )

    def settings(self) -> dict[str, str]:
        """Return what was chosen or inferred, for a report's header."""
        settings = {"tokenizer": self.tokenizer.name}
        if self.steps:
            settings["normalize"] = ",".join(map(step_name, self.steps))
        if self.start or self.end:
            around = [*map(self.token, self.start), "...", *map(self.token, self.end)]
            settings["tokenizer"] += f", as {' '.join(around)}"
        if vocabulary := self.vocabulary:
            settings["vocab"] = f"{vocabulary.name} ({vocabulary.size:,} ids; {vocabulary.kind})"
            if not isinstance(self.tokenizer, Ids):
                settings["unknown"] = self.unknown
        if self.has_ids:
            known = self.blank is not None
            settings["blank"] = f"{self.blank} ({self.blank_source})" if known else "unknown"
        return settings

    def encode(self, column: pa.Array | pa.ChunkedArray | Sequence[str]) -> Labels:
        """Label a column of strings, or of lists of ids. A null is an empty label."""
        column = _as_array(column)
        if isinstance(self.tokenizer, Ids) or not _holds_text(column):
            return self._with_start_and_end(self._label_ids(*read_ids(column)))
        texts, problems = normalize(column, self.steps)
        pieces = self.tokenizer.split(texts)
        characters = pieces if isinstance(self.tokenizer, Chars) else Chars().split(texts)
        labels = self._label_texts(pieces, characters)
        labels.problems.update(problems)
        return replace(self._with_start_and_end(labels), characters=characters)

    def from_ids(
        self, ids: np.ndarray, offsets: np.ndarray, written: Labels | None = None
    ) -> Labels:
        """Wrap existing ids as labels. `written` has their tokens, if they came from text."""
        if written is None:
            return self._labels(ids, Pieces(ids, offsets, self.token, are_ids=True), True)
        found = {"unknown": written.unknown, "spellings": written.spellings}
        return self._labels(ids, written.pieces, True, invisible=written.invisible, **found)

    def token(self, index: int) -> str:
        """Return the vocabulary's token for an id."""
        if self.vocabulary is not None and index in self.vocabulary.tokens:
            return self.vocabulary.tokens[index]
        if isinstance(self.tokenizer, Bytes) and self.vocabulary is None and 0 <= index < 256:
            return byte_name(index)
        return str(index) if self.vocabulary is None else f"<{index}>"

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of a label, from which blanks and repeated frames are already removed."""
        pieces = [self.token(int(index)) for index in ids]
        if self.vocabulary is None or not isinstance(self.tokenizer, Chars | Ids):
            return self.tokenizer.join(pieces)
        space = None if self.vocabulary.space is None else self.token(self.vocabulary.space)
        return "".join(" " if piece == space else piece.replace("▁", " ") for piece in pieces)

    def _label_texts(self, pieces: Pieces, characters: Pieces) -> Labels:
        if pieces.are_ids:
            labels = self._label_ids(pieces.codes, pieces.offsets, pieces.problems)
            if self.vocabulary is None or self.vocabulary.unknown is None:
                return labels
            unknown = np.flatnonzero(labels.ids == self.vocabulary.unknown)
            return replace(labels, unknown=count_pieces(labels.pieces, unknown))
        # Subword tokenizers mostly normalize for themselves, and then a mixture does no harm.
        spellings, invisible = {}, {}
        if not isinstance(self.tokenizer, SubwordTokenizer):
            spellings, invisible = count_spellings(characters), count_invisible(characters)
        if self.vocabulary is None:
            real_ids = isinstance(self.tokenizer, Bytes)
            labels = self._labels(pieces.codes, pieces, real_ids, spellings=spellings)
        else:
            labels = self._label_pieces(pieces, self.vocabulary, spellings)
        labels.problems.update(pieces.problems)
        labels.invisible.update(invisible)
        return labels

    def _label_ids(self, ids: np.ndarray, offsets: np.ndarray, problems: dict[int, str]) -> Labels:
        pieces = Pieces(ids, offsets, self.token, are_ids=True)
        if self.padding:
            pieces = pieces.without(np.isin(ids, self.padding))
            ids, offsets = pieces.codes, pieces.offsets
        zeros = np.flatnonzero(ids == 0) if self.blank is None else ids[:0]
        seen = TokenCount(len(zeros), int(rows_of(zeros[0], offsets))) if len(zeros) else None
        return self._labels(ids, pieces, True, zeros=seen, problems=problems)

    def _with_start_and_end(self, labels: Labels) -> Labels:
        """Add the start and end ids. Only subword tokenizers, whose codes are ids, have them."""
        if not (self.start or self.end):
            return labels
        ids = replace(labels.pieces, codes=labels.ids).surrounded(self.start, self.end).codes
        found = {name: getattr(labels, name) for name in ("unknown", "zeros", "problems")}
        longer = self._labels(ids, labels.pieces.surrounded(self.start, self.end), True, **found)
        return replace(longer, skipped=labels.skipped)

    def _label_pieces(
        self, pieces: Pieces, vocabulary: Vocabulary, spellings: TokenCounts
    ) -> Labels:
        ids = _look_up(pieces, self._id_finder(pieces, vocabulary))
        unknown = ids == _UNKNOWN
        positions = np.flatnonzero(unknown)
        if not len(positions):
            return self._labels(ids, pieces, True, spellings=spellings)
        found = {"unknown": count_pieces(pieces, positions), "spellings": spellings}
        if self.unknown == "drop":
            return self._labels(ids[~unknown], pieces.without(unknown), True, **found)
        if vocabulary.unknown is not None:
            ids[positions] = vocabulary.unknown
        else:  # each keeps an id of its own, so that the repeats are those of the text
            ids[positions] = -1 - pieces.codes[positions].astype(np.int32)
        labels = self._labels(ids, pieces, True, **found)
        if self.unknown == "skip-sample":
            labels.skipped[rows_of(positions, pieces.offsets)] = True
        return labels

    def _id_finder(self, pieces: Pieces, vocabulary: Vocabulary) -> Callable[[int], int | None]:
        if isinstance(self.tokenizer, SubwordTokenizer) and self.tokenizer.vocabulary is vocabulary:
            return lambda code: code if code < vocabulary.size else None
        return lambda code: vocabulary.id_of(pieces.name(code))

    def _labels(self, ids: np.ndarray, pieces: Pieces, real_ids: bool, **found: Any) -> Labels:
        offsets = pieces.offsets
        blank_at = out_of_range_at = np.broadcast_to(np.int64(-1), len(offsets) - 1)
        if real_ids and self.blank is not None:
            blank_at = first_blank(ids, offsets, self.blank)
        if real_ids:
            out_of_range_at = first_out_of_range(ids, offsets, self.classes)
        skipped = np.zeros(len(offsets) - 1, bool)
        return Labels(
            ids, offsets, pieces, blank_at, out_of_range_at, skipped, are_ids=real_ids, **found
        )


def _holds_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _as_array(column: pa.Array | pa.ChunkedArray | Sequence[str]) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        array = one_array(column)
    else:
        array = column if isinstance(column, pa.Array) else pa.array(column, pa.large_string())
    return array.fill_null("") if array.null_count and _holds_text(array) else array


def _look_up(pieces: Pieces, find_id: Callable[[int], int | None]) -> np.ndarray:
    """Return each piece's id, calling `find_id` once for each distinct piece."""
    codes = list(pieces.counts)
    table = np.zeros(max(codes, default=0) + 1, np.int32)
    table[codes] = [_UNKNOWN if (index := find_id(code)) is None else index for code in codes]
    return table.take(pieces.codes)
