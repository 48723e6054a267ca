"""Faults of the vocabulary itself: a token that is listed twice, or two that share an id."""

import os
from collections import defaultdict
from collections.abc import Iterator

from ctcaudit.checks.check import Check
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.block import Block
from ctcaudit.util.wording import counted, quoted

_MOST_NAMED = 4


class VocabularyCheck(Check[Block]):
    """It reads what the file lists, so the tokens that a trainer adds do not count."""

    def __init__(self) -> None:
        self._vocabulary: Vocabulary | None = None

    def block(self, block: Block) -> list[FlaggedRows]:
        """Only notes the vocabulary."""
        self._vocabulary = self._vocabulary or block.labeler.vocabulary
        return []

    def finish(self, samples: SampleStore) -> Iterator[Finding]:
        """One finding for each such token, and for each such id."""
        if (vocabulary := self._vocabulary) is None:
            return
        ids_of: defaultdict[str, list[int]] = defaultdict(list)
        tokens_of: defaultdict[int, dict[str, None]] = defaultdict(dict)
        for token, index in vocabulary.listed:
            ids_of[token].append(index)
            tokens_of[index][token] = None
        for token, ids in ids_of.items():
            if token and len(ids) > 1:
                yield _fault(
                    vocabulary,
                    token,
                    f"lists {quoted(token)} {counted(len(ids), 'time')}, as id "
                    f"{' and '.join(map(str, ids[:_MOST_NAMED]))}",
                    "Only one of those ids is ever trained. Remove the repeat, unless a checkpoint "
                    "depends on the ids after it.",
                )
        for index, tokens in tokens_of.items():
            if len(tokens) > 1 and tokens.keys() != {" ", "|"}:
                names = list(tokens)
                yield _fault(
                    vocabulary,
                    names[-1],
                    f"gives id {index} to {' and '.join(map(quoted, names[:_MOST_NAMED]))}",
                    "The model cannot tell them apart. Number the tokens again, after the last "
                    "one has been added or removed.",
                )


def _fault(vocabulary: Vocabulary, token: str, what: str, hint: str) -> Finding:
    file = vocabulary.name if os.path.isfile(vocabulary.name) else None
    message = f"{'the vocabulary' if file else vocabulary.name} {what}"
    return Finding(
        "vocabulary-fault", message, hint, file=file, details={"token": token}, subject=token
    )
