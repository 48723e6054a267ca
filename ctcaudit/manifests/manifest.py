"""The types that every reader produces: a `Manifest`, its shards, and their Arrow schema."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

# A table has `line`, `problem`, one of `text` and `ids`, and only those others that its rows
# state. Each column is one chunk. A null means "not stated"; a label is null only in a bad row.
SCHEMA = pa.schema(
    {
        "line": pa.int64(),  # the physical line where the row starts, from 1
        "problem": pa.string(),  # why the row cannot be judged; null for a readable row
        "hint": pa.string(),  # the remedy for `problem`, if it has one of its own
        "unread": pa.string(),  # why a size is null: a `problem` if that leaves the frames unknown
        "unbounded": pa.bool_(),  # the unread size is a segment bound, a crop or a sample rate
        "raw": pa.string(),  # a bad row as it stands in the file, cut short; absent if none is bad
        "file": pa.string(),  # where `line` is, if that is not the manifest itself
        "part": pa.int64(),  # from 0, where one record of the file makes several rows
        "id": pa.string(),
        "text": pa.string(),
        "ids": pa.list_(pa.int64()),
        "frames": pa.int64(),  # the model's output length
        "audio": pa.string(),  # a path, a URL, or a command that ends in "|"
        "image": pa.string(),
        "media": pa.large_binary(),  # an embedded file; `audio` or `image` is then only its name
        "duration": pa.float64(),  # seconds: of the segment if there is an `offset`
        "duration_step": pa.float64(),  # `duration` may be off by half of this; 0 if exact
        "offset": pa.float64(),  # seconds; makes the row a segment, to the end without `duration`
        "offset_samples": pa.int64(),  # the same pair, in samples at the media's own rate
        "segment_samples": pa.int64(),
        "recording": pa.string(),  # the dataset's own id for the recording that holds a segment
        "channel": pa.int64(),  # of the file, if the trainer takes only that one
        "mixed_with": pa.list_(pa.string()),  # more media files that the trainer may load
        "loaded_duration": pa.float64(),  # seconds after padding, mixing or a change of speed
        "transforms": pa.string(),  # describes effects such as reverb, which make a distinct copy
        "record_duration": pa.float64(),  # seconds of the whole record that has this `part`
        # A cut's supervisions if they are shorter than the cut. Some trainers use them separately.
        "stretches": pa.list_(pa.struct({"text": pa.string(), "duration": pa.float64()})),
        "samples": pa.int64(),
        "rate": pa.int64(),
        "features": pa.int64(),  # feature frames, before the model subsamples them
        "width": pa.int64(),
        "height": pa.int64(),
        "skip_mark": pa.string(),  # set where a row is marked for the trainer to skip
        "crop_width": pa.int64(),  # the input is a box of this size, cut from `image`
        "crop_height": pa.int64(),
        "crop_x": pa.float64(),  # the box's left and top
        "crop_y": pa.float64(),
        "baseline": pa.string(),  # the points of a text line on its page, as they are written
        "polygon": pa.string(),
        "box_line": pa.bool_(),  # the image was cut out as a box, and not straightened
    }
)

# The options that only some formats use. Any other may change how every format is read.
_FORMATS_USING = {
    "supervisions": {"lhotse", "lhotse-shar"},
    "wenet_shards": {"webdataset"},
    "lhotse_keys": {"nemo"},
    "label_file": {"fairseq"},
    "kraken_text": {"page", "alto"},
    "token_tables": {"kaldi", "pylaia", "spaced"},
}


@dataclass(frozen=True, kw_only=True)
class ManifestOptions:
    """How to read a manifest, according to the user's flags and the chosen toolkit."""

    format: str | None = None  # --manifest-format
    roles: Mapping[str, str] = field(default_factory=dict)  # --column ROLE=NAME
    header: tuple[str, ...] = ()  # --columns
    encoding: str | None = None
    tokenizer: str | None = None  # --tokenizer as typed: decides between text and ids
    supervisions: bool = False  # a row for each supervision of a Lhotse cut, not for the cut
    wenet_shards: bool = False  # tar files are WeNet's: a key runs up to the last dot
    lhotse_keys: bool = False  # a NeMo manifest has only the keys that `use_lhotse` reads
    label_file: str | None = None  # which of fairseq's to read: ltr, wrd or phn
    kraken_text: bool = False  # a line of PAGE or ALTO has the text that kraken puts together
    token_tables: bool = False  # lines of an id and words are PyLaia's, so each word is a token
    delimiter: str = "\t"  # between the fields of a PaddleOCR list
    load_media: bool = True  # False leaves out the `media` column, for --media skip

    def relevant_to(self, formats: Collection[str]) -> "ManifestOptions":
        """Return a copy in which the options that none of `formats` uses have their defaults."""
        unused = {
            each.name: each.default
            for each in fields(self)
            if each.name in _FORMATS_USING and not _FORMATS_USING[each.name] & set(formats)
        }
        return replace(self, **unused)  # type: ignore[arg-type]


class Shard(NamedTuple):
    """A few megabytes of a manifest, not parsed yet. It can be pickled and sent to a worker."""

    read: Callable[[], pa.Table]  # parses it into columns of SCHEMA; there may be no rows
    size: int  # its share of `Manifest.size`, for progress


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """An opened dataset: its inferred layout, and a function that yields its shards."""

    name: str  # as typed
    format: str
    shards: Callable[[], Iterator[Shard]]  # in order; may be called again
    columns: frozenset[str]  # of SCHEMA, judging by the first rows; later rows may add a segment
    size: int  # the shards' sizes add up to about this
    folder: Path  # "beside the manifest", for relative media paths
    files: tuple[Path, ...] = ()  # what it consists of, so that no output replaces one
    roles: Mapping[str, str] = field(default_factory=dict)  # role: the user's name for the column
    encoding: str | None = None
    delimiter: str | None = None
    notes: tuple[str, ...] = ()  # for the report's header
    tokenizer: str | None = None  # the default, where the text is tokens already
    media_folders: tuple[str, ...] = ("",)  # to try in order, joined to the base folder
    media_suffixes: tuple[str, ...] = ()  # paths lack their extension: try these in order
    needs_paths: bool = True  # False if a row may be padding, features or a place in an archive
    other_labels: tuple[str, ...] = ()  # columns or files that have the labels in another form
    storage: object = None  # a `writing.storage.Storage`; None if the rows cannot be written again
    copy_notes: tuple[str, ...] = ()  # for the user, if a copy is written
