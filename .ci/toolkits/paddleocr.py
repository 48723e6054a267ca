"""PaddleOCR's own datasets and label encoders, from its package.

Its networks and recipes are in no package. With PADDLEOCR_CHECKOUT set to a checkout, every
published CTC recipe is counted, and each distinct network is run in training mode.
"""

import copy
import logging
import os
import random
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from PIL import Image
from toolkits.checkouts import checkout
from toolkits.support import ours, random_texts

from ctcaudit.errors import InputError
from ctcaudit.toolkits import make_trainer
from ctcaudit.toolkits.config import Config

INSTALL = [
    ["--no-deps", "paddleocr==2.10.0"],
    [
        "albumentations",
        "opencv-python-headless",
        "paddlepaddle==3.3.1",
        "pyclipper",
        "requests",
        "scikit-image",
        "shapely",
    ],
]

PARTS = [*"abcAB01 é|_#", "“"]


@pytest.fixture(scope="module", autouse=True)
def _ppocr():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    source = os.environ.get("PADDLEOCR_CHECKOUT") or Path(find_spec("paddleocr").origin).parent
    sys.path.insert(0, str(source))


def theirs(config):
    """The ids of each row, or None if another sample takes its place."""
    from ppocr.data.simple_dataset import SimpleDataSet

    class Unreplaced(SimpleDataSet):
        def __getitem__(self, index):
            return None

    data = Unreplaced(copy.deepcopy(config), "Train", logging.getLogger("paddle"))
    data.data_lines = (
        Path(config["Train"]["dataset"]["label_file_list"][0]).read_bytes().splitlines(True)
    )
    samples = [SimpleDataSet.__getitem__(data, index) for index in range(len(data))]
    return [sample and sample[0][: sample[1]].tolist() for sample in samples]


@pytest.mark.parametrize(("delimiter", "line_end"), [("\t", "\n"), ("\t", "\r\n"), (" ", "\n")])
@pytest.mark.parametrize("dictionary", [None, "_\na\nb\n\n|\n#\né\n0\n", "a\r\n \r\nb\r\nA"])
@pytest.mark.parametrize("space", [False, True])
@pytest.mark.parametrize("second", ["none", None, "NRTRLabelEncode"])
def test_ids_and_dropped_rows(tmp_path, line_end, delimiter, dictionary, space, second):
    Image.new("RGB", (90, 30)).save(tmp_path / "a.png")
    texts = [*random_texts(random.Random(0), PARTS, 150, 14), "", "“", "ab" * 6]
    rows = [f"a.png{delimiter}{text}" for text in texts]
    (tmp_path / "train.txt").write_bytes(line_end.join(rows).encode())
    (tmp_path / "dict.txt").write_bytes((dictionary or "").encode())
    encoder, key = {"MultiLabelEncode": {"gtc_encode": second}}, "label_ctc"
    if second == "none":
        encoder, key = {"CTCLabelEncode": None}, "label"
    config = {
        "Global": {
            "character_dict_path": dictionary and str(tmp_path / "dict.txt"),
            "max_text_length": 12,
            "use_space_char": space,
        },
        "Architecture": {"Backbone": {"name": "PPLCNetV3"}},
        "Train": {
            "loader": {"shuffle": False},
            "dataset": {
                "data_dir": str(tmp_path),
                "delimiter": delimiter,
                "label_file_list": [str(tmp_path / "train.txt")],
                "transforms": [
                    {"DecodeImage": None},
                    encoder,
                    {"KeepKeys": {"keep_keys": [key, "length"]}},
                ],
            },
        },
    }
    (tmp_path / "rec.yml").write_text(yaml.dump(config))
    found = ours(tmp_path / "train.txt", model=tmp_path / "rec.yml")
    assert [None if row.dropped else row.ids for row in found] == theirs(config)


def recipes():
    for path in sorted((checkout("PADDLEOCR_CHECKOUT") / "configs/rec").rglob("*.y*ml")):
        content = yaml.load(path.read_text("utf-8"), yaml.FullLoader)
        yield path, content, "CTC" in str(content.get("Loss"))


def test_published_recipes():
    outcomes = Counter()
    for path, _, has_ctc in recipes():
        try:
            make_trainer(path)
            outcomes["accepted" if has_ctc else "wrongly accepted"] += 1
        except InputError as error:
            assert has_ctc != ("no CTC head" in error.message), error.message
            outcomes["refused" if has_ctc else "without CTC"] += 1
            print(*[error.message] * has_ctc, end="\n" * has_ctc)
    print(dict(outcomes))
    assert outcomes["accepted"] >= 9 * outcomes["refused"]
    assert not outcomes["wrongly accepted"]


def real_frames(config):
    """The fewest frames of the recipe's networks that are trained, on an image of its own size."""
    import paddle
    from ppocr.modeling.architectures import build_model

    dataset, sampler = config["Train"]["dataset"], config["Train"].get("sampler")
    shapes = [
        each["image_shape"]
        for step in dataset["transforms"]
        for name, each in step.items()
        if "Resize" in name
    ]
    width, height = sampler["scales"][1] if sampler else shapes[0][:0:-1] if shapes else (320, 48)
    width = width // 8 * 8 if sampler else width
    models = config["Architecture"].get("Models", {"": config["Architecture"]}).values()
    frames = []
    for model in (copy.deepcopy(each) for each in models if not each.get("freeze_params")):
        model["Head"]["out_channels"] = 9
        model["Head"]["out_channels_list"] = dict.fromkeys(
            ["CTCLabelDecode", "SARLabelDecode", "NRTRLabelDecode"], 9
        )
        with paddle.utils.unique_name.guard():
            network = build_model(model | {"return_all_feats": False})
        network.train()
        network.head.training = False  # only the second head needs labels
        with paddle.no_grad():
            scores = network(paddle.rand([1 + bool(model.get("Transform")), 3, height, width]))
        frames.append((scores[-1] if isinstance(scores, tuple) else scores).shape[1])
    return min(frames)


def test_the_frames_of_each_published_network():
    seen = set()
    for path, content, has_ctc in recipes():
        try:
            trainer = make_trainer(path)
        except InputError:
            continue
        models = content["Architecture"].get("Models", {"": content["Architecture"]}).values()
        key = str([(each["Backbone"], each.get("Transform"), each["Head"]) for each in models])
        if has_ctc and (key, trainer.rule.stages) not in seen:
            seen.add((key, trainer.rule.stages))
            assert trainer.rule.constant == real_frames(content), path
            changes = {change.split("=")[0]: 216 for change in trainer.width_overrides(216)}
            if not changes and "sampler" in content["Train"]:
                changes = {f"Train.sampler.scales.{n}.0": 216 for n in range(3)}
            changed = Config("", {}, overrides=changes).with_content(content).root
            assert make_trainer(path, overrides=changes).rule.constant == real_frames(changed), path
    print(len(seen), "networks")
    assert len(seen) > 15
