"""Each rule is compared with the frames that a small model of that family really emits."""

import json

import numpy as np
import pytest
import torch
import transformers

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS
from ctcaudit.toolkits import make_rule
from ctcaudit.toolkits.huggingface import FAMILIES

SIZES = [3279, 3280, 5199, 5200, 8041, 16000]
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "intermediate_size": 4,
}
CONV = {**SMALL, "conv_dim": [2] * 7, "num_conv_pos_embeddings": 4}
ODD_CONV = {
    "vocab_size": 5,
    **CONV,
    "conv_dim": [2] * 3,
    "conv_kernel": [12, 5, 4],
    "conv_stride": [7, 4, 3],
}
SEW = {**CONV, "conv_dim": [2] * 13}
ENCODER = {**SMALL, "num_key_value_heads": 1, "subsampling_conv_channels": 2}
FROM_SAMPLES = [
    ("wav2vec2", CONV),
    ("wav2vec2", {**ODD_CONV, "add_adapter": True, "num_adapter_layers": 2}),
    ("wavlm", {**CONV, "add_adapter": True, "adapter_stride": 3}),
    ("wav2vec2-conformer", ODD_CONV),
    ("data2vec-audio", {**CONV, "add_adapter": True}),
    ("hubert", {**ODD_CONV, "add_adapter": True, "output_hidden_size": 16}),
    ("unispeech", CONV),
    ("unispeech-sat", CONV),
    ("sew", SEW),
    ("sew-d", SEW),
    ("omniasr_ctc", {"audio_config": ODD_CONV, "vocab_size": 5}),
]
FROM_FEATURES = [
    ("parakeet_ctc", {"encoder_config": ENCODER}, 80),
    ("parakeet_ctc", {"encoder_config": {**ENCODER, "subsampling_factor": 4}}, 80),
    ("lasr_ctc", {"encoder_config": ENCODER}, 128),
]


def build(folder, family, settings):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this version of transformers has no {family}")
    config = transformers.AutoConfig.for_model(family, **settings)
    config.save_pretrained(folder)
    return transformers.AutoModelForCTC.from_config(config).eval(), make_rule(folder)


@pytest.fixture(autouse=True)
def lean_torch():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, threads spin far longer than these models run
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("family", "settings"), FROM_SAMPLES)
def test_models_that_take_samples(tmp_path, family, settings):
    model, rule = build(tmp_path, family, settings)
    batch = (1, 1) if family == "omniasr_ctc" else (1,)  # it wants a channel axis
    real = [model(torch.zeros(*batch, size)).logits.shape[1] for size in SIZES]
    assert rule.frames(np.array(SIZES)).tolist() == real


def test_the_wav2vec2_preset_is_the_real_model_on_both_sides_of_each_step(tmp_path):
    model, _ = build(tmp_path, "wav2vec2", CONV)
    sizes = [400, *(320 * frames + side for frames in range(2, 40, 3) for side in (79, 80))]
    real = [model(torch.zeros(1, size)).logits.shape[1] for size in sizes]
    assert PRESETS["wav2vec2"].frames(np.array(sizes)).tolist() == real
    with pytest.raises(RuntimeError):
        model(torch.zeros(1, 399))


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@pytest.mark.parametrize(("family", "settings", "bins"), FROM_FEATURES)
def test_models_that_take_features(tmp_path, family, settings, bins):
    model, rule = build(tmp_path, family, settings)
    sizes = np.arange(96, 106)
    real = [model(torch.zeros(1, size, bins)).logits.shape[1] for size in sizes]
    assert rule.for_unit("features").frames(sizes).tolist() == real


def test_granite_after_its_extractor_has_stacked_pairs(tmp_path):
    encoder = {**SMALL, "vocab_size": 8}
    settings = {"encoder_config": encoder, "vocab_size": 8}
    model, rule = build(tmp_path, "granite_speech5_ctc", settings)
    for pairs in range(48, 53):
        real = model(torch.zeros(1, pairs, 320)).logits.shape[1]
        assert rule.frames_of(320 * pairs - 160) == real


@pytest.mark.parametrize("adapter", [False, True])
def test_wav2vec2_bert_with_its_extractor(tmp_path, adapter):
    settings = {**SMALL, "add_adapter": adapter, "vocab_size": 5, "output_hidden_size": 16}
    model, rule = build(tmp_path, "wav2vec2-bert", settings)
    extractor = transformers.SeamlessM4TFeatureExtractor()
    for size in SIZES:
        features = extractor(np.ones(size), sampling_rate=16000, return_tensors="pt")
        assert rule.frames_of(size) == model(features.input_features).logits.shape[1]


@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_defaults_are_those_of_transformers(tmp_path, family):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this version of transformers has no {family}")
    transformers.AutoConfig.for_model(family).save_pretrained(tmp_path)
    (tmp_path / "bare.json").write_text(json.dumps({"model_type": family}))
    full, bare = make_rule(tmp_path), make_rule(tmp_path / "bare.json")
    assert (bare.stages, bare.blank) == (full.stages, full.blank)


def test_rate_blank_and_classes(tmp_path):
    config = {"model_type": "parakeet_ctc", "pad_token_id": 29, "vocab_size": 30}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text('{"sampling_rate": 8000, "hop_length": 80}')
    rule = make_rule(tmp_path)
    assert (rule.sample_rate, rule.blank, rule.classes, rule.frames_of(8000)) == (8000, 29, 30, 13)


def test_a_pretraining_checkpoint_decides_neither_blank_nor_classes(tmp_path):
    transformers.Wav2Vec2Config(architectures=["Wav2Vec2ForPreTraining"]).save_pretrained(tmp_path)
    rule = make_rule(tmp_path)
    assert (rule.frames_of(16000), rule.blank, rule.classes) == (49, None, None)


def test_the_blank_of_omniasr_is_not_its_pad_token(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "omniasr_ctc", "pad_token_id": 1}')
    assert make_rule(tmp_path).blank == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "whisper"}', r"(?s)model_type 'whisper'.*as stages"),
        ("{}", "no model_type"),
        ('{"model_type": "hubert", "conv_kernel": [3]}', "differ in length"),
        (
            '{"model_type": "hubert", "conv_kernel": [0], "conv_stride": [1]}',
            "conv_kernel.0 is '0'",
        ),
        ('{"model_type": "hubert", "pad_token_id": "x"}', "pad_token_id is 'x'"),
        ("[1]", "JSON object"),
        ("{", "not valid JSON"),
    ],
)
def test_unknown_and_broken_configs_are_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(InputError, match=message):
        make_rule(tmp_path)
