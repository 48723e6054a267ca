"""Limits on the size of input. They lie far above real use, and prevent hangs and crashes."""

MIB = 1 << 20
GIB = 1 << 30

MAX_ROW_BYTES = 16 * MIB  # one line, CSV record or JSON entry
MAX_COLUMNS = 10_000
MAX_COUNT = 10**12  # frames, samples, pixels or a token id, as a manifest states them
MAX_SECONDS = 10**9
MAX_JSON_DEPTH = 200
MAX_XML_DEPTH = 200
MAX_XML_BYTES = 64 * MIB  # one page
MAX_WHOLE_FILE_BYTES = 1 * GIB  # files that are read in one piece: vocabularies, label files
MAX_EMBEDDED_MEDIA_BYTES = 1 * GIB  # one member of a tar shard
MAX_CONFIG_BYTES = 1 * MIB
MAX_EXPLAINED_TOKENS = 100_000
MAX_LATTICE_CELLS = 10**12  # one sample's frames times its labels, in `loss`

# A compressed file may unpack to the larger of these two.
MIN_UNPACKED_BYTES = 256 * MIB
MAX_UNPACKED_RATIO = 500


def size_in_words(size: int) -> str:
    """Format a number of bytes, as in `16 MiB` or `1 GiB`."""
    return f"{size / GIB:.3g} GiB" if size >= 1000 * MIB else f"{size / MIB:.3g} MiB"
