"""The two tables hold the output lengths of the toolkits' own models, each run on one sample."""

import csv
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from ctcaudit.frame_rules import PRESETS
from ctcaudit.frame_rules.stages import format_stages, parse_stages
from ctcaudit.toolkits import make_rule


def table(name):
    presets = defaultdict(list)
    with open(Path(__file__).with_name(name), newline="") as file:
        for preset, *numbers in list(csv.reader(file))[1:]:
            presets[preset].append(list(map(int, numbers)))
    return {preset: np.array(rows).T for preset, rows in presets.items()}


AUDIO, IMAGES = table("audio_frames.csv"), table("image_frames.csv")


@pytest.mark.parametrize("name", AUDIO)
def test_audio_preset_matches_the_real_model(name):
    samples, frames = AUDIO[name]
    rule = pickle.loads(pickle.dumps(make_rule(name)))
    assert rule.frames(samples).tolist() == frames.tolist()
    assert [rule.frames_of(size) for size in samples.tolist()] == frames.tolist()


@pytest.mark.parametrize("name", IMAGES)
def test_image_preset_matches_the_real_model(name):
    widths, heights, frames = IMAGES[name]
    assert make_rule(name).frames(widths, heights).tolist() == frames.tolist()


def test_every_preset_has_measured_values():
    assert set(PRESETS) - set(AUDIO) - set(IMAGES) == {"deep-text-vgg", "deep-text-resnet"}
    assert (PRESETS["deep-text-vgg"].constant, PRESETS["deep-text-resnet"].constant) == (24, 26)


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("wav2vec2", 400),
        ("w2v-bert", 400),
        ("nemo-conformer", 160),
        ("quartznet", 160),
        ("espnet-conv2d", 960),
        ("wenet-conv2d", 1360),
        ("zipformer", 1360),
        ("deepspeech2", 1),
    ],
)
def test_least_input_that_the_real_model_accepts(name, least):
    assert PRESETS[name].smallest_input(1) == least
    assert PRESETS[name].frames(np.array([0, least - 1, least])).tolist() == [0, 0, 1]


@pytest.mark.parametrize("name", PRESETS)
def test_smallest_input_is_the_first_that_is_enough(name):
    rule = PRESETS[name]
    sizes = np.arange(80_000)
    frames = rule.frames(sizes, np.full(len(sizes), 48))
    for wanted in (1, 2, 9, 25, 27, 150):
        enough = np.flatnonzero(frames >= wanted)
        if len(enough):
            assert rule.smallest_input(wanted, 48) == enough[0]
        elif rule.constant:
            assert rule.smallest_input(wanted, 48) is None


@pytest.mark.parametrize("name", PRESETS)
def test_listed_stages_can_be_typed_back(name):
    assert parse_stages(format_stages(PRESETS[name].stages)) == PRESETS[name].stages


def test_images_on_which_the_toolkit_raises_give_no_frame():
    assert PRESETS["kraken"].frames(np.array([1, 2]), np.array([200, 200])).tolist() == [0, 4]
    pylaia = PRESETS["pylaia"]
    assert pylaia.frames(np.array([7, 80, 80]), np.array([32, 7, 8])).tolist() == [0, 0, 10]


def test_a_scaled_width_of_zero_is_padded_in_crnn():
    assert PRESETS["crnn-keep-ratio"].frames_of(1, 200) == 9


def test_loaders_that_turn_images():
    assert {name for name, rule in PRESETS.items() if rule.exif} == {"kraken", "doctr-crnn"}


def test_feature_frames_enter_after_the_front_end():
    assert PRESETS["zipformer"].for_unit("features").frames_of(19) == 3
    assert PRESETS["wenet-conv2d"].for_unit("features").frames_of(100) == 24
    assert PRESETS["wav2vec2"].for_unit("features") is None
    assert PRESETS["kraken"].for_unit("samples") is None


def test_trace_of_one_second_of_wav2vec2():
    sizes = [size for _, size in PRESETS["wav2vec2"].trace(16000)]
    assert sizes == [3199, 1599, 799, 399, 199, 99, 49]
