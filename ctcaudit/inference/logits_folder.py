"""--save-logits: a folder with ID.npy for each sample and labels.txt, as `loss` reads it."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.inference.score_cache import digest
from ctcaudit.util.outputs import atomic_path, check_destinations

_MARKER = ".ctcaudit-logits"
_WINDOWS_DEVICES = r"(con|prn|aux|nul|(com|lpt)[0-9¹²³])(\.|$)"  # reserved under any suffix
_UNSAFE = re.compile(rf"^\.|^(?={_WINDOWS_DEVICES}).|[^\w.+=@,-]", re.IGNORECASE)
_LONGEST_NAME_BYTES = 180


class LogitsFolder:
    """Names the files of logits, and writes labels.txt last, which marks the folder as complete."""

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        """Accept only a folder that is new, empty or ours, so that no other file is replaced."""
        self.folder, self.labels = folder, folder / "labels.txt"
        self._taken: set[str] = set()
        self._lines: list[str] = []
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / _MARKER).exists() and any(folder.iterdir()):
                raise InputError(
                    f"--save-logits {folder} holds other files", "Name a new or empty folder."
                )
            check_destinations([self.labels], inputs)
            (folder / _MARKER).touch()
            self.labels.unlink(missing_ok=True)  # it marks a finished run
        except OSError as error:
            raise InputError(
                f"cannot use {folder} for --save-logits: {error.strerror}", "Name another folder."
            ) from error

    def name(self, id: str, index: int) -> str:
        """Return the id escaped as in a URL, with `~index` appended if it is too long or taken."""
        name = _UNSAFE.sub(lambda found: "".join(f"%{b:02X}" for b in found[0].encode()), id)
        short = name.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
        folded = unicodedata.normalize("NFC", name).casefold()  # as some file systems compare
        if not name or short != name or folded in self._taken:
            return f"{short}~{index}"
        self._taken.add(folded)
        return name

    def add_label(self, name: str, label: np.ndarray) -> None:
        """Add the next line of labels.txt."""
        self._lines.append(" ".join([name, *map(str, label.tolist())]) + "\n")

    def finish(self) -> None:
        """Write labels.txt."""
        with atomic_path(self.labels) as scratch:
            scratch.write_bytes("".join(self._lines).encode())


def holds_logits(folder: Path, name: str, logits_digest: bytes) -> bool:
    """Return whether the sample's file already holds logits with this digest."""
    try:
        return digest(np.load(folder / f"{name}.npy")) == logits_digest
    except Exception:  # NumPy raises many types for a damaged file, which is simply rewritten
        return False


def save_logits(folder: Path, name: str, logits: np.ndarray) -> None:
    """Write one sample's logits."""
    with (
        atomic_path(folder / f"{name}.npy", one_of_many=True) as scratch,
        open(scratch, "wb") as file,
    ):
        np.save(file, logits)
