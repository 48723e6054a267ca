"""Locate the audio of a NeMo tarred set, where a row's `shard_id` selects its tar file."""

import os
import re
import tarfile
from functools import lru_cache
from pathlib import Path

from ctcaudit.errors import InputError

_SHARD = re.compile(r".*?([0-9]+)\.tar")
# NeMo stores a file once, and adds this suffix to its name in the later rows that use it.
REUSED_MEMBER = r"-sub[0-9]+(\.\w+)?$"


def shard_files(folder: Path) -> dict[str, str]:
    """Map each shard number to the path of its tar file, relative to the manifest's folder."""
    for place in (".", os.pardir) if folder.resolve().name == "sharded_manifests" else (".",):
        matches = (_SHARD.fullmatch(path.name) for path in sorted((folder / place).glob("*.tar")))
        if found := {str(int(m[1])): os.path.normpath(f"{place}/{m[0]}") for m in matches if m}:
            return found
    return {}


def member_path(folder: Path, tar: str, name: str) -> str:
    """Return a member's location as `audio_0.tar:offset:size`, or a missing path if it has none."""
    path = (folder / tar).absolute()
    members = _members(path, path.stat().st_mtime_ns) if path.is_file() else {}
    found = members.get(name) or members.get(re.sub(REUSED_MEMBER, r"\1", name))
    return f"{tar}:{found[0]}:{found[1]}" if found else f"{tar}/{name}"


@lru_cache(maxsize=1 << 14)  # a shuffled manifest visits all its shards in turn
def _members(path: Path, modified: int) -> dict[str, tuple[int, int]]:
    """Map member names to (offset, size). `modified` only invalidates the cached result."""
    try:
        with tarfile.open(path, "r:") as tar:
            return {each.name: (each.offset_data, each.size) for each in tar if each.isfile()}
    except (tarfile.TarError, OSError) as error:
        raise InputError(
            f"{path} is a damaged, cut or compressed tar file: {error}",
            "Copy it again, or judge by the stated durations with --media skip.",
        ) from error
