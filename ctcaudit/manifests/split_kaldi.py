"""Writing a part of a Kaldi data folder, with all its files in step."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.files.outputs import check_destinations, same_file
from ctcaudit.manifests.formats.kaldi import keyed_files, keyed_lines, utterance_list
from ctcaudit.manifests.linefile import split_id
from ctcaudit.manifests.source import Source
from ctcaudit.manifests.storage import KaldiFolder


def check_folders(storage: KaldiFolder, targets: list[Path], inputs: list[Path]) -> None:
    names = keyed_files(storage.folder).keys()
    if len(targets) == 2 and same_file(*targets):
        raise InputError(f"{targets[0]} is named for two outputs", "Give each its own name.")
    for target in targets:
        if same_file(target, storage.folder):
            raise InputError(f"{target} is an input", "Choose another name for the output.")
        if target.is_dir():
            check_destinations([target / name for name in names], inputs)
            if stale := sorted(keyed_files(target).keys() - names):
                raise InputError(
                    f"{target} holds {stale[0]} of another dataset", "Name a new or empty folder."
                )
        elif os.path.lexists(target):
            raise InputError(f"{target} is a file", "Name a folder: the input is a Kaldi folder.")
        else:
            check_destinations([target], inputs)


@contextmanager
def created(folder: Path) -> Iterator[None]:
    """Make the folder, and take it away again if the writing fails."""
    is_new = not folder.exists()
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise CtcAuditError(
            f"cannot write {folder}: {error.strerror}", "Check the permissions there."
        ) from error
    try:
        yield
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def write(
    storage: KaldiFolder,
    row_lines: np.ndarray,
    mask: np.ndarray,
    target: Path,
    create: Callable[[Path], BinaryIO],
) -> None:
    """Write the utterances where `mask` is true, with their recordings and speakers.

    The rows are the lines of `text`, and then those of the utterances that it lacks.
    """
    kinds = keyed_files(storage.folder)
    sources = {name: Source.open_text(storage.folder / name, storage.encoding) for name in kinds}
    in_text = np.arange(len(mask)) < sum(1 for _ in keyed_lines(sources["text"]))
    lines = set(row_lines[mask & in_text].tolist())
    utterances = _keys_on(sources["text"], lines)
    if (listing := utterance_list(kinds)) and (others := row_lines[mask & ~in_text].tolist()):
        utterances |= _keys_on(sources[listing], set(others))

    def second_fields(name: str) -> set[str]:
        pairs = keyed_lines(sources[name])
        return {split_id(rest)[0] for key, rest in pairs if key in utterances}

    keys = {
        "utterance": utterances,
        "recording": second_fields("segments") if "segments" in kinds else utterances,
        "speaker": second_fields("utt2spk") if "utt2spk" in kinds else None,
        "nothing": None,
    }
    for name, source in sources.items():
        file, wanted = create(target / name), keys[kinds[name]]
        file.write(source.mark)
        for block in source.blocks():
            for number, line in enumerate(block.data.splitlines(keepends=True), block.first_line):
                key = split_id(line.rstrip(b"\r\n").decode("utf-8", "surrogateescape"))[0]
                if name == "spk2utt":
                    line = _speaker_line(line, utterances)
                if number in lines if name == "text" else wanted is None or key in wanted:
                    file.write(source.encode(line))


def _keys_on(source: Source, lines: set[int]) -> set[str]:
    return {split_id(line)[0] for number, line in source.lines() if number in lines}


def left_out(storage: KaldiFolder) -> list[str]:
    known = keyed_files(storage.folder)
    names = sorted(path.name for path in storage.folder.iterdir() if path.name not in known)
    names = [name for name in names if not name.startswith(".")]
    return [f"not copied, as they are not keyed by id: {', '.join(names)}"] if names else []


def _speaker_line(line: bytes, utterances: set[str]) -> bytes:
    fields = line.split()
    kept = [field for field in fields[1:] if field.decode("utf-8", "surrogateescape") in utterances]
    ending = line[len(line.rstrip(b"\r\n")) :]
    return b" ".join([fields[0], *kept]) + ending if kept else b""
