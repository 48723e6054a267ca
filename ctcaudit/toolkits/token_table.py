"""The base class of ESPnet, WeNet and fairseq, which look tokens up in a table of ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.report.findings import LeftOut
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.text_filters import count_matches
from ctcaudit.toolkits.trainer import EstimatedFrames, Risk, Samples, Trainer
from ctcaudit.util.text import read_text, split_lines

OWN_TOKENIZER_HINT = (
    "Pass a function that tokenizes as the recipe does: --tokenizer module:function"
)


class AssumedTokens(Labeler):
    """A labeler that uses characters only because the recipe names no tokenizer."""


@dataclass(frozen=True, kw_only=True)
class TokenTableTrainer(Trainer):
    """A trainer that splits text into tokens and looks each one up in a table.

    tokenizer: a value as for --tokenizer; None if the recipe names none; or the error for an
               unavailable one, which is raised later, and only if --tokenizer is not given.
    table:     the table of tokens, or else the setting that should have named one.
    """

    tokenizer: Any = None
    table: Vocabulary | str | None = None

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build the labeler. An unlisted token becomes the unknown token, or else is deleted."""
        notes, is_assumed = [], False
        if flags.tokenizer is None and default != "ids":
            if isinstance(self.tokenizer, InputError):
                raise self.tokenizer
            if self.tokenizer is None and self.table is not None:
                is_assumed = default == "chars"
                notes.append(
                    f"{self.rule.name} names no tokenizer, so labels are {default}: if training is "
                    "launched with subwords, pass their model as --tokenizer"
                )
            flags = flags.with_defaults(tokenizer=self.tokenizer)
        if isinstance(self.table, Vocabulary) and flags.vocab is None:
            unknown = "drop" if self.table.unknown is None else "unk"
            flags = flags.with_defaults(vocab=self.table, unknown=unknown)
        elif self.table is not None and flags.vocab is None:
            notes.append(f"{self.table} names no table of tokens that is here: pass it as --vocab")
            notes.append(LeftOut("unknown tokens were not looked for"))
        labeler = super().labeler(flags, default)
        labeler = replace(labeler, notes=(*notes, *labeler.notes))
        return AssumedTokens(**vars(labeler)) if is_assumed else labeler

    def risks(self, samples: Samples) -> Iterator[Risk | EstimatedFrames]:
        """Mark the labels that could fit as subwords, if characters were only assumed."""
        if isinstance(samples.labeler, AssumedTokens):
            fewest = count_matches(samples, r"\p{Han}|[^\s\p{Han}]{1,16}")  # 16: the longest piece
            yield EstimatedFrames(
                "the recipe names no tokenizer, and subwords would need fewer than characters",
                "Pass the recipe's subword model as --tokenizer, or else --tokenizer chars.",
                fewest <= samples.frames,
            )


def read_lines(recipe: Config, setting: str) -> list[str] | InputError:
    """Return the non-empty lines of the file that a setting names, or an error if it is missing."""
    if path := recipe.file(setting):
        return [line.strip() for line in split_lines(read_text(path)[0]) if line.strip()]
    return InputError(
        f"{recipe.name}: {recipe.prefix}{setting} names no file that exists here",
        f"Run from the recipe's folder, or add --set {recipe.prefix}{setting}=PATH.",
    )
