"""WeNet's own dataset, tokenizers and encoders, from a data list to the lengths of its CTC loss.

WeNet is not on PyPI: set WENET_CHECKOUT to a clone of github.com/wenet-e2e/wenet. torchaudio no
longer reads files or has sox, so soundfile reads for it here, and speed perturbation is not run.
"""

import io
import json
import os
import random
import sys
import tarfile
import types
import typing
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import soundfile
import torch
import yaml
from toolkits.support import ours, random_texts, torchaudio_without_its_library

from ctcaudit.errors import InputError
from ctcaudit.labels import LabelOptions
from ctcaudit.toolkits import make_trainer

INSTALL = [["--no-deps", "torchaudio==2.11.1", "langid"]]

PARTS = [*"abcABCé你好的", " ", " ", "  ", "'", "[noise]", " <UNK> ", "{BRK}", "\t", "\u3000"]
TOKENS = ["<blank>", "<unk>", "▁", "[NOISE]", *"abABC你好", "▁A", "AB", "ab", "a@@"]
SMALL = {"output_size": 8, "attention_heads": 1, "linear_units": 8, "num_blocks": 2}


@pytest.fixture(scope="module")
def checkout():
    if not (folder := os.environ.get("WENET_CHECKOUT")):
        pytest.skip("WENET_CHECKOUT is not set")
    torchaudio = torchaudio_without_its_library()

    def load(file, num_frames=-1, frame_offset=0):
        audio, rate = soundfile.read(
            file, num_frames, frame_offset, dtype="float32", always_2d=True
        )
        return torch.from_numpy(audio.T), rate

    torchaudio.load = load
    torchaudio.info = lambda file: types.SimpleNamespace(
        sample_rate=soundfile.info(file).samplerate
    )
    # WeNet imports these through a module of torch that no longer has them.
    torch.nn.modules.conv.Union, torch.nn.modules.conv.Optional = typing.Union, typing.Optional
    # The package's own __init__ loads its command line. The others serve only Whisper.
    sys.modules["wenet"] = types.ModuleType("wenet")
    sys.modules["wenet"].__path__ = [f"{folder}/wenet"]
    for name in ("librosa", "whisper", "whisper.tokenizer"):
        sys.modules.setdefault(name, types.ModuleType(name))
    sys.modules["whisper.tokenizer"].LANGUAGES = {}
    sys.modules["librosa"].filters = types.SimpleNamespace(
        mel=lambda sr, n_fft, n_mels: np.ones((n_mels, n_fft // 2 + 1), np.float32)
    )
    return Path(folder)


def write_data(folder, rng, as_shard):
    rows = []
    for number, text in enumerate(random_texts(rng, PARTS, 40, 12)):
        rate = rng.choice([16000, 16000, 8000])
        path = folder / f"u{number}.1.wav"
        soundfile.write(path, np.ones(rng.randint(rate // 5, rate)) / 9, rate)
        rows.append({"key": path.stem, "wav": str(path), "txt": text})
        if number % 3 == 0 and not as_shard:
            rows[-1] |= {
                "start": rng.randint(0, 999) / 30000,
                "end": rng.randint(1600, 1999) / 10000,
            }
    lines = list(map(json.dumps, rows))
    if as_shard:
        lines = [str(folder / "shard.tar")]
        with tarfile.open(lines[0], "w") as shard:
            for row in rows:
                member = tarfile.TarInfo(f"{row['key']}.txt")
                member.size = len(row["txt"].encode())
                shard.addfile(member, io.BytesIO(row["txt"].encode()))
                shard.add(row["wav"], f"{row['key']}.wav")
    (folder / "data.list").write_text("\n".join(lines) + "\n")
    return folder / "data.list"


def write_recipe(folder, rng, tokenizer="char", tags=False, unknown=True, spaces=False, **parts):
    tokens = [token for token in TOKENS if unknown or token != "<unk>"]
    (folder / "units.txt").write_text("".join(f"{token} {n}\n" for n, token in enumerate(tokens)))
    (folder / "tags.txt").write_text("[NOISE]\n{BRK}\n")
    (folder / "seg_dict").write_text("ab\ta@@ b\nc\tC\n")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(random_texts(rng, ["A", "B", "AB", " ", "C"], 99)),
        model_prefix=folder / "bpe",
        vocab_size=12,
        minloglevel=2,
    )
    names = {
        "symbol_table": "units.txt",
        "bpe": "bpe.model",
        "model": "bpe.model",
        "seg_dict": "seg_dict",
    }
    text = {f"{key}_path": str(folder / name) for key, name in names.items()}
    text |= {
        "non_lang_syms_path": str(folder / "tags.txt") if tags else None,
        "split_with_space": spaces,
    }
    filters = {
        "min_length": 17,
        "max_length": 90,
        "token_max_length": 25,
        "max_output_input_ratio": 0.6,
    }
    off = dict.fromkeys(("shuffle", "sort", "list_shuffle", "spec_aug"), False)
    recipe = {
        "encoder": "conformer",
        "encoder_conf": SMALL,
        "tokenizer": tokenizer,
        "tokenizer_conf": text,
        "dataset_conf": {
            "filter_conf": filters,
            "batch_conf": {"batch_size": 1},
            **off,
            **parts.pop("data", {}),
        },
        **parts,
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return recipe


def compare(folder, recipe, data, as_shard=False):
    from wenet.dataset.dataset import Dataset
    from wenet.models.paraformer.layers import LFR
    from wenet.utils.init_model import WENET_ENCODER_CLASSES
    from wenet.utils.init_tokenizer import init_tokenizer

    kind = "shard" if as_shard else "raw"
    batches = list(Dataset(kind, str(data), init_tokenizer(recipe), recipe["dataset_conf"], False))
    stack = LFR() if recipe.get("model") == "paraformer" else lambda *features: features
    inputs = [stack(batch["feats"], batch["feats_lengths"]) for batch in batches]
    settings = recipe["encoder_conf"] | recipe["encoder_conf"].get("efficient_conf", {})
    encoder = WENET_ENCODER_CLASSES[recipe["encoder"]](inputs[0][0].shape[2], **settings).eval()
    theirs = {
        batch["keys"][0]: (batch["target"][0].tolist(), int(encoder(*features)[1].sum()))
        for batch, features in zip(batches, inputs, strict=True)
    }
    rows = ours(data, model=folder / "recipe.yaml")
    assert {row.id: (row.ids, row.frames) for row in rows if not row.dropped} == theirs
    assert 10 < len(theirs) < len(rows)


@pytest.mark.parametrize(
    "text",
    [
        {},
        {"tags": True},
        {"unknown": False},
        {"spaces": True},
        {"spaces": True, "tags": True},
        {"tokenizer": "bpe"},
        {"tokenizer": "bpe", "tags": True},
        {"tokenizer": "paraformer"},
        {"tokenizer": "sentencepiece"},
    ],
    ids=str,
)
@pytest.mark.parametrize("as_shard", [False, True])
def test_tokenizers(checkout, tmp_path, text, as_shard):
    rng = random.Random(str(text))
    compare(
        tmp_path, write_recipe(tmp_path, rng, **text), write_data(tmp_path, rng, as_shard), as_shard
    )


def layer(name, encoder="conformer", **settings):
    return {"encoder": encoder, "encoder_conf": {**SMALL, "input_layer": name, **settings}}


MEL = {"feats_type": "log_mel_spectrogram", "log_mel_spectrogram_conf": {"num_mel_bins": 16}}
STRIDES = {
    "stride_layer_idx": [0, 1],
    "stride": [2, 2],
    "group_layer_idx": [0, 1],
    "stride_kernel": False,
}
SQUEEZE = {"encoder_dim": 8, "output_size": 8, "attention_heads": 1, "num_blocks": 3}
PADDED = {"num_mel_bins": 16, "pad_or_trim": True, "max_duration": 2}


@pytest.mark.parametrize(
    "parts",
    [
        *map(layer, ("linear", "conv2d2", "conv2d6", "conv2d8", "stack_n_frames")),
        layer("conv2d", "transformer")
        | {"data": {"feats_type": "mfcc", "mfcc_conf": {"num_ceps": 13}}},
        layer("conv2d")
        | {"data": {"resample_conf": {"resample_rate": 8000}, "fbank_conf": {"frame_shift": 8}}},
        layer("conv1d2", "transformer") | {"data": MEL},
        layer("conv1d2", "transformer") | {"data": MEL | {"log_mel_spectrogram_conf": PADDED}},
        *(
            layer("conv2d", name)
            for name in ("e_branchformer", "dual_transformer", "dual_conformer")
        ),
        {"encoder": "branchformer", "encoder_conf": {"output_size": 8, "num_blocks": 2}},
        layer("conv2d2", "efficientConformer", efficient_conf=STRIDES),
        {"encoder": "squeezeformer", "encoder_conf": SQUEEZE | {"reduce_idx": 1, "recover_idx": 2}},
        layer(
            "paraformer_dummy",
            "sanm_encoder",
            pos_enc_layer_type="abs_pos_paraformer",
            output_size=8,
        )
        | {"model": "paraformer", "data": {"fbank_conf": {"num_mel_bins": 16}}},
    ],
    ids=lambda parts: f"{parts['encoder']}-{parts['encoder_conf'].get('input_layer')}",
)
def test_encoders(checkout, tmp_path, parts):
    rng = random.Random(str(parts))
    compare(tmp_path, write_recipe(tmp_path, rng, **parts), write_data(tmp_path, rng, False))


def test_published_recipes(checkout, tmp_path):
    """The files that a recipe names are made by its run.sh, so stand-ins take their place."""
    text = write_recipe(tmp_path, random.Random(0))["tokenizer_conf"]
    accepted, refused, without_ctc = [], [], []
    for path in sorted(checkout.glob("examples/**/*.yaml")):
        named = yaml.safe_load(path.read_text()).get("tokenizer_conf", {})
        files = {
            f"tokenizer_conf.{key}": text.get(key) or str(tmp_path / "tags.txt")
            for key, value in named.items()
            if key.endswith("_path") and value
        }
        try:
            make_trainer(path, overrides=files).labeler(LabelOptions(), "chars")
            accepted.append(path)
        except InputError as error:
            (without_ctc if "no CTC head" in error.message else refused).append(error.message)
    print(
        f"accepted {len(accepted)}, without a CTC head {len(without_ctc)}, refused:",
        *refused,
        sep="\n",
    )
    assert len(accepted) >= 9 * len(refused)
    assert all("tokenizer is 'whisper'" in message for message in refused)
