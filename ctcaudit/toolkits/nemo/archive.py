"""A `.nemo` file: a tar of a model's configuration, its tokenizer and its weights."""

import tarfile
import zlib
from pathlib import Path, PurePosixPath

from ctcaudit.errors import InputError
from ctcaudit.util.limits import MAX_WHOLE_FILE_BYTES

CONFIG_NAME = "model_config.yaml"


def read_member(archive: Path, name: str) -> bytes | None:
    """The content of a small file in the archive, or None if there is none. Nothing is unpacked."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                wanted = member.isfile() and PurePosixPath(member.name).name == name
                if wanted and member.size <= MAX_WHOLE_FILE_BYTES:
                    file = tar.extractfile(member)
                    return file.read() if file else None
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(
            f"{archive} cannot be read as a .nemo file, which is a tar archive",
            "Download or save it again. If it is a Git LFS pointer, run git lfs pull.",
        ) from error
    return None
