"""SentencePiece and Hugging Face tokenizers, run by their own libraries.

A piece's code is its id. Text that the tokenizer does not know gets a code past the vocabulary,
so that it can be counted and shown as it was written.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.ctc.counting import rows_of
from ctcaudit.errors import InputError, import_extra
from ctcaudit.labels.pieces import Pieces
from ctcaudit.labels.vocabulary import BLANK_NAMES, Vocabulary, find_token, numbered
from ctcaudit.util.text import read_text, unreadable


class SubwordTokenizer(ABC):
    """A tokenizer whose library gives ids, and which has a vocabulary of its own."""

    name: str
    vocabulary: Vocabulary

    def split(self, texts: pa.Array) -> Pieces:
        """Return the pieces of each row, with unknown text named as it was written."""
        rows = texts.to_pylist()
        size, tokens = self.vocabulary.size, self.vocabulary.tokens
        pieces = Pieces.from_lists(self._encode(rows), tokens.__getitem__)
        unknown = np.flatnonzero(pieces.codes == self.vocabulary.unknown)
        if not len(unknown):
            return pieces
        affected = np.unique(rows_of(unknown, pieces.offsets)).tolist()
        written = self._unknown_texts([rows[row] for row in affected])
        extra = list(dict.fromkeys(written))
        codes = numbered(extra, size)
        codes[tokens[pieces.codes[unknown[0]]]] = pieces.codes[unknown[0]]  # a literal `<unk>`
        pieces.codes[unknown] = [codes[text] for text in written]
        return replace(
            pieces, name=lambda code: tokens[code] if code < size else extra[code - size]
        )

    @abstractmethod
    def _encode(self, rows: list[str]) -> list[list[int]]:
        """Return the ids of each row."""

    @abstractmethod
    def _unknown_texts(self, rows: list[str]) -> list[str]:
        """Return the text behind each unknown token of these rows, in order."""


class SentencePiece(SubwordTokenizer):
    """A SentencePiece model, loaded from `path` or else from the serialized `content`."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        library = import_extra("sentencepiece", "sentencepiece", f"--tokenizer {path}")
        try:
            self._model = library.SentencePieceProcessor(model_proto=content or path.read_bytes())
            ids = numbered(self._model.id_to_piece(list(range(self._model.get_piece_size()))))
            unknown = self._model.unk_id() if ids else None  # 0.2.0 crashes on an empty model
        except OSError as error:
            raise unreadable(str(path), error) from error
        except (RuntimeError, ValueError):
            ids = {}
        if not ids:
            raise InputError(
                f"{path} is not a SentencePiece model", "If it lists tokens, pass it as --vocab."
            )
        self.name = f"SentencePiece {path}"
        blank = find_token(ids, BLANK_NAMES)
        self.vocabulary = Vocabulary(str(path), "SentencePiece", ids, len(ids), blank, unknown)

    @property
    def start_and_end_ids(self) -> tuple[int, int]:
        """Return the ids of `<s>` and `</s>`, or -1 for one that the model lacks."""
        return self._model.bos_id(), self._model.eos_id()

    def pieces(self, text: str) -> list[str]:
        """Return the pieces of one text, with unknown ones as they were written."""
        return self._model.encode(text, out_type=str)

    def _encode(self, rows: list[str]) -> list[list[int]]:
        return self._model.encode(rows, num_threads=1) if rows else []

    def _unknown_texts(self, rows: list[str]) -> list[str]:
        written = self._model.encode(rows, out_type=str, num_threads=1)
        return [
            piece
            for ids, pieces in zip(self._encode(rows), written, strict=True)
            for index, piece in zip(ids, pieces, strict=True)
            if index == self.vocabulary.unknown
        ]

    def join(self, pieces: list[str]) -> str:
        """Return the text that these pieces spell."""
        return self._model.decode_pieces(pieces) if pieces else ""


class FastTokenizer(SubwordTokenizer):
    """A `tokenizer.json`. `special` holds the names of the pad and unknown tokens, if known."""

    def __init__(self, name: str, path: Path, special: dict[str, str]) -> None:
        library = import_extra("tokenizers", "hf", f"The tokenizer {name}")
        text, _ = read_text(path)
        try:
            self._model: Any = library.Tokenizer.from_str(text)
        except Exception as error:  # the library raises plain Exception
            raise InputError(
                f"{path} is not a Hugging Face tokenizer.json: {error}",
                "If it maps tokens to ids, pass it as --vocab.",
            ) from error
        self._model.no_truncation()
        self._model.no_padding()
        self.name = f"Hugging Face {name}"
        ids = self._model.get_vocab(with_added_tokens=True)
        if not ids:
            raise InputError(f"{path} holds no token", "Train the tokenizer, then save it.")
        found = Vocabulary.of(name, "Hugging Face", ids)
        unknown = getattr(self._model.model, "unk_token", None) or special.get("unk_token", "")
        self.vocabulary = replace(
            found,
            blank=ids.get(special.get("pad_token", ""), found.blank),
            unknown=ids.get(unknown, found.unknown),
        )

    def start_and_end(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the ids that the post-processor puts before a text, and those it puts after."""
        plain = self._encodings([next(iter(sorted(self.vocabulary.ids, key=len)))])[0]
        whole = self._model.post_process(plain)
        added = whole.special_tokens_mask
        before = added.index(0) if 0 in added else len(added)
        return tuple(whole.ids[:before]), tuple(whole.ids[before + len(plain.ids) :])

    def _encodings(self, rows: list[str]) -> list[Any]:
        try:
            return self._model.encode_batch(rows, add_special_tokens=False)
        except Exception as error:
            raise InputError(
                f"{self.name} cannot encode these transcripts: {error}",
                "Give the tokenizer an unknown token, as the trainer would need too.",
            ) from error

    def _encode(self, rows: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._encodings(rows)]

    def _unknown_texts(self, rows: list[str]) -> list[str]:
        return [
            row[start:end]
            for row, encoding in zip(rows, self._encodings(rows), strict=True)
            for index, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if index == self.vocabulary.unknown
        ]

    def join(self, pieces: list[str]) -> str:
        """Decode the pieces, or join them with spaces if the tokenizer has no decoder."""
        return self._model.decoder.decode(pieces) if self._model.decoder else " ".join(pieces)
