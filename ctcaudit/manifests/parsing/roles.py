"""Infer each column's role, such as transcript or duration, from its name and first values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import ManifestOptions
from ctcaudit.util.wording import quote_word, quoted, visible

FirstValues = Mapping[str, Sequence[Any]]  # the first values of each column
# A toolkit's column names for each role. The first one present is used; an empty list disables it.
PreferredColumns = Mapping[str, Sequence[str]]

ROLE_NAMES: dict[str, tuple[str, ...]] = {
    "id": ("id", "utt_id", "key", "uid"),
    "text": (
        *("text", "transcript", "transcription", "sentence", "label"),
        *("words", "wrd", "tgt_text", "txt"),
    ),
    "ids": ("labels", "token_ids", "targets"),
    "frames": ("frames", "output_length", "output_frames", "logit_length"),
    "audio": ("audio", "audio_filepath", "wav", "wav_filename"),
    "image": ("image", "image_path", "img"),
    "duration": ("duration",),
    "duration_ms": ("duration_ms",),
    "offset": ("offset",),
    "start": ("start",),
    "end": ("end",),
    "samples": ("num_samples",),
    "rate": ("sample_rate", "sampling_rate"),
    "features": ("feature_frames",),
    "width": ("width",),
    "height": ("height",),
}
RECORDING = "__recording__"  # the column in which a reader gives the role `recording`
PATH_NAMES = ("path", "filename", "file_name")  # audio or image, by the values' extensions
UNCLEAR_LENGTHS = ("n_frames", "num_frames", "length", "input_length")
KNOWN_NAMES = frozenset(PATH_NAMES + UNCLEAR_LENGTHS).union(*ROLE_NAMES.values())

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".webm", ".mp4", ".sph"),
    *(".aif", ".aiff", ".au", ".caf", ".w64", ".wma", ".amr"),
)
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pbm", ".pgm", ".ppm"),
    *(".jp2", ".avif", ".jfif"),
)

_SIZE_ROLES = {"audio", "image", "frames", "samples", "features", "duration", "duration_ms"}
_FEWEST_SAMPLES = 4000  # frame counts are usually below this, and sample counts above
_ID_LIST = re.compile(r"[\[(]?[\d\s,.+-]*[\])]?", re.ASCII)
_TIME_UNIT = r"(_?(time|s|secs?|seconds?|ms|samples?))*"
_STARTS = re.compile(rf"(seg(ment)?_)?(start|begin|offset){_TIME_UNIT}")
_ENDS = re.compile(rf"(seg(ment)?_)?(end|stop){_TIME_UNIT}")
_ORIGINS = ({"x", "y"}, {"left", "top"})
_OTHER_BOXES = {"w", "right", "x0", "x1", "x2", "xmin", "x_min", "xmax", "x_max", "box", "bbox"}
_ID_SEPARATOR = re.compile(r"\d[\s,]+[+-]?\d|\[")


def parse_roles(pairs: Iterable[str]) -> dict[str, str]:
    """Parse `--column ROLE=NAME` values into a mapping. An empty NAME leaves the role unused."""
    roles = {}
    for pair in pairs:
        role, equals, column = pair.partition("=")
        if not equals:
            raise InputError(f"--column {pair} is not ROLE=NAME", "Write --column text=sentence.")
        roles[role.strip().lower()] = column
    return roles


def column_flag(role: str, column: str) -> str:
    """Return the `--column` flag that gives a column a role, quoted for a shell.

    >>> column_flag("text", "My Caption")
    "--column 'text=My Caption'"
    """
    return f"--column {quote_word(f'{role}={visible(column)}')}"


def is_internal(column: str) -> bool:
    """Return whether a reader invented the column's name, so that messages should omit it."""
    return column.startswith("__") and column.endswith("__")


@lru_cache(4096)  # rows in memory ask for each of their keys
def plain_name(column: str) -> str:
    """Return a column's name in lower case, with underscores for spaces and dashes."""
    return re.sub(r"[\s-]+", "_", column.strip().lower())


def may_have_role(column: str, options: ManifestOptions) -> bool:
    """Return whether a column has a known name, or one that the user gave a role."""
    name, chosen = plain_name(column), map(plain_name, options.roles.values())
    return name in KNOWN_NAMES or name.endswith("_file_name") or name in chosen


def media_kind(path: object) -> str | None:
    """Return "audio" or "image" according to a path's extension, or None for other values."""
    path = path.get("path") if isinstance(path, dict) else path
    name = path.rstrip().lower() if isinstance(path, str) else ""
    if name.endswith(AUDIO_SUFFIXES):
        return "audio"
    return "image" if name.endswith(IMAGE_SUFFIXES) else None


def assign_roles(
    name: str, seen: FirstValues, options: ManifestOptions, preferred: PreferredColumns
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the columns for each role, and notes on columns that were left unused.

    If a role has several columns, `Converter` later checks that they are equal.
    """
    chosen = _chosen_columns(name, seen, options)
    free = [column for column in seen if column not in chosen.values()]
    roles = _recognised_columns(free, seen, preferred, by_role=bool(options.header))
    roles |= {role: [column] if column else [] for role, column in chosen.items()}
    roles = {role: columns for role, columns in roles.items() if columns}
    notes = _choose_label(name, roles, seen, options, chosen)
    has_size = (roles.keys() | chosen.keys()) & _SIZE_ROLES
    if not has_size and _looks_like_sample_counts(seen.get("input_length", [])):
        roles["samples"] = ["input_length"]
    _choose_times(roles, chosen)
    used = {column for columns in roles.values() for column in columns}
    notes += _check_segment_columns(name, seen, roles, chosen, preferred)
    notes += _choose_crop(name, seen, roles, chosen)
    prepared = seen.keys() & {"input_values", "input_features"}
    if not (prepared or roles.keys() & {"frames", "samples", "features", "duration"}):
        notes += [
            f"column {column} is not used, as its unit differs between toolkits: say which with "
            f"{column_flag('frames', column)}, {column_flag('features', column)} or "
            f"{column_flag('samples', column)}"
            for column in seen
            if plain_name(column) in UNCLEAR_LENGTHS and column not in used
        ]
    return roles, notes


def _chosen_columns(name: str, seen: FirstValues, options: ManifestOptions) -> dict[str, str]:
    chosen = {}
    for role, wanted in options.roles.items():
        if role not in ROLE_NAMES:
            raise InputError(
                f"--column {role}={wanted}: there is no role {role}",
                f"The roles are {', '.join(ROLE_NAMES)}.",
            )
        alike = [column for column in seen if plain_name(column) == plain_name(wanted)]
        if wanted and not alike:
            raise InputError(
                f"{name} has no column {quoted(wanted)}", f"Its columns are {listed(seen)}."
            )
        chosen[role] = wanted if not wanted or wanted in seen else alike[0]
    return chosen


def _recognised_columns(
    columns: list[str], seen: FirstValues, preferred: PreferredColumns, by_role: bool
) -> dict[str, list[str]]:
    first_named = {plain_name(column): column for column in reversed(columns)}
    fixed = {
        role: [first_named[name] for name in names if name in first_named][:1]
        for role, names in preferred.items()
    }
    taken = {column for found in fixed.values() for column in found}
    roles: dict[str, list[str]] = {role: [] for role in ROLE_NAMES}
    for column in columns:
        if column not in taken and (role := _role_of(column, seen[column], by_role)):
            roles.setdefault(role, []).append(column)
    return roles | {role: found for role, found in fixed.items() if found or not preferred[role]}


def _role_of(column: str, values: Sequence[Any], by_role: bool) -> str | None:
    name = plain_name(column).partition("#")[0]  # a repeated name is told apart as text#2
    if name in PATH_NAMES or name.endswith("_file_name"):
        return next(filter(None, map(media_kind, values)), None)
    if column == RECORDING:
        return "recording"
    if by_role and name in ROLE_NAMES:
        return name
    return next((role for role, names in ROLE_NAMES.items() if name in names), None)


def _choose_label(
    name: str,
    roles: dict[str, list[str]],
    seen: FirstValues,
    options: ManifestOptions,
    chosen: Mapping[str, str],
) -> list[str]:
    """Decide whether labels are text or ids, remove the other from `roles`, and return notes."""
    text, ids = roles.pop("text", []), roles.pop("ids", [])
    wants_text = options.tokenizer not in (None, "ids")
    named = text
    if "text" not in chosen:
        text = [column for column in text if _may_hold_text(seen[column])]
    if not text and not ids:
        why = f" ({named[0]} does not hold strings)" if named else ""
        raise InputError(
            f"{name} has no transcript column{why}; its columns are {listed(seen)}",
            "Name it with --column text=NAME, or --column ids=NAME for token ids.",
        )
    if text and ids and ("text" in chosen) != ("ids" in chosen):
        text, ids = (text, []) if "text" in chosen else ([], ids)
    if text and (wants_text or not ids):
        roles["text"] = text
        return []
    if "ids" in chosen or options.tokenizer == "ids" or _holds_ids(seen[ids[0]]):
        roles["ids"] = ids
        if not text:
            return []
        return [f"labels are the ids in {ids[0]}; with --tokenizer they come from {text[0]}"]
    if wants_text:
        roles["text"] = ids
        return []
    raise InputError(
        f"{name}: column {ids[0]} may hold text or token ids, as no row has a list of integers",
        f"Say which: {column_flag('text', (text or ids)[0])} or {column_flag('ids', ids[0])}.",
    )


def _may_hold_text(values: Sequence[Any]) -> bool:
    """Return False for a column of class numbers or of lists, such as word timings."""
    present = [value for value in values if value is not None]
    return not present or not all(isinstance(value, int | list | dict) for value in present)


def looks_tokenized(texts: Sequence[Any]) -> bool:
    """Return whether transcripts look like space-separated characters, pieces or ids."""
    rows = [text.split() for text in texts[:100] if isinstance(text, str)]
    tokens = [token for row in rows for token in row]
    if len(tokens) < 3 * len(rows) or not tokens:
        return False
    plain = sum(len(token) == 1 or token.isdecimal() or token[0] == "<" for token in tokens)
    return plain >= 0.9 * len(tokens) or all(row[0][0] == "▁" for row in rows if row)


def _holds_ids(values: Sequence[Any]) -> bool:
    if not values or any(isinstance(value, list) for value in values):
        return True
    texts = [value for value in values if isinstance(value, str)]
    numeric = [text for text in texts if _ID_LIST.fullmatch(text.strip())]
    return 2 * len(numeric) >= len(texts) and any(map(_ID_SEPARATOR.search, numeric))


def _looks_like_sample_counts(values: Sequence[Any]) -> bool:
    """Return whether an `input_length` column counts audio samples, as Hugging Face's does."""
    counts = filter(re.compile("[0-9]{1,12}").fullmatch, (str(value).strip() for value in values))
    return 2 * sum(int(count) >= _FEWEST_SAMPLES for count in counts) > len(values)


def _choose_times(roles: dict[str, list[str]], chosen: Mapping[str, str]) -> None:
    for first, second in (("duration", "duration_ms"), ("offset", "start")):
        if first in roles and second in roles:
            del roles[first if second in chosen else second]
    if "start" not in roles and "offset" not in roles:
        roles.pop("end", None)


def _check_segment_columns(
    name: str,
    seen: FirstValues,
    roles: Mapping[str, list[str]],
    chosen: Mapping[str, str],
    preferred: PreferredColumns,
) -> list[str]:
    """Return notes on unused start and end columns, or raise if only the start is used.

    A segment that is mistaken for its whole recording would fit any label.
    """
    if "audio" not in roles or preferred.keys() & {"start", "start_samples"} or "end" in chosen:
        return []
    start = next((column for column in seen if _STARTS.fullmatch(plain_name(column))), None)
    end = next((column for column in seen if _ENDS.fullmatch(plain_name(column))), None)
    if start is None or end is None or "end" in roles:
        return []
    if not roles.keys() & {"start", "offset"}:
        flags = f"{column_flag('start', start)} {column_flag('end', end)}"
        if _rows_are_parts(seen, roles["audio"][0], [start]):
            raise InputError(
                f"{name}: rows share an audio file, but {start} and {end} have no known unit",
                f"If they are seconds, pass {flags}. If each row is its whole file, pass "
                "--column end=.",
            )
        return [
            f"columns {start} and {end} are not used, so each row is its whole audio file. If they "
            f"are a segment's seconds, pass {flags}"
        ]
    if roles.keys() & {"duration", "duration_ms"}:
        return []
    raise InputError(
        f"{name}: a segment's start is in column {start}, but column {end} is not known as its end",
        f"If both are seconds, pass {column_flag('end', end)}. If segments run to the end of "
        "their files, pass --column end=.",
    )


def _choose_crop(
    name: str, seen: FirstValues, roles: dict[str, list[str]], chosen: Mapping[str, str]
) -> list[str]:
    """Treat box columns as a crop of the image, or return a note if their meaning is unclear.

    A line that is mistaken for its whole page would get the wrong number of frames.
    """
    if "image" not in roles or chosen.get("width") == "":
        return []
    names = set(map(plain_name, seen))
    origin = next((sorted(pair) for pair in _ORIGINS if pair <= names), [])
    others = sorted(names & _OTHER_BOXES)  # beside these, width and height may be the page's
    if not origin and not others:
        return []
    if roles.keys() >= {"width", "height"} and ("width" in chosen or not others):
        roles["crop_width"], roles["crop_height"] = roles.pop("width"), roles.pop("height")
        for role, axis in zip(("crop_x", "crop_y"), origin, strict=False):
            roles[role] = [next(column for column in seen if plain_name(column) == axis)]
        return [
            f"each row is a crop of its image, of {roles['crop_width'][0]} by "
            f"{roles['crop_height'][0]}. For the whole image, pass --column width="
        ]
    box = [column for column in seen if plain_name(column) in origin + others]
    if _rows_are_parts(seen, roles["image"][0], box):
        raise InputError(
            f"{name}: rows share an image, but the box in {listed(box)} has no known layout",
            "Name the crop's size with --column width=NAME --column height=NAME. If each row is "
            "its whole image, pass --column width=.",
        )
    return [
        f"the box in {', '.join(origin + others)} is not used, so each row is its whole image. If "
        "it is a crop, name its size with --column width=NAME --column height=NAME"
    ]


def _rows_are_parts(seen: FirstValues, path: str, columns: Sequence[str]) -> bool:
    """Return whether rows with the same `path` differ in `columns`, so that they are its parts."""
    rows = zip(*(map(str, seen[column]) for column in (path, *columns)), strict=False)
    distinct = {row for row in rows if row[0] not in ("", "None")}
    return len({row[0] for row in distinct}) < len(distinct)


def listed(columns: Iterable[str]) -> str:
    """Join the first 20 column names for a message."""
    names = [quoted(visible(column), 30) for column in columns if not is_internal(column)]
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "") or "none"
