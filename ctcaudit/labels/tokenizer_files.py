"""Load a tokenizer from a path or a hub name."""

import os
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.labels.subwords import FastTokenizer, SentencePiece
from ctcaudit.labels.wav2vec2 import Wav2Vec2Tokenizer, special_tokens
from ctcaudit.util.hub import ModelFiles, download_settings, is_hub_name
from ctcaudit.util.wording import quoted

SavedTokenizer = SentencePiece | FastTokenizer | Wav2Vec2Tokenizer

_HINT = (
    "Give chars, words, bytes, ids, a SentencePiece .model file, a Hugging Face tokenizer "
    "(a folder, a tokenizer.json or a hub name), or module:function."
)


def load_tokenizer(name: str) -> SavedTokenizer:
    """Load a SentencePiece model, a `tokenizer.json`, or a Hugging Face folder or hub name."""
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path) and path.suffix.lower() != ".json":
        return SentencePiece(path)
    if os.path.isfile(path):
        return FastTokenizer(name, path, special_tokens(ModelFiles(name, path.parent)))
    if name and os.path.isfile(path / "tokenizer.model") and not (path / "tokenizer.json").exists():
        return SentencePiece(path / "tokenizer.model")  # the folder of a NeMo tokenizer
    if name and os.path.isdir(path):
        files = ModelFiles(name, path)
    elif is_hub_name(name):
        files = download_settings(name)
    else:
        raise InputError(
            f"--tokenizer {quoted(name)} is not a tokenizer or an existing path", _HINT
        )
    if tokenizer := saved_tokenizer(files):
        return tokenizer
    raise InputError(f"{name} has no tokenizer.json and no vocab.json", _HINT)


def saved_tokenizer(files: ModelFiles) -> SavedTokenizer | None:
    """Return the tokenizer among a Hugging Face model's files, or None if there is none."""
    kind = files.settings("tokenizer_config.json").get("tokenizer_class")
    kind = kind or files.settings("config.json").get("tokenizer_class")
    if files.has("tokenizer.json") and kind != "Wav2Vec2CTCTokenizer":
        return FastTokenizer(files.name, files.folder / "tokenizer.json", special_tokens(files))
    if files.has("vocab.json") and kind in (None, "Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer"):
        return Wav2Vec2Tokenizer(files)
    if kind is None:
        return None
    raise InputError(
        f"{files.name} has a {kind}, and no tokenizer.json to use in its place",
        "Save it with transformers, which writes a tokenizer.json where it can. For phonemes, "
        "store them with spaces between, and pass --tokenizer words --vocab vocab.json.",
    )


def missing_tokenizer(recipe: str, setting: str) -> InputError:
    """Return the error for a subword recipe whose tokenizer file is not found."""
    return InputError(
        f"{recipe} splits text into subwords, and {setting} names no tokenizer that exists here",
        f"Pass the SentencePiece model as --tokenizer, or add --set {setting}=PATH.",
    )
