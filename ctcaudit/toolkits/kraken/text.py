"""kraken's text cleaning, and the codec that a configuration may give."""

import re
import unicodedata
from functools import partial

import numpy as np

from ctcaudit.labels import FunctionTokenizer
from ctcaudit.labels.normalize import CleaningStep
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.text_filters import count_matches
from ctcaudit.toolkits.trainer import Samples
from ctcaudit.util.hub import read_json_object

_WHITE_SPACE = re.compile(r"[^\S\x1c-\x1f]")
_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_OTHER_LETTERS = rf"[^\P{{L}}{_RIGHT_TO_LEFT}]+"
_NUMBER_OR_BRACKET = r"\p{Nd}+|[\p{Ps}\p{Pe}\p{Pi}\p{Pf}<>]"
_DIRECTION_CONTROL = "[\u202a-\u202e\u2066-\u2069]"
_NOT_DISPLAYED = {"BN", "LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def plain_spaces(text: str) -> str:
    """Replace every kind of white space with a plain space, and strip both ends."""
    return _WHITE_SPACE.sub(" ", text).strip()


def displayed(text: str) -> str:
    """Delete the joiners, soft hyphens and direction controls that kraken's reordering removes.

    The text is not reordered. `reordered_pairs` bounds the effect of that on the repeats.
    """
    if text.isprintable():
        return text
    return "".join(char for char in text if unicodedata.bidirectional(char) not in _NOT_DISPLAYED)


def reordered_pairs(samples: Samples) -> np.ndarray:
    """Return how many repeats each label may gain or lose when it is put into display order.

    Reversing a run of text changes only the neighbours of its two ends. A run ends at a direction
    control and, in right-to-left text, at other letters, at numbers and at brackets.
    """
    count = partial(count_matches, samples)
    runs = np.minimum(count(f"[{_RIGHT_TO_LEFT}]+"), count(_OTHER_LETTERS))
    runs += count(_NUMBER_OR_BRACKET) * (count(f"[{_RIGHT_TO_LEFT}\u200f]") > 0)
    return 2 * (runs + count(_DIRECTION_CONTROL))


def nfkd(text: str) -> str:
    """Apply Unicode NFKD, the only normal form that --normalize does not offer."""
    return unicodedata.normalize("NFKD", text)


def cleaning_steps(config: Config) -> tuple[CleaningStep, ...]:
    """Return the steps for `normalization`, `normalize_whitespace` and `bidi_reordering`."""
    form = config.choice("normalization", (None, "NFC", "NFD", "NFKC", "NFKD"))
    steps: list[CleaningStep] = [nfkd if form == "NFKD" else form.lower()] if form else []
    steps += [plain_spaces] * config.switch("normalize_whitespace", True)
    reorders = config.choice("bidi_reordering", (True, False, "L", "R"), True)
    return (*steps, *[displayed] * bool(reorders))


def read_codec(config: Config) -> FunctionTokenizer | None:
    """Return the tokenizer, with its vocabulary, that the setting `codec` describes, if any.

    A codec maps one or more characters to one or more labels. The setting may name a JSON file.
    """
    codes = read_json_object(path) if (path := config.file("codec")) else config.get("codec")
    if codes is None:
        return None
    if not (isinstance(codes, dict) and codes and all(map(_is_code, codes.items()))):
        raise config.refusal("codec", "It must map text to lists of labels, or name such a file.")
    names = {label: f"<{label}>" for labels in codes.values() for label in labels}
    names |= {labels[0]: code for code, labels in codes.items() if len(labels) == 1}
    pieces = {code: [names[label] for label in labels] for code, labels in codes.items()}
    longer = sorted((code for code in codes if len(code) > 1), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, longer), "."]), re.DOTALL)
    ids = {name: label for label, name in names.items()}
    vocabulary = Vocabulary("the codec", "ids as given", ids, max(names) + 1, 0, spaces=(" ",))
    return FunctionTokenizer(partial(_split, pattern, pieces), "kraken's codec", vocabulary)


def _is_code(entry: tuple[object, object]) -> bool:
    code, labels = entry
    if not (code and labels and isinstance(code, str) and isinstance(labels, list)):
        return False
    return all(type(label) is int and 0 <= label < 2**24 for label in labels)


def _split(pattern: re.Pattern[str], pieces: dict[str, list[str]], text: str) -> list[str]:
    return [piece for code in pattern.findall(text) for piece in pieces.get(code, [code])]
