"""Repeated ids, exactly, in a few bytes of memory per sample.

Sorting a hash of every id clears most datasets at once. Otherwise the ids whose hashes may
meet are compared as text, a bounded share of them at a time.
"""

import tempfile
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.util.columns import bytes_of, numbers_of

NO_ID = 0
IDS_PER_BUCKET = 500_000

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASHED_BYTES = 256  # and the last 8. Ids that differ only in between are told apart as text
_SIEVE_BITS = 25
_CANDIDATES = pa.schema({"id": pa.large_string(), "index": pa.int64()})


def hash_ids(ids: pa.Array) -> np.ndarray:
    """A uint64 for each string. It is NO_ID for a null or empty one, and for no other."""
    data, offsets = bytes_of(ids.fill_null("") if ids.null_count else ids)
    padded = np.concatenate([np.zeros(8, np.uint8), data])
    # Element i is the eight bytes that end before data[i].
    words: np.ndarray = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))
    starts, ends = offsets[:-1], offsets[1:]
    lengths = (ends - starts).view(np.uint64)
    hashes = words[ends]
    shortest, longest = int(lengths.min(initial=1 << 62)), int(lengths.max(initial=0))
    if shortest < 8:
        hashes >>= (8 - np.clip(lengths, 1, 8)) * 8  # drop the bytes of the row before
    hashes = _mix(_mix(hashes) + lengths)
    for stop in range(8, min(longest, _HASHED_BYTES + 1), 8):
        rows = slice(None) if stop < shortest else np.flatnonzero(lengths > stop)
        hashes[rows] = _mix(hashes[rows] ^ words[starts[rows] + stop])
    hashes |= 1
    if shortest == 0:
        hashes[lengths == 0] = NO_ID
    return hashes


def _mix(values: np.ndarray) -> np.ndarray:
    values *= _MULTIPLIER
    values ^= values >> 32
    return values


class Suspects(NamedTuple):
    """A sieve that lets every repeated id through, and about how many `ids` it lets through."""

    sieve: np.ndarray  # by the leading bits of a hash
    shift: int
    ids: int


def find_suspects(hashes: np.ndarray) -> Suspects | None:
    """None if no two ids share a hash. `hashes` is sorted in place."""
    hashes.sort()
    hashes = hashes[np.searchsorted(hashes, np.uint64(NO_ID), "right") :]
    repeats = hashes[1:][hashes[1:] == hashes[:-1]]
    if not len(repeats):
        return None
    bits = min(len(repeats).bit_length() + 8, _SIEVE_BITS)
    sieve = np.zeros(1 << bits, bool)
    repeats >>= 64 - bits
    sieve[repeats.view(np.int64)] = True
    by_chance = len(hashes) * np.count_nonzero(sieve) // len(sieve)
    return Suspects(sieve, 64 - bits, min(2 * len(repeats) + int(by_chance), len(hashes)))


def first_holders(
    blocks: Iterable[tuple[int, pa.Array]], suspects: Suspects, count: int
) -> np.ndarray:
    """For each of `count` samples, the index of the first with the same id.

    `blocks` gives the index of a block's first sample, and its ids.
    """
    first: np.ndarray = np.arange(count, dtype=np.int32 if count < 1 << 31 else np.int64)
    buckets = min(suspects.ids // IDS_PER_BUCKET + 1, 1 << 16)
    with tempfile.SpooledTemporaryFile(8 << 20) as file:
        with pa.ipc.new_file(file, _CANDIDATES) as writer:
            for first_index, ids in blocks:
                for batch in _candidates(ids, first_index, suspects, buckets, first):
                    writer.write_batch(batch)
        reader = pa.ipc.open_file(file)
        for bucket in range(buckets):
            numbers = range(bucket, reader.num_record_batches, buckets)
            batch = pa.concat_batches([reader.get_batch(number) for number in numbers])
            index = numbers_of(batch["index"], np.int64)
            first[index] = index[_first_positions(batch["id"])]
    for part in np.array_split(first, count // IDS_PER_BUCKET + 1):
        part[:] = first[part]  # from a repeat to the first of its block, and on to the first of all
    return first


def _candidates(
    ids: pa.Array, first_index: int, suspects: Suspects, buckets: int, first: np.ndarray
) -> list[pa.RecordBatch]:
    """Settle the repeats within a block, and deal its other suspect ids into the buckets."""
    hashes = hash_ids(ids)
    rows = np.flatnonzero(suspects.sieve[hashes >> suspects.shift] & (hashes != NO_ID))
    holders = rows[_first_positions(ids.take(rows))]
    first[first_index + rows] = first_index + holders
    rows = rows[holders == rows]
    bucket_of = ((hashes[rows] >> 1) % buckets).astype(np.uint16)
    rows = rows[np.argsort(bucket_of, kind="stable")]
    batch = pa.record_batch(
        [ids.take(rows).cast(pa.large_string()), rows + first_index], _CANDIDATES
    )
    ends = np.cumsum(np.bincount(bucket_of, minlength=buckets)).tolist()
    return [batch[start:stop] for start, stop in pairwise([0, *ends])]


def _first_positions(ids: pa.Array) -> np.ndarray:
    """Where each value first occurs."""
    codes = numbers_of(pc.dictionary_encode(ids).indices, np.int32)
    # Codes are handed out in order, so a value is new where the largest so far goes up.
    new = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return new[codes]
