"""A file with no header whose columns, named by `--columns`, are separated by white space."""

from functools import partial

from ctcaudit.manifests.formats.delimited import no_header
from ctcaudit.manifests.formats.line_files import open_lines
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import BadRow
from ctcaudit.util.wording import counted


def is_spaced(probe: Probe) -> bool:
    """`--columns` was given, and no delimiter fits it."""
    return bool(probe.options.header) and probe.header is None


def open_spaced(probe: Probe, format: str) -> Manifest:
    """The last column takes the rest of the line."""
    names = probe.options.header

    def fits(line: str) -> bool:
        fields = line.split(None, len(names) - 1)
        return len(fields) == len(names) and not set(",;|") & set("".join(fields[:-1]))

    if not names or "\t" in probe.lines[0][1] or not probe.most_lines(fits):
        raise no_header(probe)
    notes = ("columns are split at white space; the last takes the rest of the line",)
    return open_lines(probe, format, partial(_parse, names), notes, delimiter=" ")


def _parse(names: tuple[str, ...], line: str) -> dict[str, str]:
    fields = line.split(None, len(names) - 1) if len(names) > 1 else [line]
    if len(fields) < len(names) - 1:
        raise BadRow(f"has {counted(len(fields), 'field')}, not {len(names)}")
    return dict(zip(names, [*fields, ""], strict=False))
