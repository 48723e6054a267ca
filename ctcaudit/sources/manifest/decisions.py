"""--decisions: find the one row that each decision is about, and apply it as the rows are read.

Whether a row is the only one that fits is known only once all have been seen, so the manifests
are read twice.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.labels.plain import read_ids
from ctcaudit.manifests import Manifest, ManifestOptions, Shard, open_manifests
from ctcaudit.report.findings import Finding
from ctcaudit.sources.manifest.decisions_file import ACTIONS, Decision, read_decisions
from ctcaudit.sources.manifest.rows import label_texts, row_places
from ctcaudit.sources.manifest.settings import Part
from ctcaudit.util.columns import one_array
from ctcaudit.util.wording import URL, quoted, redact_urls

_PART_OF_A_FILE = ("offset", "offset_samples", "crop_width")
_FILE_STEM = r"^.*[/\\]|\.[^./\\]*$"  # removing this leaves a path's name without its extension


class _Row(NamedTuple):
    """A manifest row whose id, transcript, line or media matches some decision."""

    part: Part
    place: tuple[int, int, int]  # the numbers of its manifest and shard, and its row in the shard
    number: int  # in its manifest, from 0
    name: str | None
    file: str
    line: int | None
    text: str
    media: str | None
    has_own_name: bool  # False if other rows may well have the same name
    is_readable: bool


class _RowIndex:
    """An index of manifest rows by name, line, transcript and media file."""

    def __init__(self, rows: Iterable[_Row]) -> None:
        self._rows: defaultdict[tuple[object, ...], list[_Row]] = defaultdict(list)
        self._copies: Counter[tuple[str, str | None, str]] = Counter()
        for row in rows:
            self._copies[row.file, row.name, row.text] += 1
            self._rows["name", row.name].append(row)
            self._rows["line", row.name, str(row.line or row.number)].append(row)
            self._rows["text", row.name, row.text].append(row)
            self._rows["media", _stem(row.media or "")].append(row)
            self._rows["place", row.file, str(row.line), row.text].append(row)

    def at_place(self, decision: Decision) -> _Row | None:
        """Return the row with the decision's file, line and transcript, whatever its id."""
        rows = self._rows["place", decision["file"], decision["line"], decision["label"]]
        return rows[0] if rows else None

    def copies_of(self, row: _Row) -> int:
        """Return how many rows have the same file, name and transcript as `row`."""
        return self._copies[row.file, row.name, row.text]

    def named_by(self, decision: Decision) -> list[_Row]:
        """Return the rows that a decision may be about, for the caller to narrow down.

        Those are the rows with its id or, for a decision from training, its media file. Rows
        without an id are found by their line or transcript. If the row at the decision's line has
        its id and transcript, the other rows with that id are left out.
        """
        rows, media = self._rows, decision["media"]
        if _is_from_training(decision):
            return [row for row in rows["media", _stem(media)] if _has_media(row, media)]
        # The id of a row without a name is its index, which shifts.
        is_index = not rows["name", decision["id"]] and re.fullmatch("[0-9]*", decision["id"])
        name = None if is_index else decision["id"]
        at_line = rows["line", name, decision["line"] or decision["id"]]
        if decision["line"] and any(
            _has_label(row, decision) and _is_at(row, decision, alone=False) for row in at_line
        ):
            return at_line  # thousands of segments may share a name
        if not is_index:
            return rows["name", name]
        texts = {decision["label"], decision["correction"] or decision["label"]}
        found = [*at_line, *(row for text in texts for row in rows["text", None, text])]
        return list({row.place: row for row in found}.values())


class Decisions:
    """The decisions of one file, matched to the rows of a dataset.

    given: every decision in the file.
    stale: a warning for each decision that matches no single row.
    """

    def __init__(self, path: Path, parts: Sequence[Part], reading: ManifestOptions) -> None:
        self.path, self.given = path, read_decisions(path)
        self.stale: list[Finding] = []
        self._files = {os.path.realpath(each) for part in parts for each in part.manifest.files}
        self._applied: dict[tuple[int, int, int], tuple[_Row, Decision]] = {}
        self._new_texts = {each["correction"] for each in self.given if each.action == "correct"}
        self._index = index = _RowIndex(_candidates(parts, self.given))
        self._index_of = cache(partial(_index_of_file, parts[0], reading, self.given))
        for decision in self.given:
            named = index.named_by(decision)
            if not named and (row := index.at_place(decision)):  # a spreadsheet turns 007 into 7
                self._add_stale(
                    decision, f"the row at its line has the id {quoted(row.name or '')}"
                )
            else:
                self._decide(decision, named)

    @property
    def counts(self) -> dict[str, int]:
        """Return how many decisions of each kind are applied."""
        actions = [decision.action for _, decision in self._applied.values()]
        return {action: actions.count(action) for action in ACTIONS}

    @property
    def corrections(self) -> dict[int, str]:
        """Return each corrected transcript by its row's index, for a dataset of one manifest."""
        applied = self._applied.values()
        return {row.number: each["correction"] for row, each in applied if each.action == "correct"}

    def apply(self, parts: Sequence[Part]) -> list[Part]:
        """Return `parts` with readers that apply the decisions to the rows as they read them."""
        edits: list[dict[int, dict[int, Decision]]] = [{} for _ in parts]
        for (part, shard, row), (_, decision) in self._applied.items():
            edits[part].setdefault(shard, {})[row] = decision
        return [
            part._replace(
                manifest=replace(part.manifest, shards=partial(_shards, part.manifest, own))
            )
            for part, own in zip(parts, edits, strict=True)
        ]

    def _decide(self, decision: Decision, named: list[_Row]) -> None:
        """Choose which of the `named` rows a decision is about, or record why it is stale."""
        labelled = [row for row in named if _has_label(row, decision)]
        found = labelled
        one_per_file = {row.file: row for row in labelled}.values()
        if labelled and all(self._has_lost_a_copy(row, decision) for row in one_per_file):
            corrected = labelled[0]._replace(text=decision["correction"])
            if decision.action == "correct" and not self._index.copies_of(corrected):
                self._add_stale(decision, "several rows fitted it, and one of them is gone")
            return
        if len(found) > 1 or (found and self._needs_place(found[0], decision, named)):
            found = [row for row in found if _is_at(row, decision, alone=len(labelled) == 1)]
        if len(found) != 1:
            if reason := self._why_stale(decision, named, labelled):
                self._add_stale(decision, reason)
            return
        [row] = found
        if decision.action == "correct" and not row.is_readable:
            self._add_stale(decision, "the row cannot be read, so fix it in the manifest")
            return
        if decision.action == "correct" and "ids" in row.part.manifest.columns:
            for problem in read_ids(pa.array([decision["correction"]]))[2].values():
                raise InputError(
                    f"{self.path}:{decision.line}: the correction {problem}",
                    f"{row.file} holds ids, so correct it with ids.",
                )
        _, earlier = self._applied.get(row.place, (row, decision))
        if (earlier.action, earlier["correction"]) != (decision.action, decision["correction"]):
            self._add_stale(earlier, f"line {decision.line} decides about the same row")
        self._applied[row.place] = row, decision

    def _is_elsewhere(self, decision: Decision) -> bool:
        """Return whether the decision was made on a manifest that is not being checked now.

        That is the case when checking its clean copy, or another split.
        """
        file = decision["file"]
        return os.path.isfile(file) and os.path.realpath(file) not in self._files

    def _has_lost_a_copy(self, row: _Row, decision: Decision) -> bool:
        """Return whether fewer rows have this row's id and transcript than at the review.

        The reviewed row may be the one that was removed, so the decision is not applied to those
        that are left.
        """
        if decision.action == "keep":
            return False
        reviewed = int(decision["copies"]) if decision["copies"].isdecimal() else 0
        if not reviewed and self._is_elsewhere(decision):
            file = decision["file"]
            reviewed = self._index_of(file).copies_of(row._replace(file=file))
        return self._index.copies_of(row) < reviewed

    def _needs_place(self, row: _Row, decision: Decision, named: list[_Row]) -> bool:
        """Return whether `row`, the only one with the right id and text, must match by line too.

        It must if another row could have had that id and transcript. Otherwise a second run, over
        the clean copy, could drop or correct the wrong sample.
        """
        if decision.action == "keep" or _is_from_training(decision):
            return False
        is_repeat = "duplicate-" in decision["codes"]
        if decision["copies"] == "1" and row.text not in self._new_texts:  # it was unique
            is_same_file = os.path.realpath(decision["file"]) == os.path.realpath(row.file)
            if is_same_file or (row.name and not is_repeat):
                return False
        others = (each.text for each in named if each is not row)
        is_copy_corrected = decision.action == "correct" and decision["correction"] in others
        return is_repeat or is_copy_corrected or not row.has_own_name

    def _why_stale(self, decision: Decision, named: list[_Row], labelled: list[_Row]) -> str:
        """Return why a decision matches no single row, or "" if that needs no warning.

        It needs none if the decision was applied before, or is about another manifest. `labelled`
        are those of the `named` rows that have the reviewed transcript.
        """
        is_correction, is_elsewhere = decision.action == "correct", self._is_elsewhere(decision)
        if is_correction and any(row.text == decision["correction"] for row in named):
            return ""
        is_gone = decision.action == "drop" and is_elsewhere
        if len(labelled) > 1 and not is_gone:
            return f"{len(labelled):,} rows fit it, and its file and line do not pick out one"
        if labelled and not is_gone:
            return "the row with that transcript is at another place, and may be another sample"
        changed = [row for row in named if row.has_own_name and row not in labelled]
        is_same_row = is_correction or not (is_elsewhere or "duplicate-" in decision["codes"])
        if changed and is_same_row:
            now, then = quoted(changed[0].text), quoted(decision["label"])
            return f"its transcript is {now}, and the one that was reviewed is {then}"
        if not (is_correction or any(_is_at(row, decision, alone=False) for row in named)):
            return ""
        return "" if is_elsewhere else "no row has that id and transcript"

    def _add_stale(self, decision: Decision, reason: str) -> None:
        name = decision["media"] if _is_from_training(decision) else decision["id"]
        message = f"the decision to {decision.action} {quoted(name, 200)} is not applied: {reason}"
        subject = f"{decision.action}\n{name}\n{decision['label']}"
        file, line = str(self.path), decision.line
        self.stale.append(Finding("stale-decision", message, file=file, line=line, subject=subject))


def _index_of_file(
    like: Part, reading: ManifestOptions, decisions: Sequence[Decision], file: str
) -> _RowIndex:
    """Return the index of a manifest outside the dataset, or an empty one if it is unreadable."""
    try:
        parts = [like._replace(manifest=each) for each in open_manifests([file], reading)]
        return _RowIndex(_candidates(parts, decisions))
    except InputError:
        return _RowIndex([])


def _candidates(parts: Sequence[Part], decisions: Sequence[Decision]) -> Iterator[_Row]:
    """Yield the rows that share an id, a media file, or a text or line with some decision."""

    def values(*columns: str) -> pa.Array:
        return pa.array([each[name] for each in decisions for name in columns], pa.string())

    ids, texts, lines = values("id"), values("label", "correction"), values("line", "id")
    stems = [_stem(each["media"]) for each in decisions if _is_from_training(each)]
    for number, part in enumerate(parts):
        start, kind = 0, part.settings.kind
        for shard_number, shard in enumerate(part.manifest.shards()):
            if not len(rows := shard.read()):
                continue
            names = row_places(part.manifest.name, rows).names
            names = pa.nulls(len(rows), pa.string()) if names is None else names
            if pc.any(pc.match_substring(names, "://")).as_py():  # as reports show them
                names = pc.replace_substring_regex(names, URL, r"://\1")
            labels = label_texts(rows).fill_null("")
            line = pc.coalesce(rows["line"], pa.array(np.arange(start, start + len(rows))))
            has_line = np.asarray(pc.is_in(line.cast(pa.string()), lines))
            has_text = np.asarray(pc.is_in(labels, texts))
            wanted = np.asarray(pc.is_in(names, ids)) | (has_line & has_text)
            wanted |= np.asarray(names.is_null()) & (has_line | has_text)
            if stems and kind in rows.column_names:
                own = pc.replace_substring_regex(rows[kind], _FILE_STEM, "")
                wanted |= np.asarray(pc.is_in(own, pa.array(stems)))
            positions = np.flatnonzero(wanted)
            columns = {"id", "file", "line", "problem", kind, *_PART_OF_A_FILE}
            chosen = rows.select([name for name in rows.column_names if name in columns])
            for row, cells in zip(
                positions.tolist(), chosen.take(positions).to_pylist(), strict=True
            ):
                is_whole_file = all(cells.get(name) is None for name in _PART_OF_A_FILE)
                yield _Row(
                    part,
                    (number, shard_number, row),
                    start + row,
                    names[row].as_py(),
                    cells.get("file") or part.manifest.name,
                    cells["line"],
                    labels[row].as_py(),
                    cells.get(kind),
                    bool(cells.get("id") or (cells.get(kind) and is_whole_file)),
                    cells["problem"] is None,
                )
            start += len(rows)


def _is_from_training(decision: Decision) -> bool:
    """Return whether a decision comes from `run --rank`, and so names media but no manifest."""
    return bool(decision["media"] and not decision["file"])


def _stem(path: str) -> str:
    return re.sub(_FILE_STEM, "", path)


def _has_media(row: _Row, media: str) -> bool:
    """Return whether the row's media file is `media`.

    If `media` does not exist here, it is enough that it ends with the row's path.
    """
    assert row.media is not None
    suffixes = row.part.manifest.media_suffixes or ("",)
    if not os.path.exists(media):
        endings = ("/" + os.path.normpath(row.media + each).lstrip("/\\") for each in suffixes)
        return Path("/", media).as_posix().endswith(tuple(e.replace("\\", "/") for e in endings))
    paths = (
        os.path.join(prefix, os.path.expanduser(row.media)) + suffix
        for locator in row.part.settings.locators
        for prefix, suffix in locator.forms
    )
    return os.path.realpath(media) in map(os.path.realpath, paths)


def _has_label(row: _Row, decision: Decision) -> bool:
    """Return whether the row's transcript is the one that was reviewed.

    The page of release 0.2.0 exported the tokenized label, or none, and a page about a training
    run may know no more. That identifies a row to keep or drop, but cannot be corrected.
    """
    label = decision["label"]
    if label in (row.text, redact_urls(row.text)):
        return True
    if decision.action == "correct" or (decision["format"] and not _is_from_training(decision)):
        return False
    if not label:
        return bool(decision["codes"])
    pieces = re.split(r"(?i)<unk>|\[unk\]", label)
    tokenized = "".join(row.part.settings.labeler.encode([row.text]).tokens(0))
    is_alike = fnmatchcase(_letters(row.text), "*".join(map(_letters, pieces)))
    return is_alike or _letters(tokenized) == _letters(label)


def _letters(text: str) -> str:
    """Return the letters and digits of a text, without case or accents."""
    plain = unicodedata.normalize("NFKD", text.replace("<space>", "")).casefold()
    return "".join(filter(str.isalnum, plain))


def _is_at(row: _Row, decision: Decision, *, alone: bool) -> bool:
    """Return whether the row is at the file and line that the decision states, if any.

    `alone` says that no other row has the decision's id and transcript. The row then also matches
    if the reviewed file has been renamed, or has no line numbers.
    """
    file, line = decision["file"], decision["line"]
    if os.path.exists(file):
        if os.path.realpath(file) != os.path.realpath(row.file):
            return False
    elif file and not alone and os.path.basename(file) != os.path.basename(row.file):
        return False
    if line and row.line is not None:
        return line == str(row.line)
    return alone or row.name is not None or decision["id"] == str(row.number)


def _shards(manifest: Manifest, edits: Mapping[int, Mapping[int, Decision]]) -> Iterator[Shard]:
    for number, shard in enumerate(manifest.shards()):
        if number in edits:
            shard = shard._replace(read=partial(_read_decided, shard, edits[number]))
        yield shard


def _read_decided(shard: Shard, decisions: Mapping[int, Decision]) -> pa.Table:
    """Parse a shard, correct its rows, and add the columns `decision` and `original_text`.

    A dropped row loses its label, so that its tokens are not counted.
    """
    rows = shard.read()
    name = "ids" if "ids" in rows.column_names else "text"
    actions: list[str | None] = [None] * len(rows)
    labels = rows[name].to_pylist()
    for row, decision in decisions.items():
        actions[row] = decision.action
        text = decision["correction"] if decision.action == "correct" else ""
        if decision.action != "keep":
            labels[row] = text if name == "text" else read_ids(pa.array([text]))[0].tolist()
    original = one_array(label_texts(rows))
    rows = rows.set_column(rows.column_names.index(name), name, pa.array(labels, rows[name].type))
    rows = rows.append_column("decision", pa.array(actions, pa.string()))
    return rows.append_column("original_text", original)
