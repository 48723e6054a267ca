"""Find the configuration and tokenizer files of a Hugging Face model, but not its weights."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError, import_extra
from ctcaudit.util.text import read_text
from ctcaudit.util.wording import quoted

_SMALL_FILES = [
    "added_tokens.json",
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
]
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?")
_FILE_SUFFIXES = (".json", ".model", ".nemo", ".txt", ".yaml", ".yml")


@dataclass(frozen=True)
class ModelFiles:
    """A folder of settings files. `name` is what the user typed.

    `language` picks one of a multilingual model's vocabularies, in place of the saved choice.
    """

    name: str
    folder: Path
    language: str | None = None

    def has(self, filename: str) -> bool:
        """Return whether the folder holds this file."""
        return (self.folder / filename).is_file()

    def settings(self, filename: str) -> dict[str, Any]:
        """Return the JSON object in one of the files, or an empty one if the file is absent."""
        return read_json_object(self.folder / filename) if self.has(filename) else {}


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file. Raise InputError for any other content."""
    text, _ = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}", "Save the file again.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object", "Check that it is the right file.")
    return content


def is_hub_name(name: str) -> bool:
    """Return whether `name` has the form `owner/model` or `owner/model@revision`.

    Names with a file suffix are excluded, so that a mistyped path does not reach the network.
    """
    return bool(_HUB_NAME.fullmatch(name)) and not name.endswith(_FILE_SUFFIXES)


def split_revision(name: str) -> tuple[str, str | None]:
    """Split a hub name into its repository and its branch, tag or commit, if it has one.

    >>> split_revision("facebook/mms-1b-all@refs/pr/3")
    ('facebook/mms-1b-all', 'refs/pr/3')
    """
    repository, _, revision = name.partition("@")
    return repository, revision or None


def download_settings(name: str) -> ModelFiles:
    """Fetch a model's configuration and tokenizer files, or find them in the hub's cache."""
    hub = import_extra("huggingface_hub", "hf", f"{quoted(name)} is not a path, and the hub")
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars

    silence = not are_progress_bars_disabled()
    if silence:
        disable_progress_bars()
    try:
        return ModelFiles(name, download(name, _SMALL_FILES))
    finally:
        if silence:
            hub.utils.enable_progress_bars()


def download(name: str, patterns: Sequence[str], commit: str | None = None) -> Path:
    """Fetch the files of a hub model that match `patterns`, and return their folder."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import GatedRepoError

    repository, revision = split_revision(name)
    try:
        return Path(
            snapshot_download(repository, revision=commit or revision, allow_patterns=[*patterns])
        )
    except Exception as error:  # the client's errors share no base class across versions
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(
                f"{quoted(repository)} is a gated model, and you have no access to it",
                f"Accept its terms at https://huggingface.co/{repository}, and set HF_TOKEN to a "
                "token of that account.",
            ) from error
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{quoted(name)} is not a path, and the Hugging Face hub did not supply it: {reason}",
            "Check the spelling and the connection, or name a local copy of the model's folder. "
            "A private model needs HF_TOKEN.",
        ) from error
