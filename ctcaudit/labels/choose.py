"""Build a labeler from the label options and the model's own files."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from ctcaudit.errors import InputError
from ctcaudit.labels.functions import tokenizer_of
from ctcaudit.labels.labeler import Labeler
from ctcaudit.labels.normalize import parse_steps
from ctcaudit.labels.pieces import Tokenizer
from ctcaudit.labels.plain import Bytes, Chars, Ids, Words
from ctcaudit.labels.subwords import SentencePiece
from ctcaudit.labels.tokenizer_files import load_tokenizer, saved_tokenizer
from ctcaudit.labels.vocabulary import BLANK_NAMES, PAD_NAMES, Vocabulary
from ctcaudit.labels.vocabulary_files import make_vocabulary
from ctcaudit.options.groups import LabelOptions
from ctcaudit.util.hub import ModelFiles
from ctcaudit.util.user_code import import_function, names_function
from ctcaudit.util.wording import quoted

Blank = int | Literal["last"] | None

_PLAIN: dict[str, Tokenizer] = {t.name: t for t in (Chars(), Words(), Bytes(), Ids())}


def make_labeler(
    options: LabelOptions,
    *,
    default_tokenizer: str = "chars",
    model_files: ModelFiles | None = None,
    model_blank: Blank = None,
    model_classes: int | None = None,
) -> Labeler:
    """Return the labeler. Options override the model, and the model overrides the vocabulary.

    `default_tokenizer` is what the data calls for: `chars` for text, which a model's own tokenizer
    replaces; `words` for text that is split already; `ids` for ids. `model_classes` is the size
    of the output layer.
    """
    unknown = options.unknown or "unk"
    wanted, source = _parse_blank(options.blank), "from --blank"
    if wanted is None:
        wanted, source = model_blank, "the model's"
    tokenizer, vocabulary = _choose_tokens(options, default_tokenizer, model_files, wanted)
    if vocabulary is None and unknown != "unk":
        raise InputError(f"--unknown {unknown} needs a vocabulary", "Name one with --vocab.")
    notes = []
    if wanted is None and vocabulary is not None:
        wanted, source = vocabulary.blank, "the vocabulary's"
    elif options.blank is None and _must_be_renumbered(tokenizer, vocabulary, wanted):
        notes.append(
            f"the model's blank, {wanted}, is this tokenizer's unknown piece, so the trainer "
            "numbers the pieces in its own way: pass its token list as --vocab to check ids"
        )
        wanted = None

    blank, classes = _place_blank(
        wanted, source, vocabulary, model_classes, from_model=options.blank is None
    )
    notes += _vocabulary_notes(vocabulary, blank, classes) if vocabulary else []
    if vocabulary is not None and options.tokenizer is None and isinstance(tokenizer, Chars):
        notes += _check_characters(vocabulary)
    if vocabulary is None and model_files is not None:
        notes.append(f"{model_files.name} holds no tokenizer, so labels are {tokenizer.name}")
    steps = parse_steps(options.normalize)
    return Labeler(tokenizer, vocabulary, unknown, steps, blank, source, classes, tuple(notes))


def _parse_blank(blank: str | int | None) -> Blank:
    """Parse the value of --blank: `first`, `last` or an id."""
    if blank is None:
        return None
    text = str(blank).strip().lower()
    if text == "last":
        return "last"
    if text == "first":
        return 0
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(
            f"--blank {quoted(text)} is not an id", "Give first, last or an id from 0."
        )
    return int(text)


def _place_blank(
    wanted: Blank,
    source: str,
    vocabulary: Vocabulary | None,
    classes: int | None,
    *,
    from_model: bool,
) -> tuple[int | None, int | None]:
    """Return the blank's id and the number of classes, each None if it cannot be known.

    `source` says where `wanted` came from, for the error message.
    """
    if classes is None and vocabulary is not None:
        appended = wanted == vocabulary.size
        if wanted == "last" and from_model:  # to NeMo, a <pad> is one more token
            appended = vocabulary.blank != vocabulary.size - 1
        elif wanted == "last":
            appended = not vocabulary.holds_blank
        classes = vocabulary.size + appended
    if wanted == "last":
        return (None if classes is None else classes - 1), classes
    if wanted is not None and classes is not None and wanted >= classes:
        raise InputError(
            f"the blank is {wanted} ({source}), but the ids end at {classes - 1}",
            "Give the blank's id with --blank, or --blank last.",
        )
    return wanted, classes


def _choose_tokens(
    options: LabelOptions, default: str, files: ModelFiles | None, blank: Blank
) -> tuple[Tokenizer, Vocabulary | None]:
    name = default if options.tokenizer is None else options.tokenizer
    vocabulary = None
    if options.vocab is not None:
        vocabulary = make_vocabulary(options.vocab, None if blank is None else blank == 0)
    if not isinstance(name, str) or name not in _PLAIN:
        tokenizer = _given_tokenizer(name)
        vocabulary = vocabulary or getattr(tokenizer, "vocabulary", None)
        if vocabulary is None and files is not None and (own := saved_tokenizer(files)):
            vocabulary = own.vocabulary
        return tokenizer, vocabulary
    if vocabulary is None and files is not None and (own := saved_tokenizer(files)):
        left_open = options.tokenizer is None and name == "chars"
        return own if left_open else _PLAIN[name], own.vocabulary
    return _PLAIN[name], vocabulary


def _given_tokenizer(given: Any) -> Tokenizer:
    if isinstance(given, str) and names_function(given) and not os.path.exists(given):
        given = import_function(given, "--tokenizer")
    if isinstance(given, str | os.PathLike):
        return load_tokenizer(os.fspath(given))
    if hasattr(given, "serialized_model_proto"):
        return SentencePiece(Path(type(given).__name__), given.serialized_model_proto())
    return given if isinstance(given, Tokenizer) else tokenizer_of(given)


def _check_characters(vocabulary: Vocabulary) -> list[str]:
    """Refuse a subword vocabulary for text that is split into characters, and return notes."""
    piece = next((token for token in vocabulary.ids if token[:1] == "▁" and len(token) > 2), None)
    if piece is not None:
        raise InputError(
            f"{vocabulary.name} holds subword pieces such as {quoted(piece)}, and does not say "
            "how to split text into them",
            "Pass the SentencePiece model, as in --tokenizer bpe.model, or --tokenizer words if "
            "the transcripts are split already.",
        )
    longer = [token for token in vocabulary.ids if len(token) > 1 and token[0] not in "<["]
    if not longer:
        return []
    return [
        f"text is split into characters, so tokens such as {quoted(longer[0])} never match: if "
        "the transcripts have spaces between tokens, pass --tokenizer words"
    ]


def _must_be_renumbered(tokenizer: Tokenizer, vocabulary: Vocabulary | None, blank: Blank) -> bool:
    """Return whether SentencePiece's ids cannot be the model's, since its <unk> is the blank.

    ESPnet and WeNet split text with SentencePiece, but number the pieces themselves.
    """
    if not isinstance(tokenizer, SentencePiece) or tokenizer.vocabulary is not vocabulary:
        return False
    return blank == tokenizer.vocabulary.unknown


def _vocabulary_notes(vocabulary: Vocabulary, blank: int | None, classes: int | None) -> list[str]:
    notes = list(vocabulary.notes)
    if classes is not None and vocabulary.size > classes:
        notes.append(
            f"the tokenizer has {vocabulary.size:,} ids, but the model's vocab_size is "
            f"{classes:,}: ids from {classes} on are out of range"
        )
    token = vocabulary.tokens.get(blank) if blank is not None else None
    if token and blank != vocabulary.blank and token.lower() not in BLANK_NAMES + PAD_NAMES:
        own = f", whose own is {vocabulary.blank}" if vocabulary.blank is not None else ""
        notes.append(
            f"the blank, {blank}, is {quoted(token)} in {vocabulary.name}{own}: see --blank"
        )
    return notes
