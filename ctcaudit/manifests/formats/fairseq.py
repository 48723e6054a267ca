"""fairseq wav2vec: a list of clips, with the labels in files beside it, matched by position."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile, count_lines
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import Row, row_shards
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.writing.storage import FairseqPair
from ctcaudit.util.wording import counted

_LABEL_KINDS = ("ltr", "wrd", "phn")
_CLIP = re.compile(r"([^\t]+)\t\d+\s*")


def is_fairseq(probe: Probe) -> bool:
    """Return whether the file is a root folder followed by clips, or such a list's label file."""
    if probe.path.suffix[1:] in _LABEL_KINDS:
        return probe.path.with_suffix(".tsv").is_file()
    if len(probe.lines) < 2 or "\t" in probe.lines[0][1].rstrip():
        return False
    clips = [_CLIP.fullmatch(line) for _, line in probe.lines[1:100]]
    return 2 * sum(bool(clip and media_kind(clip[1]) == "audio") for clip in clips) > len(clips)


def open_fairseq(probe: Probe, format: str) -> Manifest:
    """Open a list of clips, with the label file that was named or that suits the tokenizer."""
    encoding = probe.options.encoding
    named = probe.path.suffix[1:] if probe.path.suffix[1:] in _LABEL_KINDS else None
    table = InputFile.open_text(probe.path.with_suffix(".tsv"), encoding) if named else probe.text
    stem = Path(str(table.path).removesuffix(".gz"))
    kinds = filter(None, (*_LABEL_KINDS, probe.options.label_file))
    paths = {kind: stem.with_suffix(f".{kind}") for kind in kinds}
    labels = {
        kind: InputFile.open_text(path, encoding) for kind, path in paths.items() if path.is_file()
    }
    if not labels:
        raise InputError(
            f"{probe.name} is a fairseq list of clips, but no label file lies beside it",
            "Put its .ltr, .wrd or .phn file there, under the same name.",
        )
    if (wanted := probe.options.label_file) and not named:
        if wanted not in labels:
            raise InputError(
                f"the recipe trains on {stem.with_suffix(f'.{wanted}')}, which does not exist",
                f"Write that file, or pass --set task.labels={next(iter(labels))}.",
            )
        named = wanted
    splits_text = probe.options.tokenizer not in (None, "words")
    order = [named] if named else ["wrd", *_LABEL_KINDS] if splits_text else _LABEL_KINDS
    seen: dict[str, list[str]] = {column: [] for column in ("audio", "num_samples", *labels)}
    converter = Converter.bind(probe.name, seen, probe.options, {"text": order}, needed={"samples"})
    kind = converter.roles.get("text") or converter.roles["ids"]
    if kind not in labels:
        raise InputError(f"{kind} is not a label file", f"Choose from {', '.join(labels)}.")
    _check_counts(table, labels[kind])
    root = next(table.lines(), (1, ""))[1].strip()
    return probe.manifest(
        format,
        converter,
        partial(_shards, table, labels[kind], kind, converter),
        (f"labels are from {labels[kind].name}",),
        labels[kind],
        files=(table.path, *(file.path for file in labels.values())),
        size=table.size,
        tokenizer=None if kind == "wrd" else "words",
        media_folders=(root, ""),
        storage=FairseqPair(table, tuple(labels.values())),
    )


def _check_counts(table: InputFile, labels: InputFile) -> None:
    clips = max(_line_counts(table)[0] - 1, 0)
    least, most = _line_counts(labels)
    if not least <= clips <= most:
        raise InputError(
            f"{table.name} lists {counted(clips, 'clip')}, but {labels.name} has "
            f"{counted(most, 'line')}",
            "They are matched by position, so write the label file again from this list.",
        )


def _line_counts(file: InputFile) -> tuple[int, int]:
    """Return the file's number of lines, without and with its trailing blank lines."""
    filled = total = 0
    for chunk in file.chunks():
        if text := chunk.data.rstrip():
            filled = total + count_lines(text)
        total += chunk.line_count
    return filled, total


def _shards(
    table: InputFile, labels: InputFile, kind: str, converter: Converter
) -> Iterator[Shard]:
    def rows() -> Iterator[tuple[Row, int]]:
        texts = chain([""], (text for _, text in labels.lines()), repeat(""))
        for (number, line), text in zip(table.lines(), texts, strict=False):
            if number > 1 and (line.strip() or text.strip()):
                audio, tab, samples = line.partition("\t")
                values = {"audio": audio, "num_samples": samples, kind: text}
                problem = None if tab else "is not a path, a tab and a number of samples"
                yield Row(number, values, problem, table.name, line), len(line) + 1

    return row_shards(rows(), converter)
