"""LJSpeech: `id|transcript|normalised transcript`, with no header and no quoting."""

from collections import Counter
from functools import partial

from ctcaudit.manifests.formats.common import open_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.util.wording import counted


def is_ljspeech(probe: Probe) -> bool:
    """Return whether most lines are an id and one or two transcripts, separated by `|`."""
    rows = [fields for _, line in probe.lines if len(fields := line.split("|")) == 3]
    raw, normalised = (sum(len(fields[column]) for fields in rows) for column in (1, 2))
    if 2 * normalised < raw:  # column 3 is a speaker or a language, not the same words again
        return False
    return probe.most_lines(lambda line: _fits(line) or set(line) == {"|"})


def _fits(line: str) -> bool:
    """Return whether a line has LJSpeech's form. Lists with a speaker column need --columns."""
    key, *texts = line.split("|")
    if len(key.split()) != 1 or set(key) & set(',"') or key.endswith((" ", "\t")):
        return False
    if all(text.startswith(" ") for text in texts):
        return False
    if len(texts) == 2:
        return not media_kind(key) and not any(text.strip().isdigit() for text in texts[1:])
    return len(texts) == 1 and media_kind(key) != "image"


def open_ljspeech(probe: Probe, format: str) -> Manifest:
    """Open an LJSpeech list. The label is the normalised transcript, if there is one."""
    widths = Counter(line.count("|") + 1 for _, line in probe.lines)
    width = 3 if widths[3] >= widths[2] else 2
    notes: tuple[str, ...] = ()
    if width == 3 and "text" not in probe.options.roles:
        notes = ("labels are column 3, the normalised text; --column text=raw takes column 2",)
    has_suffix = any(media_kind(line.partition("|")[0]) for _, line in probe.lines)
    return open_lines(
        probe,
        format,
        partial(_parse, width),
        notes,
        {"text": ["normalised", "raw"]},
        delimiter="|",
        media_folders=("wavs", ""),
        media_suffixes=() if has_suffix else (".wav",),
    )


def _parse(width: int, line: str) -> dict[str, str] | None:
    fields = line.split("|")
    if not any(fields):
        return None
    if len(fields) != width:
        raise BadRow(f"has {counted(len(fields), 'field')}, not {width}")
    return dict(zip(("id", "raw", "normalised"), fields, strict=False)) | {"audio": fields[0]}
