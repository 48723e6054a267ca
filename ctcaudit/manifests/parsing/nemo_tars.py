"""Where the audio of a NeMo tarred set is: a row's `shard_id` numbers the tar that holds it."""

import os
import re
import tarfile
from functools import lru_cache
from pathlib import Path

from ctcaudit.errors import InputError

_SHARD = re.compile(r".*?([0-9]+)\.tar")
REUSED_MEMBER = (
    r"-sub[0-9]+(\.\w+)?$"  # how NeMo names the later rows of a file that is stored once
)


def shard_files(folder: Path) -> dict[str, str]:
    """Each shard's tar, by its number, as a path from the manifest's folder."""
    for place in (".", os.pardir) if folder.resolve().name == "sharded_manifests" else (".",):
        matches = (_SHARD.fullmatch(path.name) for path in sorted((folder / place).glob("*.tar")))
        if found := {str(int(m[1])): os.path.normpath(f"{place}/{m[0]}") for m in matches if m}:
            return found
    return {}


def member_path(folder: Path, tar: str, name: str) -> str:
    """A member as `audio_0.tar:offset:size`, or a path that does not exist if it is not there."""
    path = (folder / tar).absolute()
    members = _members(path, path.stat().st_mtime_ns) if path.is_file() else {}
    found = members.get(name) or members.get(re.sub(REUSED_MEMBER, r"\1", name))
    return f"{tar}:{found[0]}:{found[1]}" if found else f"{tar}/{name}"


@lru_cache(maxsize=64)
def _members(path: Path, modified: int) -> dict[str, tuple[int, int]]:
    """Only the headers are read. `modified` keeps an index from outliving its file."""
    try:
        with tarfile.open(path, "r:") as tar:
            return {each.name: (each.offset_data, each.size) for each in tar if each.isfile()}
    except (tarfile.TarError, OSError) as error:
        raise InputError(
            f"{path} is a damaged, cut or compressed tar file: {error}",
            "Copy it again, or judge by the stated durations with --media skip.",
        ) from error
