"""NeMo's own model classes, from the manifest to the lengths that their CTC loss is given.

With NEMO_RECIPES set to the folder examples/asr/conf of a NeMo checkout, the published recipes are
counted too.
"""

import json
import os
import random
import string
import tarfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import soundfile
import torch
import yaml
from toolkits.support import ours, random_texts

from ctcaudit.errors import InputError
from ctcaudit.labels import LabelOptions
from ctcaudit.toolkits import make_trainer
from ctcaudit.toolkits.nemo.text import Normalizer, most_for_numbers

INSTALL = [
    ["--no-deps", "nemo_toolkit==3.0.0"],
    [
        "torch==2.13.0",
        "braceexpand",
        "einops",
        "hydra-core==1.3.2",
        "inflect",
        "kaldialign",
        "lhotse>=1.33",
        "librosa",
        "lightning<=2.4.0",
        "nv_one_logger_core",
        "nv_one_logger_pytorch_lightning_integration",
        "nv_one_logger_training_telemetry",
        "omegaconf<=2.3",
        "onnx",
        "sacrebleu",
        "scikit-learn",
        "smart-open",
        "tensorboard",
        "text-unidecode",
        "torchmetrics",
        "wandb",
        "webdataset",
        "whisper_normalizer",
        "wrapt",
    ],
]

MODULES = "nemo.collections.asr.modules."
LABELS = [" ", *string.ascii_lowercase, "'"]
PARTS = [*"abcdeABé", " ", " ", "  ", "'", "|", "-", "+", "&", "ß", "\t", " mr. ", "st.", " <unk> "]
MEL = {"_target_": MODULES + "AudioToMelSpectrogramPreprocessor", "features": 16, "pad_to": 0}
CONFORMER = {
    "_target_": MODULES + "ConformerEncoder",
    "feat_in": 16,
    "n_layers": 1,
    "d_model": 8,
    "n_heads": 1,
}


def jasper(*blocks):
    usual = {"filters": 8, "repeat": 1, "dilation": [1], "dropout": 0, "residual": False}
    encoder = {"_target_": MODULES + "ConvASREncoder", "feat_in": 16, "activation": "relu"}
    return {**encoder, "jasper": [usual | block for block in blocks]}


def recipe(folder, dataset=(), subwords=False, **parts):
    train_ds = {"manifest_filepath": str(folder / "train.json"), "sample_rate": 16000}
    decoder = {"_target_": MODULES + "ConvASRDecoder", "feat_in": 8, "num_classes": -1}
    model = {
        "sample_rate": 16000,
        "train_ds": {**train_ds, "batch_size": 1, "shuffle": False, **dict(dataset)},
        "preprocessor": MEL,
        "encoder": CONFORMER,
        **({"tokenizer": write_tokenizer(folder)} if subwords else {"labels": LABELS}),
        **parts,
    }
    model["decoder"] = {**decoder, "vocabulary": list(model.get("labels", []))}
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"model": model}))
    return folder / "recipe.yaml"


def write_tokenizer(folder, size=40):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(random_texts(random.Random(0), "abcdeAB '", 200)),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=size,
        minloglevel=2,
    )
    (folder / "vocab.txt").write_text("")
    return {"dir": str(folder), "type": "bpe"}


def write_dataset(folder, seed, count=40, rates=(16000, 16000, 8000, 22050), segments=True):
    """Durations are exact, rounded, too short, too long or 0, as in real manifests."""
    rng, rows = random.Random(seed), []
    for index, text in enumerate(random_texts(rng, PARTS, count)):
        rate = rng.choice(rates)
        samples = round(rng.uniform(0.3, 2) * rate)
        soundfile.write(
            folder / f"{index}.wav", np.random.default_rng(0).normal(0, 0.1, samples), rate
        )
        seconds = samples / rate
        unique = "".join(rng.choices("abcde", k=8))
        row = {"audio_filepath": f"{index}.wav", "text": f"{unique} {text}", "start": 5, "end": 9}
        row["duration"] = rng.choice([seconds, round(seconds, 2), round(seconds * 0.7, 2), 3.0])
        if segments and rng.random() < 0.3:
            row["offset"] = round(seconds / 4, 2)
            row["duration"] = round(seconds / 2, 2)
        rows.append(row)
    return rows


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def build(path):
    from nemo.collections.asr.models import EncDecCTCModel, EncDecCTCModelBPE
    from omegaconf import OmegaConf

    config = OmegaConf.load(path).model
    return (EncDecCTCModelBPE if "tokenizer" in config else EncDecCTCModel)(cfg=config).eval()


def theirs(model, epochs=1, batches=None):
    """The fewest frames that each label is ever given."""
    fewest = {}
    for _ in range(epochs):
        for count, (audio, samples, ids, length) in enumerate(model.train_dataloader(), 1):
            with torch.no_grad():
                frames = int(model(input_signal=audio, input_signal_length=samples)[1])
            label = tuple(ids[0, : int(length)].tolist())
            fewest[label] = min(frames, fewest.get(label, frames))
            if count == batches:  # Lhotse goes through tars for ever
                break
    assert fewest
    return fewest


def kept(manifest, model):
    return {tuple(row.ids): row.frames for row in ours(manifest, model=model) if not row.dropped}


LHOTSE = {"use_lhotse": True, "num_workers": 0}
BUCKETS = {"bucket_batch_size": [1] * 3, "batch_size": None, "concurrent_bucketing": False}
BINS = [[1, 15], [1, 22], [1.6, 30]]


@pytest.mark.parametrize(
    ("subwords", "dataset"),
    [
        (False, {}),
        (False, {"normalize_transcripts": True}),
        (False, {"normalize_transcripts": True, "parser": "base"}),
        (False, {"normalize_transcripts": True, "parser": "ru"}),
        (False, {"unk_index": 27}),
        (False, {"min_duration": 0.6, "max_duration": 1.5}),
        (False, {**LHOTSE, "normalize_transcripts": True, "max_tps": 1}),
        (True, {}),
        (True, {"use_start_end_token": False, "max_duration": 1.5}),
        (True, {**LHOTSE, "min_duration": 0.6, "max_duration": 1.5}),
        (True, {**LHOTSE, "min_tps": 10, "max_tps": 30}),
        (True, {**LHOTSE, "pad_min_duration": 1.0, "min_duration": 0.9}),
        (True, {**LHOTSE, **BUCKETS, "bucket_duration_bins": [0.5, 1, 1.5]}),
        (True, {**LHOTSE, **BUCKETS, "bucket_duration_bins": BINS}),
        (
            True,
            {**LHOTSE, **BUCKETS, "bucket_duration_bins": BINS, "bucketing_2d_strict_mode": False},
        ),
    ],
    ids=str,
)
def test_ids_frames_and_dropped_rows(tmp_path, subwords, dataset):
    rows = write_dataset(tmp_path, str(dataset))
    rows[3]["_skipme"], rows[4]["_skipme"] = True, ""
    if not dataset.get("use_lhotse"):
        rows[0]["duration"], rows[1]["duration"], rows[1]["offset"] = 0, 0, 0.1
    write_manifest(tmp_path / "train.json", rows)
    path = recipe(tmp_path, dataset, subwords)
    assert kept(tmp_path / "train.json", path) == theirs(build(path))


@pytest.mark.parametrize("dataset", [{}, LHOTSE], ids=str)
@pytest.mark.parametrize(
    "key", ["token_labels", "normalized_text", "sample_rate", "sampling_rate", "validation_status"]
)
def test_other_keys(tmp_path, dataset, key):
    rows = write_dataset(tmp_path, key, 12)
    for index, row in enumerate(rows):
        info = soundfile.info(tmp_path / row["audio_filepath"])
        if key == "token_labels":
            row[key] = [1, index]
        elif key == "validation_status":
            row[key] = "pass" if index % 4 else "fail"
        elif key != "normalized_text":
            row[key], row["duration"] = info.samplerate, min(row["duration"], info.duration)
        elif index == 5:
            row[key] = row.pop("text")
    write_manifest(tmp_path / "train.json", rows)
    path = recipe(tmp_path, dataset)
    assert kept(tmp_path / "train.json", path) == theirs(build(path))


def test_labels_of_several_characters(tmp_path):
    write_manifest(tmp_path / "train.json", write_dataset(tmp_path, 1))
    path = recipe(tmp_path, labels=[*"abcde|", "<unk>"])
    assert kept(tmp_path / "train.json", path) == theirs(build(path))


def test_a_nemo_file(tmp_path):
    write_manifest(tmp_path / "train.json", write_dataset(tmp_path, 2))
    model = build(recipe(tmp_path, {"max_duration": 1.5}, subwords=True))
    model.save_to(str(tmp_path / "model.nemo"))
    (tmp_path / "tokenizer.model").unlink()
    assert kept(tmp_path / "train.json", tmp_path / "model.nemo") == theirs(model)


@pytest.mark.parametrize("change", [None, "tokenizer", "char_labels"])
def test_fine_tuning(tmp_path, change):
    """The steps are those of examples/asr/speech_to_text_finetune.py."""
    from nemo.collections.asr.models import ASRModel
    from omegaconf import OmegaConf

    write_manifest(tmp_path / "train.json", write_dataset(tmp_path, 7, 12))
    pretraining = {"max_duration": 1.0, "use_start_end_token": False}
    build(recipe(tmp_path, pretraining, change != "char_labels")).save_to(str(tmp_path / "m.nemo"))
    train_ds = {"manifest_filepath": str(tmp_path / "train.json"), "sample_rate": 16000}
    own = {"train_ds": {**train_ds, "batch_size": 1, "shuffle": False, "max_duration": 1.7}}
    model = ASRModel.restore_from(str(tmp_path / "m.nemo"))
    if change == "tokenizer":
        own[change] = {"update_tokenizer": True, **write_tokenizer(tmp_path, 25)}
        model.change_vocabulary(str(tmp_path), "bpe")
    elif change:
        own[change] = {"update_labels": True, "labels": [*"edcbaA "]}
        model.change_vocabulary(own[change]["labels"])
        model.setup_training_data(OmegaConf.create(own["train_ds"]))
        assert model.cfg.labels == LABELS and max(map(max, theirs(model.eval()))) > 7  # refused
        own["train_ds"]["labels"] = own[change]["labels"]
    model.setup_training_data(OmegaConf.create(own["train_ds"]))
    path = tmp_path / "finetune.yaml"
    path.write_text(yaml.safe_dump({"init_from_nemo_model": "m.nemo", "model": own}))
    assert kept(tmp_path / "train.json", path) == theirs(model.eval())


@pytest.mark.parametrize(
    "dataset",
    [
        {"augmentor": {"speed": {"prob": 1, "sr": 16000, "resample_type": "fft", "num_rates": 2}}},
        {"augmentor": {"time_stretch": {"prob": 1, "num_rates": 1, "min_speed_rate": 1.2}}},
        {**LHOTSE, "perturb_speed": True, "max_duration": 1.5},
    ],
    ids=str,
)
def test_the_worst_speed(tmp_path, dataset):
    """Resamplers round a last sample up, where we round down."""
    write_manifest(tmp_path / "train.json", write_dataset(tmp_path, 3, 12, [16000]))
    path = recipe(tmp_path, dataset)
    mine, real = kept(tmp_path / "train.json", path), theirs(build(path), epochs=12)
    assert mine.keys() == real.keys()
    assert all(0 <= real[label] - mine[label] <= 1 for label in real)
    assert sum(real[label] == mine[label] for label in real) >= len(real) - 1


@pytest.mark.parametrize("dataset", [{}, LHOTSE], ids=str)
def test_a_tarred_set(tmp_path, dataset):
    rows = write_dataset(tmp_path, 4, 12, segments=False)
    for shard in range(2):
        with tarfile.open(tmp_path / f"audio_{shard}.tar", "w") as tar:
            for row in rows[shard::2]:
                audio = tmp_path / row["audio_filepath"]
                share = random.Random(row["text"]).choice([0.5, 0.9, 1, 1.5])
                row["shard_id"], row["sampling_rate"] = shard, soundfile.info(audio).samplerate
                row["duration"] = round(soundfile.info(audio).duration * share, 2)
                tar.add(audio, audio.name)
                audio.unlink()
    rows.append(
        {**rows[0], "audio_filepath": "0-sub1.wav", "offset": 0.1, "duration": 0.2, "text": "ab"}
    )
    write_manifest(tmp_path / "train.json", rows)
    tars = {"is_tarred": True, "tarred_audio_filepaths": str(tmp_path / "audio__OP_0..1_CL_.tar")}
    path = recipe(tmp_path, {**dataset, **tars, "shuffle_n": 0})
    assert kept(tmp_path / "train.json", path) == theirs(build(path), batches=60)


RNN = {
    "_target_": MODULES + "RNNEncoder",
    "feat_in": 16,
    "n_layers": 1,
    "d_model": 16,
    "proj_size": 8,
}
# In 3.0.0, the conv1d and vggnet subsamplings and the wav2vec modules raise, whatever the input.
KINDS = ["striding", "dw_striding", "stacking", "stacking_norm"]


@pytest.mark.parametrize(
    "parts",
    [
        *(
            {
                "encoder": {
                    **CONFORMER,
                    "subsampling": kind,
                    "subsampling_factor": factor,
                    "causal_downsampling": causal,
                }
            }
            for kind in KINDS
            for factor, causal in [(8, False), (4, True)]
        ),
        {"encoder": {**CONFORMER, "subsampling": None}},
        *(
            {
                "encoder": {
                    **CONFORMER,
                    "reduction": kind,
                    "reduction_factor": 2,
                    "reduction_position": -1,
                }
            }
            for kind in ("pooling", "striding")
        ),
        {"encoder": {**RNN, "subsampling": "stacking"}},
        {"encoder": RNN},
        {
            "encoder": jasper(
                {"kernel": [10], "stride": [2], "repeat": 2}, {"kernel": [5], "stride": [3]}
            )
        },
        {"encoder": jasper({"kernel": [5], "stride": [2], "repeat": 3, "stride_last": True})},
        {"preprocessor": {**MEL, "exact_pad": True}},
        {"preprocessor": {**MEL, "n_fft": 401}},
        {"preprocessor": {**MEL, "window_stride": 0.0125, "sample_rate": 8000}},
    ],
    ids=lambda parts: str(*parts.values())[-90:],
)
def test_front_ends_and_encoders(tmp_path, parts):
    write_manifest(tmp_path / "train.json", write_dataset(tmp_path, 5, 25, [16000]))
    path = recipe(tmp_path, **parts)
    assert kept(tmp_path / "train.json", path) == theirs(build(path))


@pytest.mark.parametrize("labels", [LABELS, [*LABELS, *",.-!"]], ids=["plain", "punctuated"])
def test_spelled_numbers_are_exact_or_within_our_bounds(labels):
    from nemo.collections.common.parts.preprocessing.parsers import make_parser

    def needed(label):
        return len(label) + sum(a == b for a, b in pairwise(label))

    parse, normalize = make_parser(labels, "en"), Normalizer("en", tuple(labels))
    hard = [*"0137778", "777", "13", *"$,.:%!", "th", "pm", "a", " ", " ", " ", " mr. ", "½"]
    rng, exact = random.Random(6), 0
    texts = random_texts(rng, hard, 3000, longest=8) + random_texts(rng, "0000123456789", 2000, 9)
    for text in texts:
        if (real := parse(text)) is None:
            continue
        label = [labels.index(letter) for letter in normalize(text) if letter in labels]
        if extra := most_for_numbers(text):
            assert needed(label) <= needed(real) <= needed(label) + extra, text
        else:
            assert label == real, text
            exact += 1
    assert exact > 1000


@pytest.mark.skipif("NEMO_RECIPES" not in os.environ, reason="NEMO_RECIPES is not set")
def test_nine_in_ten_published_ctc_recipes_are_accepted(tmp_path, capsys):
    """Each gets its tokenizer as at launch. A recipe is CTC if it has such a decoder to train."""
    tokenizer, accepted, refused = write_tokenizer(tmp_path), [], []
    for path in sorted(Path(os.environ["NEMO_RECIPES"]).rglob("*.yaml")):
        model = yaml.safe_load(path.read_text()).get("model", {})
        decoder = model.get("aux_ctc", model).get("decoder", {}).get("_target_", "")
        if decoder.endswith("ConvASRDecoder"):
            own = model.get("tokenizer", {})
            settings = {
                f"model.tokenizer.{k}": v for k, v in tokenizer.items() if own.get(k) == "???"
            }
            try:
                make_trainer(path, overrides=settings).labeler(LabelOptions(), "chars")
                accepted.append(path)
            except InputError as error:
                refused.append(error.message)
    with capsys.disabled():
        print(f"\n{len(accepted)} accepted, {len(refused)} refused", *refused, sep="\n")
    assert len(accepted) >= 9 * len(refused) and accepted
