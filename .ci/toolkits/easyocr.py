"""The loaders and networks of EasyOCR's trainer and of deep-text-recognition-benchmark.

EasyOCR's package has only the networks. For the rest, set EASYOCR_CHECKOUT and DEEP_TEXT_CHECKOUT
to checkouts.
"""

import io
import random
import runpy
import string
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import lmdb
import pytest
import torch
import yaml
from PIL import Image
from toolkits.checkouts import allow_torchvision, checkout, import_from
from toolkits.support import ours, random_texts

from ctcaudit.toolkits import make_rule

INSTALL = [["--no-deps", "easyocr==1.7.2", "torchvision==0.28.0", "natsort", "six"]]

PARTS = [*'aabbccAB01  ,"-^', *'aabbccAB01  ,"-^', "\\", "]", "é", "Ä"]


@pytest.fixture(autouse=True)
def _older_torch(monkeypatch):
    allow_torchvision()
    monkeypatch.setattr(torch._utils, "_accumulate", accumulate, raising=False)


def frames_of(extractor, height, width):
    with torch.no_grad():
        return extractor(1, 16)(torch.zeros(2, 1, height, width)).shape[3]


@pytest.mark.parametrize("network", ["VGG", "ResNet"])
def test_the_networks_of_the_package(network):
    modules = runpy.run_path(str(Path(find_spec("easyocr").origin).parent / "model/modules.py"))
    for width in range(97, 110):
        rule = make_rule("easyocr", overrides={"imgW": width, "FeatureExtraction": network})
        assert rule.constant == frames_of(modules[f"{network}_FeatureExtractor"], 64, width)


def loaded(data, converter, first):
    """The ids of each row that the loader keeps, by its position."""
    found = {}
    for place, index in enumerate(data.filtered_index_list):
        ids, length = converter.encode([data[place][1]])
        found[index - first] = ids.flatten()[: length[0]].tolist()
    return found


@pytest.mark.parametrize("sensitive", [False, True])
@pytest.mark.parametrize("letters", [string.ascii_letters, "abc", "ABC", "None"])
def test_easyocrs_loader(tmp_path, monkeypatch, sensitive, letters):
    folder = checkout("EASYOCR_CHECKOUT") / "trainer"
    dataset, utils = import_from(monkeypatch, folder, "dataset", "utils")
    parts = [part for part in PARTS if letters != "None" or part not in "\\]"]
    texts = random_texts(random.Random(0), parts, 300, 9)
    (tmp_path / "en").mkdir()
    Image.new("L", (40, 20)).save(tmp_path / "en/a.png")
    table = tmp_path / "en/labels.csv"
    table.write_text("filename,words\n" + "".join(f"a.png,{text}\n" for text in texts), "utf-8")
    config = yaml.safe_load((folder / "config_files/en_filtered_config.yaml").read_text("utf-8"))
    config |= {"lang_char": letters, "sensitive": sensitive, "batch_max_length": 8}
    config |= {"train_data": str(tmp_path), "select_data": "en"}
    (tmp_path / "c.yaml").write_text(yaml.dump(config))
    alphabet = config["number"] + config["symbol"] + letters
    if letters == "None":  # as in trainer.ipynb
        alphabet = "".join(sorted(set("".join(texts))))
    data = dataset.OCRDataset(str(table.parent), SimpleNamespace(**config, character=alphabet))
    rows = ours(table, model=tmp_path / "c.yaml")
    kept = {index: row.ids for index, row in enumerate(rows) if not row.dropped}
    assert kept == loaded(data, utils.CTCLabelConverter(alphabet), 0)
    assert 10 < len(kept) < 290


@pytest.mark.parametrize("filtering_off", [False, True])
@pytest.mark.parametrize("sensitive", [False, True])
def test_the_benchmarks_loader(tmp_path, monkeypatch, sensitive, filtering_off):
    dataset, utils = import_from(monkeypatch, checkout("DEEP_TEXT_CHECKOUT"), "dataset", "utils")
    Image.new("L", (40, 20)).save(image := io.BytesIO(), "PNG")
    texts = random_texts(random.Random(1), PARTS, 300, 9)
    with lmdb.open(str(tmp_path)) as database, database.begin(write=True) as entries:
        entries.put(b"num-samples", b"%d" % len(texts))
        for number, text in enumerate(texts, 1):
            entries.put(b"image-%09d" % number, image.getvalue())
            entries.put(b"label-%09d" % number, text.encode())
    flags = {"character": "01abc", "batch_max_length": 8, "sensitive": sensitive}
    flags["data_filtering_off"] = filtering_off
    rows = ours(tmp_path, model="deep-text-vgg", set=flags)
    if sensitive:  # as in train.py
        flags["character"] = string.printable[:-6]
    data = dataset.LmdbDataset(str(tmp_path), SimpleNamespace(**flags, rgb=False))
    kept = {index: row.ids for index, row in enumerate(rows) if not row.dropped}
    assert kept == loaded(data, utils.CTCLabelConverter(flags["character"]), 1)


@pytest.mark.parametrize("network", ["VGG", "ResNet", "RCNN"])
def test_the_benchmarks_networks(network):
    modules = runpy.run_path(str(checkout("DEEP_TEXT_CHECKOUT") / "modules/feature_extraction.py"))
    for width in range(97, 110):
        rule = make_rule("deep-text-vgg", overrides={"imgW": width, "FeatureExtraction": network})
        assert rule.constant == frames_of(modules[f"{network}_FeatureExtractor"], 32, width)
