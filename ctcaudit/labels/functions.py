"""Tokenizers that are Python code: a function, or the tokenizer object of a library."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from ctcaudit.ctc.counting import offsets_of
from ctcaudit.errors import InputError
from ctcaudit.labels.pieces import Pieces
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.util.user_code import call_on_each, function_name
from ctcaudit.util.wording import quoted

_HINT = "It must take one transcript, and return a list of ids or a list of strings."


@dataclass(frozen=True)
class FunctionTokenizer:
    """Tokenize with a function that returns ids, or strings for a vocabulary to number.

    >>> pieces = FunctionTokenizer(str.split, "split").split(pa.array(["to be", "be"]))
    >>> [pieces.name(code) for code in pieces.codes], pieces.offsets.tolist()
    (['to', 'be', 'be'], [0, 2, 3])
    """

    function: Callable[[str], Any]
    name: str
    vocabulary: Vocabulary | None = None

    def split(self, texts: pa.Array) -> Pieces:
        """Call the function on each transcript, and return its pieces or ids."""
        rows, problems = call_on_each(self._tokens, self.name, texts.to_pylist(), [])
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        tokens = list(chain.from_iterable(rows))
        kinds = set(map(type, tokens))
        if kinds and all(issubclass(kind, str) for kind in kinds):
            names = list(dict.fromkeys(tokens))
            codes = np.fromiter(map(numbered(names).__getitem__, tokens), np.int32, len(tokens))
            return Pieces(codes, offsets, names.__getitem__, problems=problems)
        if all(issubclass(kind, Integral) for kind in kinds):
            with suppress(OverflowError):
                ids = np.fromiter(tokens, np.int64, len(tokens))
                return Pieces(ids, offsets, str, True, problems)
        found = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise InputError(f"--tokenizer: {self.name} returned tokens of type {found}", _HINT)

    def join(self, pieces: list[str]) -> str:
        """Concatenate the pieces, turning the usual marks for a space into spaces."""
        return "".join(pieces).replace("▁", " ").replace("<space>", " ")

    def _tokens(self, text: str) -> list[Any] | tuple[Any, ...]:
        tokens = self.function(text)
        if type(tokens) is list:
            return tokens
        if isinstance(tokens, Mapping):  # as transformers returns them
            tokens = tokens.get("input_ids", tokens)
        tokens = getattr(tokens, "ids", tokens)  # as tokenizers does
        tokens = tokens.tolist() if hasattr(tokens, "tolist") else tokens
        if not isinstance(tokens, list | tuple):
            raise InputError(
                f"--tokenizer: {self.name} returned {tokens!r:.60} for {quoted(text)}", _HINT
            )
        return tokens


def tokenizer_of(source: Any) -> FunctionTokenizer:
    """Wrap a function, a tokenizer of transformers, tokenizers or NeMo, or any with `encode`."""
    name = getattr(source, "__name__", type(source).__name__)
    if isinstance(source, type) and hasattr(source, "encode"):
        raise InputError(f"--tokenizer is the class {name}", "Give an instance of it.")
    if hasattr(source, "feature_extractor") and hasattr(source, "tokenizer"):  # a processor
        source = source.tokenizer
    vocabulary = _vocabulary_of(source, name)
    if any(kind.__name__ == "Wav2Vec2CTCTokenizer" for kind in type(source).__mro__):
        # It adds no symbols, and its pieces show which characters are unknown.
        return FunctionTokenizer(source.tokenize, name, vocabulary)
    if hasattr(source, "text_to_ids"):
        return FunctionTokenizer(source.text_to_ids, name, vocabulary)
    if not (callable(source) or hasattr(source, "encode")):
        raise InputError(f"--tokenizer cannot be {source!r:.60}", f"Give a function. {_HINT}")
    if isinstance(source, partial):
        name = function_name(source.func)
    return FunctionTokenizer(
        source.encode if hasattr(source, "encode") else source, name, vocabulary
    )


def _vocabulary_of(tokenizer: Any, name: str) -> Vocabulary | None:
    ids = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else None
    if not isinstance(ids, Mapping) or not ids:
        return None
    found = Vocabulary.of(name, "the tokenizer's own", dict(ids))
    blank, unknown = (getattr(tokenizer, f"{role}_token_id", None) for role in ("pad", "unk"))
    return replace(
        found,
        blank=found.blank if blank is None else blank,
        unknown=found.unknown if unknown is None else unknown,
    )
