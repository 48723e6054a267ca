"""The frame counts come from running the modules of NeMo 3.0.0 and ESPnet 202511."""

import numpy as np
import pytest

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS
from ctcaudit.toolkits import make_rule

NEMO = """
model:
  sample_rate: 16000
  train_ds: {manifest_filepath: "???"}
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    sample_rate: ${model.sample_rate}
    window_stride: 0.01
  encoder:
    _target_: nemo.collections.asr.modules.%s
    %s
"""
ESPNET = """
encoder: conformer
encoder_conf: {input_layer: %s}
frontend_conf: {n_fft: 512, hop_length: 160, fs: 16k}
best_model_criterion: !!python/tuple [valid, acc, max]
"""
WENET = """
encoder: conformer
encoder_conf: {input_layer: conv2d}
dataset_conf:
  resample_conf: {resample_rate: 16000}
  speed_perturb: true
  fbank_conf: {num_mel_bins: 80, frame_shift: 10, frame_length: 25}
"""


def conformer(*settings):
    return NEMO % ("ConformerEncoder", "\n    ".join(settings))


def jasper(*blocks):
    return NEMO % ("ConvASREncoder", f"jasper: [{', '.join(blocks)}]")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "train.yaml").write_text(text)
        return make_rule(tmp_path / "train.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "preset"),
    [
        (conformer("subsampling: striding"), "nemo-conformer"),
        (conformer("subsampling: dw_striding", "subsampling_factor: 8"), "nemo-fastconformer"),
        (jasper("{stride: [2], repeat: 1}", "{stride: [1], repeat: 5}"), "quartznet"),
        (jasper(*["{stride: [2], repeat: 5, stride_last: true}"] * 3), "citrinet"),
        (ESPNET % "conv2d", "espnet-conv2d"),
        ("encoder: transformer\nspecaug: specaug", "espnet-conv2d-hop128"),
        (WENET, "wenet-conv2d"),
    ],
)
def test_a_recipe_equals_its_preset(read, text, preset):
    sizes = np.arange(20_000)
    rule = read(text)
    assert np.array_equal(rule.frames(sizes), PRESETS[preset].frames(sizes))
    assert rule.blank == PRESETS[preset].blank


@pytest.mark.parametrize(
    ("text", "features", "frames"),
    [
        (conformer("causal_downsampling: true"), 100, 26),
        (conformer("causal_downsampling: true", "subsampling_factor: 8"), 96, 13),
        (jasper("{kernel: [10], stride: [2], repeat: 2}"), 101, 26),
        (jasper("{kernel: [5], stride: [3], repeat: 1}"), 101, 34),
        (ESPNET % "conv2d1", 101, 97),
        (ESPNET % "conv2d2", 101, 48),
        (ESPNET % "conv2d6", 101, 16),
        (ESPNET % "conv2d8", 101, 11),
        (ESPNET % "conv1d1", 101, 97),
        (ESPNET % "conv1d2", 101, 49),
        (ESPNET % "conv1d3", 101, 32),
    ],
)
def test_other_encoders(read, text, features, frames):
    assert read(text).for_unit("features").frames_of(features) == frames


def test_the_rate_follows_references(read):
    rule = read(conformer().replace("sample_rate: 16000", "sample_rate: 8000"))
    assert (rule.sample_rate, rule.frames_of(8000)) == (8000, 25)


def test_stored_features_have_no_front_end(read):
    assert read(ESPNET % "conv2d" + "input_size: 80").units == ("features",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (conformer().replace("16000", "${model.sample_rate}"), "sample_rate is '"),
        (ESPNET % "embed", "input_layer is 'embed'"),
        (ESPNET % "conv2d" + "frontend: s3prl", "frontend is 's3prl'"),
        (ESPNET % "conv2d" + "postencoder: length_adaptor", "postencoder"),
        (WENET.replace("conformer", "firered"), "encoder is 'firered'"),
        ("Global: {epoch_num: 3}", "of a known toolkit"),
        ("", "of a known toolkit"),
        ("a: [", "not valid YAML"),
    ],
)
def test_what_is_not_modelled_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
