"""WeNet's tokenizers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.labels import FunctionTokenizer, missing_tokenizer
from ctcaudit.labels.subwords import SentencePiece
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.token_table import OWN_TOKENIZER_HINT, read_lines

_TAG = re.compile(r"(\[[^\[\]]+\]|<[^<>]+>|{[^{}]+})")
_CHINESE = re.compile("([\u4e00-\u9fff])")


@dataclass(frozen=True)
class _Splitter:
    """A tokenizer that keeps `tags` such as `[NOISE]` whole, and applies `split` to the rest.

    As in WeNet, the text is put in upper case unless `tags` is None.
    """

    split: Callable[[str], list[str]]
    tags: frozenset[str] | None = None

    def __call__(self, text: str) -> list[str]:
        if self.tags is None:
            return self.split(text)
        parts = filter(str.strip, _TAG.split(text.upper()))
        pieces = ([part] if part in self.tags else self.split(part.strip()) for part in parts)
        return [piece for some in pieces for piece in some]


@dataclass(frozen=True)
class _Subwords:
    """A tokenizer that splits off each Chinese character, and makes subwords of the rest."""

    model: SentencePiece | Mapping[str, str]

    def __call__(self, text: str) -> list[str]:
        pieces = []
        text = text.upper() if isinstance(self.model, SentencePiece) else text
        for part in filter(str.strip, _CHINESE.split(text)):
            if _CHINESE.fullmatch(part):
                pieces.append(part)
            elif isinstance(self.model, SentencePiece):
                pieces += self.model.pieces(part)
            else:
                pieces += " ".join(self.model.get(word, word) for word in part.split()).split(" ")
        return pieces


def bpe_tokenizer(model: SentencePiece, tags: frozenset[str] | None) -> FunctionTokenizer:
    """Wrap a SentencePiece model as WeNet's `bpe` tokenizer does."""
    return FunctionTokenizer(_Splitter(_Subwords(model), tags), f"{model.name}, upper case")


def recipe_tokenizer(recipe: Config, tags: frozenset[str] | InputError | None) -> Any:
    """Return the tokenizer that a recipe names, in a form that --tokenizer takes, or None.

    If it cannot be used, the error is returned and not raised, since --tokenizer may replace it.
    """
    kind, text = recipe.get("tokenizer"), recipe.section("tokenizer_conf")
    if kind in ("bpe", "sentencepiece"):
        setting = "bpe_path" if kind == "bpe" else "model_path"
        return text.file(setting) or missing_tokenizer(recipe.name, text.prefix + setting)
    if kind == "paraformer":
        if isinstance(lines := read_lines(text, "seg_dict_path"), InputError):
            return lines
        words = dict(line.partition("\t")[::2] for line in lines)
        return FunctionTokenizer(_Subwords(words), "Paraformer's dictionary")
    if kind not in ("char", None):
        return recipe.refusal("tokenizer", OWN_TOKENIZER_HINT)
    if isinstance(tags, InputError):
        return tags
    if text.switch("split_with_space"):
        return FunctionTokenizer(_Splitter(_split_at_spaces, tags), "split at each space")
    if tags is not None:
        return FunctionTokenizer(_Splitter(list, tags), "chars in upper case, with tags kept whole")
    return "chars" if kind or recipe.has("tokenizer_conf") else None


def _split_at_spaces(text: str) -> list[str]:
    """Split at every space, so that two spaces give an empty token between them."""
    return text.split(" ")
