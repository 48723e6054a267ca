"""Convert a manifest's own columns to those of `SCHEMA`. All formats go through this step."""

import re
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.ctc.counting import rows_of
from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import SCHEMA, ManifestOptions
from ctcaudit.manifests.parsing import number_columns
from ctcaudit.manifests.parsing.number_columns import (
    NUMBER_ROLES,
    normalize_sample_range,
    normalize_seconds,
    to_numbers,
    true_rows,
)
from ctcaudit.manifests.parsing.roles import (
    ROLE_NAMES,
    FirstValues,
    PreferredColumns,
    assign_roles,
    column_flag,
    looks_tokenized,
    plain_name,
)
from ctcaudit.util.wording import quoted, visible

Problems = dict[int, str]  # by row index; only a row's first problem is kept

_POSITIONS = {"crop_x", "crop_y", "channel"}  # a verdict on the length never depends on these
_NOT_SIZES = _POSITIONS | {"id", "recording", "text", "ids", "rate", "height", "side", "skip_mark"}
_BOUNDS = {"offset", "start", "end", "start_samples", "stop_samples", "crop_width", "crop_height"}
_PLACEHOLDER = r"^(\$\w+|\$?\{\w+\})[/\\]+"


class _HintedProblem(str):
    hint: str | None


def with_hint(problem: str, hint: str | None) -> str:
    """Return a row's problem with a remedy attached, which ends up in the `hint` column."""
    hinted = _HintedProblem(problem)
    hinted.hint = hint
    return hinted


def hint_of(problem: str | None) -> str | None:
    """Return the remedy that `with_hint` attached to a problem, if any."""
    return getattr(problem, "hint", None)


@dataclass(frozen=True)
class Converter:
    """Converts a manifest's cells to a table of `SCHEMA`, according to each column's role."""

    name: str
    roles: Mapping[str, str]  # role: column
    duplicates: tuple[tuple[str, str], ...] = ()  # (role, another column that must be equal)
    late: frozenset[str] = frozenset()  # roles that the first rows lack, but later ones may have
    needed: frozenset[str] = frozenset()  # sizes that its toolkit cannot load a row without
    integer_text: bool = False  # the user chose a column of integers as the transcript
    decimal_comma: bool = False
    decimals: int = 0  # of the durations
    placeholder: bool = False  # paths start with $name or {name}, which stands for --root
    embedded: bool = False  # the media is in the manifest, so a row needs no path
    tokenized_text: bool = False  # the transcripts look like tokens with spaces between
    encoding: str = "utf-8"  # of an Arrow column whose bytes are not UTF-8
    other_labels: tuple[str, ...] = ()  # unused columns of token ids
    extras: tuple[str, ...] = ()  # columns of SCHEMA that rows pass on unchanged
    notes: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def bind(
        cls,
        name: str,
        seen: FirstValues,
        options: ManifestOptions,
        preferred: PreferredColumns | None = None,
        decimal_comma: bool = False,
        needed: Collection[str] = (),
    ) -> "Converter":
        """Create a converter, inferring the roles and the number format from the first rows."""
        found, notes = assign_roles(name, seen, options, preferred or {})
        roles = {role: columns[0] for role, columns in found.items()}
        duplicates = tuple((role, each) for role, columns in found.items() for each in columns[1:])
        values = {role: list(seen[column]) for role, column in roles.items()}
        written = (str(value) for role in roles.keys() & NUMBER_ROLES for value in values[role])
        paths = (str(value) for value in values.get("audio", values.get("image", [])))
        placeholder = next(filter(None, (re.match(_PLACEHOLDER, path) for path in paths)), None)
        if placeholder:
            notes.append(f"{placeholder[1]} in paths stands for the folder that --root names")
        return cls(
            name,
            roles,
            duplicates,
            needed=frozenset(needed),
            integer_text={type(value) for value in values.get("text", [])} == {int},
            decimal_comma=decimal_comma or any(map(number_columns.shows_decimal_comma, written)),
            decimals=number_columns.written_decimals(
                values.get("duration", values.get("duration_ms", []))
            ),
            placeholder=bool(placeholder),
            tokenized_text=looks_tokenized(values.get("text", [])),
            other_labels=tuple(
                column
                for column in seen
                if plain_name(column) in (*ROLE_NAMES["ids"], "token_labels")
                and column not in roles.values()
            ),
            notes=tuple(notes),
        )

    def with_extras(self, *columns: str) -> "Converter":
        """Return a converter whose rows also pass on these columns of `SCHEMA`, unchecked."""
        return replace(self, extras=columns)

    def with_embedded(self, column: str | None) -> "Converter":
        """Return a converter for embedded media. `column` holds the bytes, or None skips them."""
        media = {"media": column} if column else {}
        return replace(self, roles={**self.roles, **media}, embedded=True)

    @property
    def inputs(self) -> dict[str, str]:
        """The manifest's columns that must be parsed, mapped to their roles."""
        return {column: role for role, column in (*self.duplicates, *self.roles.items())}

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The manifest's columns that hold the label. There are several if they are equal."""
        return tuple(column for column, role in self.inputs.items() if role in ("text", "ids"))

    @property
    def columns(self) -> frozenset[str]:
        """The names of the columns in the tables that `convert` returns."""
        empty = {column: pa.nulls(0, pa.string()) for column in self.inputs}
        table = self.convert(empty, pa.nulls(0, pa.int64()), {})
        return frozenset((*table.column_names, *self.extras))

    def convert(
        self,
        cells: Mapping[str, pa.Array],
        lines: pa.Array,
        problems: Problems,
        bad_cells: Mapping[str, Problems] | None = None,
    ) -> pa.Table:
        """Convert the columns named in `inputs`, given as strings or typed, to `SCHEMA`.

        `problems` holds the known problems of whole rows, and `bad_cells` those of single columns.
        """
        faults = {role: (bad_cells or {}).get(column, {}) for role, column in self.roles.items()}
        columns = {
            role: self._convert(role, column, cells[column], faults[role])
            for role, column in self.roles.items()
            if role not in self.late or cells[column].null_count < len(lines)
        }
        for role, duplicate in self.duplicates:
            other = self._convert(role, duplicate, cells[duplicate], {})
            self._compare(role, duplicate, columns[role], other, lines)
        for role in faults.keys() & _POSITIONS:
            faults[role].clear()
        if "side" in columns:  # A and B are the two sides of a phone call
            columns["channel"] = pc.index_in(columns["side"], pa.array(["A", "B"])).cast(pa.int64())
        gaps: Problems = {}
        self._require_values(columns, faults, gaps)
        normalize_seconds(columns, self.decimals, gaps)
        normalize_sample_range(columns, gaps)
        columns["line"] = lines
        columns |= self._fault_columns(problems, faults, gaps, columns)
        return pa.table({name: columns[name] for name in SCHEMA.names if name in columns})

    def _fault_columns(
        self,
        problems: Problems,
        faults: Mapping[str, Problems],
        gaps: Problems,
        columns: Mapping[str, pa.Array],
    ) -> dict[str, pa.Array]:
        """Build the `problem`, `hint`, `unread` and `unbounded` columns.

        An unreadable size goes to `unread` and not to `problem`, since the verdict may not need it.
        """
        first, count = dict(ChainMap(problems, *faults.values(), gaps)), len(columns["line"])
        sizes = NUMBER_ROLES.keys() - self.needed
        bad = set(problems).union(gaps, *(faults[role] for role in faults.keys() - sizes))
        hints = {row: hint for row in bad if (hint := hint_of(first[row]))}
        found = {"problem": _problem_column({row: first.pop(row) for row in bad}, count)}
        if hints:
            found["hint"] = _problem_column(hints, count)
        if first:
            unbounded = np.zeros(count, bool)
            unbounded[[row for role in faults.keys() & _BOUNDS for row in faults[role]]] = True
            unbounded[list(faults.get("rate", ()))] = True
            if "offset" in columns:  # a segment's duration is its end
                rows = [*faults.get("duration", ()), *faults.get("duration_ms", ())]
                unbounded[rows] |= columns["offset"].is_valid().to_numpy(False)[rows]
            unbounded[list(bad)] = False
            found["unread"] = _problem_column(first, count)
            found["unbounded"] = pa.array(unbounded, mask=~unbounded)
        return found

    def _convert(self, role: str, column: str, values: pa.Array, problems: Problems) -> pa.Array:
        if role in NUMBER_ROLES:
            converted, faults = to_numbers(values, NUMBER_ROLES[role], self.decimal_comma)
            for row, fault in faults.items():
                value = str(values[row].as_py()).removesuffix(".0")  # Arrow reads JSON's 7 as 7.0
                problems.setdefault(row, f"{column} {shown(value)} {fault}")
            return converted
        if role == "ids":
            return _token_ids(column, values, problems)
        if role == "media":
            return values.cast(pa.large_binary())
        values = values.cast(pa.string())
        if role == "text":
            return values
        if self.placeholder and role != "id":
            values = pc.replace_substring_regex(values, _PLACEHOLDER, "")
        return pc.if_else(pc.equal(values, ""), None, values) if has_empty(values) else values

    def _compare(
        self, role: str, duplicate: str, first: pa.Array, second: pa.Array, lines: pa.Array
    ) -> None:
        if first.equals(second):
            return
        pairs = zip(first.to_pylist(), second.to_pylist(), lines.to_pylist(), strict=True)
        for one, other, line in pairs:
            if one != other and None not in (one, other):
                column = self.roles[role]
                raise InputError(
                    f"{self.name}{f':{line}' if line else ''}: columns {column} and {duplicate} "
                    f"could both be the {role}, and they differ: {shown(one)} and {shown(other)}",
                    f"Choose one: {column_flag(role, column)} or {column_flag(role, duplicate)}.",
                )

    def _require_values(
        self, columns: Mapping[str, pa.Array], faults: Mapping[str, Problems], problems: Problems
    ) -> None:
        """Add to `problems` the rows with no label, or with no value in the only size column."""
        sizes = [role for role in self.roles if role not in _NOT_SIZES | self.late]
        only_size = sizes if len(sizes) == 1 and not self.embedded else []
        for role in ["text" if "text" in columns else "ids", *only_size]:
            if columns[role].null_count:
                for row in set(true_rows(columns[role].is_null())) - faults[role].keys():
                    problems.setdefault(row, f"has no value for {self.roles[role]}")


def shown(value: object) -> str:
    """Quote and shorten a user's value for a message."""
    return quoted(visible(str(value)[:100]), 40)


def has_empty(values: pa.Array) -> bool:
    """Return whether a string column has an empty value or a null."""
    offsets = np.frombuffer(values.buffers()[1], np.int32)[values.offset :][: len(values) + 1]
    return bool((offsets[1:] == offsets[:-1]).any())


def _problem_column(problems: Problems, count: int) -> pa.Array:
    if not problems:
        return pa.nulls(count, pa.string())
    return pa.array([problems.get(row) for row in range(count)], pa.string())


def _token_ids(column: str, values: pa.Array, problems: Problems) -> pa.Array:
    """Convert lists of integers, or strings such as `1 2 3` and `[1, 2, 3]`, to lists of ids."""
    if not pa.types.is_nested(values.type):
        text = pc.replace_substring(values.cast(pa.string()), ",", " ")
        text = pc.ascii_trim(text, "[]() \t\r\n\v\f")
        values = pc.ascii_split_whitespace(text)
        if has_empty(text):
            values = pc.if_else(pc.equal(text, ""), pa.scalar([], values.type), values)
    items = pc.list_flatten(values)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    offsets = np.concatenate(([0], np.cumsum(lengths)))
    ids, faults = to_numbers(items, number_columns.TOKEN_ID)
    missing = np.array(values.is_null().to_numpy(zero_copy_only=False))
    if ids.null_count:
        bad_items = np.array(true_rows(ids.is_null()))
        rows, first = np.unique(rows_of(bad_items, offsets), return_index=True)
        for row, item in zip(rows.tolist(), bad_items[first].tolist(), strict=True):
            fault = faults.get(item, "is not a number")
            problems.setdefault(row, f"{shown(items[item].as_py())} in {column} {fault}")
        kept = ~np.isin(np.arange(len(values)), rows)
        ids = ids.filter(pa.array(np.repeat(kept, lengths)))
        offsets = np.concatenate(([0], np.cumsum(lengths * kept)))
        missing |= ~kept
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), ids, mask=pa.array(missing))
