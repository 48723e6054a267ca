"""Turns the label options, and what the model says, into a labeler."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ctcaudit.errors import InputError
from ctcaudit.files.hub import ModelFiles, download_settings, is_hub_name
from ctcaudit.labels.labeler import Labeler
from ctcaudit.labels.normalize import parse_steps
from ctcaudit.labels.pieces import Tokenizer
from ctcaudit.labels.plain import Bytes, Chars, Ids, Words
from ctcaudit.labels.subwords import FastTokenizer, SentencePiece
from ctcaudit.labels.vocabulary import BLANK_NAMES, PAD_NAMES, Vocabulary
from ctcaudit.labels.vocabulary_files import read_vocabulary
from ctcaudit.labels.wav2vec2 import Wav2Vec2Tokenizer, special_tokens
from ctcaudit.wording import quoted

Blank = int | Literal["last"] | None
SavedTokenizer = SentencePiece | FastTokenizer | Wav2Vec2Tokenizer

UNKNOWN_POLICIES = ("unk", "drop", "skip-sample")
_PLAIN: dict[str, Tokenizer] = {t.name: t for t in (Chars(), Words(), Bytes(), Ids())}
_FROM_MODEL = "the model's"
_TOKENIZER_HINT = (
    "Give chars, words, bytes, ids, a SentencePiece .model file, or a Hugging Face tokenizer "
    "(a folder, a tokenizer.json or a hub name)."
)


@dataclass(frozen=True)
class LabelOptions:
    """The flags of the same names, as the user gave them."""

    tokenizer: str | os.PathLike[str] | None = None
    vocab: str | os.PathLike[str] | None = None
    unknown: str | None = None
    normalize: str | Sequence[str] = ()
    blank: str | int | None = None


def make_labeler(
    options: LabelOptions,
    *,
    default_tokenizer: str = "chars",
    model_files: ModelFiles | None = None,
    model_blank: Blank = None,
    model_classes: int | None = None,
) -> Labeler:
    """Options win over the model, and the model over the vocabulary.

    `default_tokenizer` is what the data calls for: `chars` for text, which a model's own tokenizer
    replaces; `words` for text that is split already; `ids` for ids. `model_classes` is the size
    of the output layer.
    """
    unknown = options.unknown or "unk"
    if unknown not in UNKNOWN_POLICIES:
        raise InputError(
            f"--unknown {quoted(unknown)} is not a policy", "Give unk, drop or skip-sample."
        )
    wanted, source = _parse_blank(options.blank), "from --blank"
    if wanted is None:
        wanted, source = model_blank, _FROM_MODEL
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

    blank, classes = _place_blank(wanted, source, vocabulary, model_classes)
    notes += _vocabulary_notes(vocabulary, blank, classes) if vocabulary else []
    if vocabulary is not None and options.tokenizer is None and isinstance(tokenizer, Chars):
        notes += _check_characters(vocabulary)
    if vocabulary is None and model_files is not None:
        notes.append(f"{model_files.name} holds no tokenizer, so labels are {tokenizer.name}")
    steps = parse_steps(options.normalize)
    return Labeler(tokenizer, vocabulary, unknown, steps, blank, source, classes, tuple(notes))


def _parse_blank(blank: str | int | None) -> Blank:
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


def _choose_tokens(
    options: LabelOptions, default: str, files: ModelFiles | None, blank: Blank
) -> tuple[Tokenizer, Vocabulary | None]:
    name = default if options.tokenizer is None else os.fspath(options.tokenizer)
    vocabulary = None
    if options.vocab is not None:
        vocabulary = read_vocabulary(Path(options.vocab), None if blank is None else blank == 0)
    if name not in _PLAIN:
        tokenizer = _load_tokenizer(name)
        return tokenizer, vocabulary or tokenizer.vocabulary
    if vocabulary is None and files is not None and (own := _saved_tokenizer(files)):
        left_open = options.tokenizer is None and name == "chars"
        return own if left_open else _PLAIN[name], own.vocabulary
    return _PLAIN[name], vocabulary


def _load_tokenizer(name: str) -> SavedTokenizer:
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path) and path.suffix.lower() != ".json":
        return SentencePiece(path)
    if os.path.isfile(path):
        return FastTokenizer(name, path, special_tokens(ModelFiles(name, path.parent)))
    if name and os.path.isdir(path):
        files = ModelFiles(name, path)
    elif is_hub_name(name):
        files = download_settings(name)
    else:
        raise InputError(
            f"--tokenizer {quoted(name)} is not a tokenizer or an existing path", _TOKENIZER_HINT
        )
    if tokenizer := _saved_tokenizer(files):
        return tokenizer
    raise InputError(f"{name} has no tokenizer.json and no vocab.json", _TOKENIZER_HINT)


def _saved_tokenizer(files: ModelFiles) -> SavedTokenizer | None:
    kind = files.settings("tokenizer_config.json").get("tokenizer_class")
    kind = kind or files.settings("config.json").get("tokenizer_class")
    if files.has("tokenizer.json") and kind != "Wav2Vec2CTCTokenizer":
        return FastTokenizer(files.name, files.folder / "tokenizer.json", special_tokens(files))
    if files.has("vocab.json") and kind in (None, "Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer"):
        return Wav2Vec2Tokenizer(files)
    if kind is None:
        return None
    raise InputError(
        f"{files.name} has a {kind}, and no files that can stand in for it",
        "Save it with transformers, which writes a tokenizer.json where it can. For phonemes, "
        "store them with spaces between, and pass --tokenizer words --vocab vocab.json.",
    )


def _check_characters(vocabulary: Vocabulary) -> list[str]:
    """Subword pieces counted as characters would make every label far too long."""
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
    """ESPnet and WeNet split with SentencePiece, whose id 0 is <unk>, but never use its ids."""
    if not isinstance(tokenizer, SentencePiece) or tokenizer.vocabulary is not vocabulary:
        return False
    return blank == tokenizer.vocabulary.unknown


def _place_blank(
    wanted: Blank, source: str, vocabulary: Vocabulary | None, classes: int | None
) -> tuple[int | None, int | None]:
    """The blank's id and the number of classes, where they can be known."""
    if classes is None and vocabulary is not None:
        appended = wanted == vocabulary.size
        if wanted == "last" and source == _FROM_MODEL:  # to NeMo, a <pad> is one more token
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
