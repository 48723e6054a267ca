"""Read the toolkits' vocabulary files, recognising each kind by its content."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.labels.vocabulary import (
    BLANK_NAMES,
    PAD_NAMES,
    SPACE_NAMES,
    Vocabulary,
    find_token,
    numbered,
)
from ctcaudit.util.text import read_text, split_lines
from ctcaudit.util.wording import quoted

_HINT = "Give one token a line, `token id` lines, a JSON object of ids, or a list in JSON or YAML."
_TOKEN_AND_NUMBER = re.compile(r"(\S+|\s)?[ \t]+([0-9]{1,18})(?: #fairseq:overwrite)?[ \t]*")
_PIECE_AND_SCORE = re.compile(r"(\S+)\t-?[0-9][0-9.e+-]*")
_DISAMBIGUATION = re.compile(r"#[0-9]+")
_FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
_YAML_PLACES = ("token_list", "labels", "model.labels", "decoder.vocabulary")
_LARGEST_ID = 2**31 - 2


VocabularySource = Vocabulary | Mapping[str, int] | Sequence[str] | str | os.PathLike[str]


def make_vocabulary(source: VocabularySource, blank_first: bool | None = None) -> Vocabulary:
    """Build a vocabulary from a file, a mapping of tokens to ids, or a list in id order."""
    if isinstance(source, Vocabulary):
        return source
    if isinstance(source, str | os.PathLike):
        return read_vocabulary(Path(source), blank_first)
    if isinstance(source, Mapping):
        ids = token_ids(Path("vocab"), dict(source))
        return Vocabulary.from_entries("vocab", "a mapping", ids.items())
    return _from_list(Path("vocab"), list(source) if isinstance(source, Sequence) else [])


def read_vocabulary(path: Path, blank_first: bool | None = None) -> Vocabulary:
    """Read a vocabulary file.

    For a bare list of characters, `blank_first` says whether ids start at 1. With None, that is
    inferred from the file's name and comments.
    """
    if path.suffix == ".model":
        raise InputError(f"{path} is a tokenizer, not a vocabulary", f"Pass --tokenizer {path}.")
    text, _ = read_text(path)
    if not text.strip("\r\n"):
        raise InputError(f"{path} holds no token", _HINT)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_list(path, _yaml_tokens(path, text))
    if path.suffix.lower() == ".json" or re.match(r'\s*[{\[]\s*"[^\n]*"\s*[:,]', text):
        return _from_json(path, text)
    return _from_lines(path, split_lines(text), blank_first)


def token_ids(path: Path, content: Any) -> dict[str, int]:
    """Check that parsed JSON maps tokens to ids."""
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path} does not map tokens to ids", _HINT)
    for token, index in content.items():
        if type(index) is not int or not 0 <= index <= _LARGEST_ID:
            raise InputError(
                f"{path}: the token {quoted(token)} has {quoted(str(index))} for an id", _HINT
            )
    return content


def _from_json(path: Path, text: str) -> Vocabulary:
    objects: list[list[tuple[str, Any]]] = []  # as written, since a dict would hide a repeated key

    def keep(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        objects.append(pairs)
        return dict(pairs)

    try:
        content = json.loads(text, object_pairs_hook=keep)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}", _HINT) from error
    if isinstance(content, list):
        return _from_list(path, content)
    if isinstance(content, dict) and isinstance(content.get("model"), dict):
        raise InputError(f"{path} is a tokenizer, not a vocabulary", f"Pass --tokenizer {path}.")
    if isinstance(content, dict) and {type(value) for value in content.values()} == {dict}:
        if len(content) > 1:
            raise InputError(
                f"{path} holds {len(content)} vocabularies, one for each language",
                f"Take one out, as in: jq '.[\"{next(iter(content))}\"]' {path} > language.json",
            )
        (content,) = content.values()
    token_ids(path, content)
    entries = (pair for pairs in objects for pair in pairs if type(pair[1]) is int)
    return Vocabulary.from_entries(str(path), "Hugging Face", entries)


def _yaml_tokens(path: Path, text: str) -> list[Any]:
    import yaml

    try:
        content = yaml.load(text, yaml.BaseLoader)  # all strings: `no` and `1` are tokens
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML: {reason}", _HINT) from error
    for place in ("", *_YAML_PLACES):
        found = content
        for key in filter(None, place.split(".")):
            found = found.get(key) if isinstance(found, dict) else None
        if isinstance(found, list):
            return found
    raise InputError(
        f"{path} has no list of tokens under {', '.join(_YAML_PLACES)}",
        "For a model with subword pieces, pass its SentencePiece file as --tokenizer.",
    )


def _from_list(path: Path, tokens: list[Any]) -> Vocabulary:
    if not tokens or not all(isinstance(token, str) for token in tokens):
        raise InputError(f"{path} must list its tokens as strings, and at least one", _HINT)
    vocabulary = Vocabulary.from_entries(str(path), "a list, ids from 0", zip(tokens, count()))
    if vocabulary.blank is not None:
        return vocabulary
    return replace(vocabulary, blank=0 if tokens[0] == "_" else len(tokens))


def _from_lines(path: Path, lines: list[str], blank_first: bool | None) -> Vocabulary:
    filled = [line for line in lines if line.strip()]
    if len(lines) == 1 and len(lines[0]) > 1:  # OCR trainers keep their alphabet as one string
        return _from_alphabet(path, list(lines[0]), blank_first)
    scored = [_PIECE_AND_SCORE.fullmatch(line) for line in filled]
    if all(scored) and any("\t-" in line for line in filled):
        ids = numbered(match[1] for match in scored if match)
        return Vocabulary.of(str(path), "SentencePiece pieces, ids from 0", ids)
    pairs = [_TOKEN_AND_NUMBER.fullmatch(line) for line in filled]
    if filled and all(pairs):
        return _from_pairs(path, [(pair[1] or " ", int(pair[2])) for pair in pairs if pair])
    if 2 * sum(map(bool, pairs)) > len(pairs):
        odd = filled[pairs.index(None)]
        raise InputError(
            f"{path}:{lines.index(odd) + 1}: {quoted(odd)} is not a token and a number, as the "
            "other lines are",
            "Fix or remove that line.",
        )
    if lines[0] == "_" or find_token(numbered(lines), BLANK_NAMES + PAD_NAMES) is not None:
        return _from_list(path, lines)
    return _from_alphabet(path, lines, blank_first)


def _from_pairs(path: Path, pairs: list[tuple[str, int]]) -> Vocabulary:
    """Read `token number` lines. The number is an id, except in fairseq, where it is a count."""
    numbers = sorted(number for _, number in pairs)
    has_blank = find_token(dict(pairs), BLANK_NAMES) is not None
    from_zero = numbers[0] == 0 and len(set(numbers)) == len(pairs) and numbers[-1] < 2 * len(pairs)
    from_one = [number for _, number in pairs] == list(range(1, len(pairs) + 1))
    if not (has_blank or from_zero or (from_one and not path.name.startswith("dict"))):
        tokens = [token for token, _ in pairs if token not in _FAIRSEQ_SPECIALS]
        entries = zip([*_FAIRSEQ_SPECIALS, *tokens], count())
        kind = "fairseq: column 2 is a count, ids from 4"
        return replace(Vocabulary.from_entries(str(path), kind, entries), blank=0)
    while len(pairs) > 1 and _DISAMBIGUATION.fullmatch(pairs[-1][0]):
        pairs.pop()  # icefall's symbols for its decoding graph, which the model never emits
    token_ids(path, dict(pairs))
    vocabulary = Vocabulary.from_entries(str(path), "ids in column 2", pairs)
    return replace(vocabulary, blank=0) if from_one and vocabulary.blank is None else vocabulary


def _from_alphabet(path: Path, lines: list[str], blank_first: bool | None) -> Vocabulary:
    """Number characters that include no blank: from 0 for DeepSpeech, from 1 for PaddleOCR."""
    commented = any(line.startswith("# ") or line == "\\#" for line in lines)
    deepspeech = commented or path.name.lower().startswith("alphabet")
    if commented or (deepspeech and not blank_first):
        lines = ["#" if line == "\\#" else line for line in lines if not line.startswith("#")]
    if not any(lines):
        raise InputError(f"{path} holds no token", _HINT)
    if padded := next((line for line in lines if line.strip() not in ("", line)), None):
        raise InputError(
            f"{path}: the token {quoted(padded)} has white space beside it, so no text matches it",
            "Remove the white space. The toolkits would keep it too.",
        )
    start = int(not deepspeech if blank_first is None else blank_first)
    toolkit = "PaddleOCR" if start else "DeepSpeech"
    kind = f"an alphabet, ids from {start} as in {toolkit}"
    vocabulary = Vocabulary.from_entries(str(path), kind, zip(lines, count(start)))
    # An OCR dictionary lists the bar as one symbol among many; a speech alphabet has hardly any.
    if not set("{}~\\[]").isdisjoint(lines):
        vocabulary = replace(vocabulary, spaces=SPACE_NAMES)
    notes = []
    if vocabulary.space is None and start:
        notes.append(f"{path} has no space: PaddleOCR adds one if its config sets use_space_char")
    if "" in lines:
        notes.append(f"{path} has an empty line, which takes an id but is not the space")
    return replace(vocabulary, blank=0 if start else len(lines), notes=tuple(notes))
