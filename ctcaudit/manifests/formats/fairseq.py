"""fairseq's wav2vec lists, with labels in files beside them, and its speech-to-text tables."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.manifests.formats.common import open_lines
from ctcaudit.manifests.formats.delimited import has_columns, is_tsv, no_header
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import InputFile, count_lines
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow, Row, parse_lines, row_shards
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.manifests.writing.storage import FairseqPair
from ctcaudit.util.wording import counted

_LABEL_KINDS = ("ltr", "wrd", "phn")
_CLIP = re.compile(r"([^\t]+)\t\d+\s*")
_CELL = re.compile(r"((?:[^\t\\]|\\.)*+)\t")
_ESCAPE = re.compile(r"\\(.)")
_SLICE = re.compile(r"(.+):(\d{1,18}):(\d{1,18})", re.ASCII)


def is_fairseq(probe: Probe) -> bool:
    """Return whether the file is a root folder followed by clips, or such a list's label file."""
    if probe.path.suffix[1:] in _LABEL_KINDS:
        return probe.path.with_suffix(".tsv").is_file()
    if len(probe.lines) < 2 or "\t" in probe.lines[0][1].rstrip():
        return False
    clips = [_CLIP.fullmatch(line) for _, line in probe.lines[1:100]]
    return 2 * sum(bool(clip and media_kind(clip[1]) == "audio") for clip in clips) > len(clips)


def open_fairseq(probe: Probe) -> Manifest:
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
        converter,
        partial(_shards, table, labels[kind], kind, converter),
        (f"labels are from {labels[kind].name}",),
        labels[kind],
        files=(table.path, *(file.path for file in labels.values())),
        size=table.size,
        tokenizer=None if kind == "wrd" else "words",
        media_folders=(root, ""),
        storage=FairseqPair(table, tuple(labels.values()), labels[kind]),
        other_labels=tuple(file.path.name for name, file in labels.items() if name != kind),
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
    def rows() -> Iterator[Row]:
        texts = chain([""], (text for _, text in labels.lines()), repeat(""))
        for (number, line), text in zip(table.lines(), texts, strict=False):
            if number > 1 and (line.strip() or text.strip()):
                audio, tab, samples = line.partition("\t")
                values = {"audio": audio, "num_samples": samples, kind: text}
                problem = None if tab else "is not a path, a tab and a number of samples"
                yield Row(number, values, problem, table.name, line, len(line) + 1)

    return row_shards(rows(), converter)


def is_fairseq_s2t(probe: Probe) -> bool:
    """Return whether the header has the columns of fairseq's speech-to-text tables."""
    return has_columns(probe, "id", "audio", "n_frames", "tgt_text") and is_tsv(probe)


def open_fairseq_s2t(probe: Probe) -> Manifest:
    """Open a speech-to-text TSV, which has backslash escapes and no quoting.

    `n_frames` counts feature frames or samples. It is used only if `audio` cannot be measured.
    """
    if probe.header is None:
        raise no_header(probe)
    names, skip = probe.header.names, probe.header.lines
    rows = parse_lines(((n, line) for n, line in probe.lines if n > skip), partial(_cells, names))
    audio = next((row.values["audio"] for row in rows if "audio" in row.values), "")
    preferred = {"text": ["tgt_text"], "start_samples": ["start"], "stop_samples": ["stop"]}
    notes, files = [], [probe.binary.path]
    if audio.partition(".zip:")[1] or audio.endswith(".npy"):
        preferred["audio"] = []  # features, or a place in an archive
        stored = _SLICE.fullmatch(audio)
        places = (probe.text.folder / stored[1], Path(stored[1])) if stored else ()
        files += [path for path in places if os.path.isfile(path)][:1]
        if role := _unit_of_n_frames(stored, files[1:]) if stored else "features":
            preferred[role] = ["n_frames"]
    if "src_text" in names and "text" not in probe.options.roles:
        notes.append("labels are tgt_text; in a translation set, pass --column text=src_text")
    parse = partial(_parse_s2t, names)
    return open_lines(
        probe, parse, tuple(notes), preferred, skip, _escape, delimiter="\t", files=tuple(files)
    )


def _unit_of_n_frames(stored: re.Match[str], archives: list[Path]) -> str | None:
    """Return "features" or "samples" by the archive's content or else its name, or None."""
    for path in archives:
        with suppress(OSError, ValueError), open(path, "rb") as file:
            file.seek(int(stored[2]))
            if magic := file.read(6):
                return "features" if magic == b"\x93NUMPY" else "samples"
    name = Path(stored[1]).name
    return "features" if "fbank" in name else "samples" if re.search("flac|wav", name) else None


def _cells(names: tuple[str, ...], line: str) -> dict[str, str]:
    cells = line.split("\t")
    if "\\" in line:
        cells = [_ESCAPE.sub(r"\1", cell) for cell in _CELL.findall(line + "\t")]
    if len(cells) != len(names):
        raise BadRow(f"has {counted(len(cells), 'field')}, not {len(names)}")
    return dict(zip(names, cells, strict=True))


def _parse_s2t(names: tuple[str, ...], line: str) -> dict[str, str]:
    row = _cells(names, line)
    part = _SLICE.fullmatch(row.get("audio", ""))
    if part and not part[1].endswith(".zip"):  # clip.wav:first sample:number of samples
        row |= {"audio": part[1], "start": part[2], "stop": str(int(part[2]) + int(part[3]))}
    return row


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\t", "\\\t")
