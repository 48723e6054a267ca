"""EasyOCR's trainer. Its loader is that of deep-text-recognition-benchmark."""

from dataclasses import replace
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.manifests import ManifestOptions, open_manifests
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.deep_text import easyocr_rule, trainer_of
from ctcaudit.toolkits.request import ModelRequest
from ctcaudit.toolkits.trainer import Trainer

_ALPHABET_PARTS = ("number", "symbol", "lang_char")


def load(request: ModelRequest) -> Trainer | None:
    """The trainer of the preset, or of a file like `en_filtered_config.yaml`."""
    config = request.config
    is_config = request.path and config.has("lang_char") and config.has("FeatureExtraction")
    if not (is_config or request.is_preset("easyocr")):
        return None
    rule, alphabet, tables = easyocr_rule(request), None, []
    if config.get("lang_char") == "None":
        tables = _training_tables(config)
        alphabet = _characters_in(tables)
    elif any(map(config.has, _ALPHABET_PARTS)):
        alphabet = "".join(_text(config, part) for part in _ALPHABET_PARTS)
    sensitive = config.switch("sensitive") if config.has("sensitive") else None
    return replace(trainer_of(request, "EasyOCR", rule, alphabet, sensitive), files=tuple(tables))


def _text(config: Config, key: str) -> str:
    if not isinstance(text := config.get(key, ""), str):
        raise config.refusal(key, "Put it in quotes: the trainer needs a string there too.")
    return text


def _training_tables(config: Config) -> list[Path]:
    """With `lang_char: 'None'`, the alphabet is whatever these hold."""
    tables = []
    for folder in _text(config, "select_data").split("-"):
        name = f"{folder}/labels.csv".lstrip("/")
        if (table := config.file("train_data", name)) is None or not table.is_file():
            raise InputError(
                f"{config.name}: lang_char is 'None', so the alphabet is that of {name} in "
                "train_data, which is not found",
                "Run ctcaudit where you run the trainer, or give --set train_data=FOLDER.",
            )
        tables.append(table)
    return tables


def _characters_in(tables: list[Path]) -> str:
    found: set[str] = set()
    for manifest in open_manifests(tables, ManifestOptions(format="easyocr")):
        for shard in manifest.shards():
            found.update(*shard.read()["text"].drop_null().to_pylist())
    return "".join(sorted(found))
