"""What the side files of a Kaldi folder say of each utterance, a whole column at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests.parsing.input_file import InputFile
from ctcaudit.manifests.parsing.kaldi_files import keyed_file, utterance_list

_TO_THE_END = r"^-1(\.0*)?$"
_ARCHIVE_OFFSET = r"\.ark:\d+(\[.*\])?$"


def join_side_files(utterances: pa.Array, sides: Mapping[str, InputFile]) -> pa.Table:
    """A row for each utterance: its `problem`, or else its values as they are written."""
    join = _Join(sides, len(utterances))
    listing = utterance_list(sides)
    entry = join.required(listing, utterances) if listing else None
    columns = {
        name: join.values(name, utterances) for name in ("utt2num_frames", "utt2num_samples")
    }
    duration = join.values("utt2dur", utterances)
    if listing == "segments":
        fields = pc.ascii_split_whitespace(entry)
        odd = pc.invert(pc.is_in(pc.list_value_length(fields), pa.array([3, 4], pa.int32())))
        join.spoil(odd, "has an entry in segments that is not: recording start end")
        fields = pc.if_else(odd, None, fields)
        recordings, columns["start"], end = (pc.list_element(fields, index) for index in range(3))
        is_open = pc.match_substring_regex(end, _TO_THE_END)
        whole = join.values("reco2dur", pc.if_else(is_open, recordings, None))
        columns |= {"end": pc.if_else(is_open, whole, end), "duration": duration}
        entry = join.required("wav.scp", recordings) if "wav.scp" in sides else None
    else:
        others = pc.if_else(duration.is_null(), utterances, None)
        columns["duration"] = pc.coalesce(duration, join.values("reco2dur", others))
    if entry is not None:
        join.spoil(pc.equal(pc.binary_length(entry), 0), "has no path in wav.scp")
        in_archive = pc.match_substring_regex(entry, _ARCHIVE_OFFSET)
        columns["wav.scp"] = pc.if_else(in_archive, None, entry)
    problem = pc.coalesce(*join.problems, pa.nulls(len(utterances), pa.string()))
    if problem.null_count < len(problem):
        sound = problem.is_null()
        columns = {name: pc.if_else(sound, values, None) for name, values in columns.items()}
    return pa.table(columns | {"problem": problem})


@dataclass
class _Join:
    sides: Mapping[str, InputFile]
    count: int
    problems: list[pa.Array] = field(default_factory=list)  # a row has the first that is not null

    def spoil(self, rows: pa.Array, problem: str | pa.Array) -> None:
        if pc.any(rows).as_py():
            self.problems.append(pc.if_else(rows, problem, pa.scalar(None, pa.string())))

    def required(self, name: str, wanted: pa.Array) -> pa.Array:
        values = self.values(name, wanted)
        self.spoil(values.is_null(), f"has no entry in {name}")
        return values

    def values(self, name: str, wanted: pa.Array) -> pa.Array:
        """Null where the key, or the whole file, is absent."""
        if name not in self.sides:
            return pa.nulls(self.count, pa.large_string())
        keys, values = keyed_file(self.sides[name])
        distinct = keys.dictionary_encode()
        if len(distinct.dictionary) < len(keys):
            table = pa.table({"key": distinct.indices, "value": values})
            counts = table.group_by("key").aggregate([("value", "count_distinct")]).sort_by("key")
            counts = counts["value_count_distinct"].combine_chunks()
            counts = counts.take(pc.index_in(wanted, distinct.dictionary))
            words = "has", counts.cast(pa.string()), f"different entries in {name}"
            self.spoil(pc.greater(counts, 1), pc.binary_join_element_wise(*words, " "))
        return values if keys.equals(wanted) else values.take(pc.index_in(wanted, keys))
