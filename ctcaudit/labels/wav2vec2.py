"""The character tokenizer of wav2vec2 and its relatives, without transformers.

`Wav2Vec2CTCTokenizer` exists only in Python, and importing it takes seconds. Tests compare this
implementation with it.
"""

import re
import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.labels.normalize import normalize
from ctcaudit.labels.pieces import Pieces
from ctcaudit.labels.plain import Chars
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.labels.vocabulary_files import token_ids
from ctcaudit.util.columns import bytes_of, numbers_of
from ctcaudit.util.hub import ModelFiles

_DEFAULTS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "pad_token": "<pad>",
    "word_delimiter_token": "|",
}
_FIRST_TAG_CODE = sys.maxunicode + 1


class _Strips(NamedTuple):
    """Whether a tag absorbs the white space to its left and to its right."""

    left: bool = False
    right: bool = False


class Wav2Vec2Tokenizer:
    """Split text into characters, except for tags such as `<unk>`, which are one token each."""

    def __init__(self, files: ModelFiles) -> None:
        config = files.settings("tokenizer_config.json")
        special = {**_DEFAULTS, **special_tokens(files)}
        language = files.language or config.get("target_lang")
        base = _base_ids(files, language)
        added, tags = _added_tokens(files, config)
        ids = {**base, **added}
        if language:  # added tokens were saved with some other language's ids
            ids.update(base)
        for token in filter(None, special.values()):
            ids.setdefault(token, len(ids))
            tags.setdefault(token, _Strips())
        tags.update({token: _Strips(True, True) for token in base if len(token) > 1})

        self.name = f"Hugging Face {files.name}"
        self._upper = bool(config.get("do_lower_case"))  # the option does the opposite of its name
        self._delimiter = special["word_delimiter_token"] or " "
        self._tags = tags
        self._tag_names = sorted(tags, key=len, reverse=True)
        self._pattern = "|".join(map(re.escape, self._tag_names))
        self.vocabulary = Vocabulary(
            files.name,
            "Hugging Face",
            ids,
            max(ids.values()) + 1,
            blank=ids.get(special["pad_token"]),
            unknown=base.get(special["unk_token"]),
            listed=list(base.items()),
        )

    def split(self, texts: pa.Array) -> Pieces:
        """Return the tokens of each row. Only the rows that hold a tag are split in Python."""
        spelled = normalize(texts, ("upper",))[0] if self._upper else texts
        if len(self._delimiter) > 1:  # the real tokenizer spells such a delimiter out
            spelled = pc.replace_substring(spelled, " ", self._delimiter)
        pieces = replace(Chars().split(spelled), name=self._name)
        tags = [tag for tag in self._tags if not self._reads_as_a_character(tag)]
        data = bytes_of(texts)[0].tobytes()
        if not any(start in data for start in {tag.encode()[:1] for tag in tags}):
            return pieces
        pattern = "|".join("".join(f"\\x{{{ord(c):x}}}" for c in tag) for tag in tags)
        tagged = pc.match_substring_regex(texts, pattern)
        codes = numbered(self._tag_names, _FIRST_TAG_CODE)
        rows = [self._split_tagged(text, codes) for text in texts.filter(tagged).to_pylist()]
        mask = numbers_of(tagged.cast(pa.uint8()), np.bool_)
        return pieces.with_rows(mask, Pieces.from_lists(rows, self._name))

    def _reads_as_a_character(self, tag: str) -> bool:
        return len(tag) == 1 and not any(self._tags[tag]) and self._spell(tag) == tag

    def _spell(self, text: str) -> str:
        return (text.upper() if self._upper else text).replace(" ", self._delimiter)

    def _split_tagged(self, text: str, tag_codes: dict[str, int]) -> list[int]:
        parts = [part for part in re.split(f"({self._pattern})", text) if part]
        for place, part in enumerate(parts):
            strips = self._tags.get(part, _Strips())
            if strips.right and place + 1 < len(parts):
                parts[place + 1] = parts[place + 1].lstrip()
            if strips.left and place > 0:
                parts[place - 1] = parts[place - 1].rstrip()
        codes: list[int] = []
        for part in parts:
            codes += [tag_codes[part]] if part in tag_codes else map(ord, self._spell(part))
        return codes

    def _name(self, code: int) -> str:
        if code == ord(" "):
            return self._delimiter
        return chr(code) if code < _FIRST_TAG_CODE else self._tag_names[code - _FIRST_TAG_CODE]

    def join(self, pieces: list[str]) -> str:
        """Return the text that these tokens spell, with spaces for the word delimiter."""
        text = "".join(" " if piece == self._delimiter else piece for piece in pieces)
        return text.lower() if self._upper else text


def special_tokens(files: ModelFiles) -> dict[str, str]:
    """Return a saved tokenizer's special tokens by role, with '' for those it disables."""
    config = files.settings("tokenizer_config.json")
    if "added_tokens_decoder" not in config:  # an older save, where this file takes precedence
        config = {**config, **files.settings("special_tokens_map.json")}
    names = {key: config[key] for key in _DEFAULTS if key in config}
    names = {k: v.get("content") if isinstance(v, dict) else v for k, v in names.items()}
    return {key: name if isinstance(name, str) else "" for key, name in names.items()}


def _base_ids(files: ModelFiles, language: str | None) -> dict[str, int]:
    content = files.settings("vocab.json")
    path = files.folder / "vocab.json"
    if not any(isinstance(value, dict) for value in content.values()):
        return token_ids(path, content)
    if not isinstance(language, str) or language not in content:
        raise InputError(
            f"{files.name} has a vocabulary for each language, and names none of them",
            f"Choose one with --set target_lang={next(iter(content))}, or pass it as --vocab.",
        )
    return token_ids(path, content[language])


def _added_tokens(
    files: ModelFiles, config: dict[str, Any]
) -> tuple[dict[str, int], dict[str, _Strips]]:
    if "added_tokens_decoder" not in config:
        listed = files.settings("added_tokens.json")
        ids = token_ids(files.folder / "added_tokens.json", listed) if listed else {}
        return ids, dict.fromkeys(ids, _Strips())
    saved = config["added_tokens_decoder"]
    if not isinstance(saved, dict) or not all(map(_is_added_token, saved, saved.values())):
        raise InputError(
            f"{files.name}: added_tokens_decoder in tokenizer_config.json is damaged",
            "Save the tokenizer again.",
        )
    ids = {token["content"]: int(index) for index, token in saved.items()}
    return ids, {
        token["content"]: _Strips(bool(token.get("lstrip")), bool(token.get("rstrip")))
        for token in saved.values()
    }


def _is_added_token(index: object, token: object) -> bool:
    content = token.get("content") if isinstance(token, dict) else None
    is_id = re.fullmatch("[0-9]{1,9}", str(index)) is not None
    return is_id and isinstance(content, str) and content != ""
