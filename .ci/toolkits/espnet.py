"""ESPnet's own reader, preprocessor, front end and encoders, on a Kaldi folder."""

import random
import sys
from importlib.machinery import ModuleSpec
from unittest import mock

import numpy as np
import pytest
import sentencepiece
import soundfile
import torch
import yaml
from toolkits.support import ours, random_texts, torchaudio_without_its_library

INSTALL = [
    ["--no-deps", "espnet==202511", "torch_complex", "torchaudio==2.11.1"],
    ["librosa", "typeguard", "humanfriendly", "h5py", "kaldiio"],
]
# These serve only the cleaners and g2p, which are not mirrored. One downloads data on import.
UNUSED = ("g2p_en", "jaconv", "jamo", "tacotron_cleaner", "tacotron_cleaner.cleaners")

PARTS = [*"abcAé你", " ", " ", "  ", "<noise>", " [uh] ", "|", "\t", "\u3000"]
TOKENS = ["<blank>", "<unk>", "<space>", "<noise>", *"abc你▁", "▁a", "ab", "aa", "<sos/eos>"]
SMALL = {"output_size": 8, "attention_heads": 1, "linear_units": 8, "num_blocks": 1}


def compare(folder, encoder="conformer", layer="conv2d", front_end=(), rate=16000, **text):
    torchaudio_without_its_library()
    sys.modules.update({name: mock.Mock(__spec__=ModuleSpec(name, None)) for name in UNUSED})
    from espnet2.asr.encoder.branchformer_encoder import BranchformerEncoder
    from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
    from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder
    from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
    from espnet2.asr.frontend.default import DefaultFrontend
    from espnet2.fileio.read_text import read_2columns_text
    from espnet2.train.preprocessor import CommonPreprocessor

    rng = random.Random(str((layer, text.get("token_type"))))
    texts = random_texts(rng, PARTS, 30, 12)
    (folder / "text").write_text("".join(f"u{n} {text}\n" for n, text in enumerate(texts)))
    (folder / "wav.scp").write_text("".join(f"u{n} {folder}/u{n}.wav\n" for n in range(30)))
    for number in range(30):
        soundfile.write(folder / f"u{number}.wav", np.ones(rng.randint(3000, 9000)) / 9, rate)
    text = {"token_type": "char", "token_list": TOKENS} | text
    settings = SMALL | {"input_layer": layer}
    if encoder == "branchformer":
        settings["cgmlp_linear_units"] = settings.pop("linear_units")
    front_end = {"fs": rate, "n_mels": 32, **dict(front_end)}
    recipe = {"encoder": encoder, "encoder_conf": settings, "frontend_conf": front_end, **text}
    (folder / "config.yaml").write_text(yaml.safe_dump(recipe))

    prepare, features = CommonPreprocessor(train=True, **text), DefaultFrontend(**front_end)
    if layer is None:
        features = DefaultFrontend(**front_end | {"n_mels": 8})
    model = {
        "conformer": ConformerEncoder,
        "e_branchformer": EBranchformerEncoder,
        "branchformer": BranchformerEncoder,
        "transformer": TransformerEncoder,
    }[encoder]
    model = model(features.output_size(), **settings).eval()
    theirs = {}
    for key, line in read_2columns_text(folder / "text").items():
        audio, _ = soundfile.read(folder / f"{key}.wav", dtype="float32")
        sample = prepare(key, {"speech": audio, "text": line})
        speech = torch.from_numpy(sample["speech"])[None]
        lengths = model(*features(speech, torch.tensor([speech.shape[1]])))[1]
        theirs[key] = sample["text"].tolist(), int(lengths)
    rows = ours(folder, model=folder / "config.yaml")
    assert {row.id: (row.ids, row.frames) for row in rows} == theirs


@pytest.mark.parametrize(
    "layer", [None, "linear", "conv2d", "conv2d1", "conv2d2", "conv2d6", "conv2d8"]
)
def test_conformer(tmp_path, layer):
    compare(tmp_path, layer=layer)


@pytest.mark.parametrize("layer", ["conv1d1", "conv1d2", "conv1d3"])
def test_e_branchformer_on_telephone_speech(tmp_path, layer):
    compare(tmp_path, "e_branchformer", layer, {"n_fft": 256, "hop_length": 80}, 8000)


@pytest.mark.parametrize("encoder", ["transformer", "branchformer"])
@pytest.mark.parametrize("layer", ["conv2d", "conv2d6"])
def test_other_encoders(tmp_path, encoder, layer):
    compare(tmp_path, encoder, layer)


def test_tags(tmp_path):
    (tmp_path / "tags").write_text("<noise>\n[uh]\n")
    (tmp_path / "tokens").write_text("\n".join(TOKENS) + "\n")
    compare(
        tmp_path, non_linguistic_symbols=str(tmp_path / "tags"), token_list=str(tmp_path / "tokens")
    )


def test_words(tmp_path):
    compare(tmp_path, token_type="word")


def test_subwords(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(random_texts(random.Random(0), ["a", "b", "ab", " ", "c"], 99)),
        model_prefix=tmp_path / "bpe",
        vocab_size=12,
        minloglevel=2,
    )
    compare(tmp_path, token_type="bpe", bpemodel=str(tmp_path / "bpe.model"))
