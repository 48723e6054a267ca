"""Our verdicts beside the losses of transformers' own tokenizers, extractors and models."""

import json
import random

import datasets
import numpy as np
import pytest
import soundfile
import tokenizers
import torch
import transformers

from ctcaudit import check
from ctcaudit.toolkits import make_rule
from tests.toolkits.support import codes, fits, write_rows
from tests.toolkits.test_huggingface_frames import CONV, SMALL, lean_torch  # noqa: F401

VOCAB = {token: index for index, token in enumerate(["|", *"abcdefghij", "[UNK]", "[PAD]"])}


def saved(folder, family, **settings):
    (folder / "vocab.json").write_text(json.dumps(VOCAB))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(
        folder / "vocab.json", unk_token="[UNK]", pad_token="[PAD]"
    )
    bert = family == "wav2vec2-bert"
    extractor = (
        transformers.SeamlessM4TFeatureExtractor()
        if bert
        else transformers.Wav2Vec2FeatureExtractor()
    )
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    config = transformers.AutoConfig.for_model(family, **(SMALL if bert else CONV), **ids)
    for part in (tokenizer, extractor, config):
        part.save_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder, **settings)
    return tokenizer, extractor, transformers.AutoModelForCTC.from_config(config).eval()


def near_the_limit(folder, samples_a_frame, count=24):
    rng, rows = random.Random(samples_a_frame), []
    for index in range(count):
        text = "".join(rng.choices("aab  é?c", k=rng.randint(2, 6)))
        samples = 400 + round((len(text) + rng.uniform(-1.5, 1)) * samples_a_frame)
        soundfile.write(
            folder / f"{index}.wav", np.random.default_rng(0).normal(0, 0.1, samples), 16000
        )
        rows.append({"audio": f"{index}.wav", "text": text})
    return rows


def is_finite(model, inputs, labels):
    tensors = {name: torch.tensor(np.array([values])) for name, values in inputs.items()}
    return bool(model(**tensors, labels=torch.tensor([labels])).loss.isfinite())


def feasible(report):
    return report.to_arrow()["feasible"].to_pylist()


@pytest.mark.parametrize(
    ("family", "settings", "samples_a_frame"),
    [
        ("wav2vec2", {}, 320),
        ("wav2vec2", {"add_adapter": True, "num_adapter_layers": 1}, 640),
        ("wav2vec2-bert", {"add_adapter": True}, 640),
    ],
)
def test_the_verdict_is_the_models(tmp_path, family, settings, samples_a_frame):
    extra = {"output_hidden_size": 16} if settings else {}
    tokenizer, extractor, model = saved(tmp_path, family, **settings, **extra)
    rows, name = near_the_limit(tmp_path, samples_a_frame), extractor.model_input_names[0]
    prepared = []
    for row in rows:
        inputs = extractor(soundfile.read(tmp_path / row["audio"])[0], sampling_rate=16000)
        prepared.append(
            ({key: values[0] for key, values in inputs.items()}, tokenizer(row["text"]).input_ids)
        )
    real = [is_finite(model, {name: inputs[name]}, labels) for inputs, labels in prepared]
    masked = [is_finite(model, inputs, labels) for inputs, labels in prepared]
    assert 4 < sum(real) < len(real) - 4

    settings = {**settings, "mask_time_prob": 0}  # as in the evaluation above
    report = check(write_rows(tmp_path / "m.jsonl", *rows), model=tmp_path, set=settings)
    assert feasible(report) == real
    at_risk = [finding.index for finding in report.findings if finding.code == "may-not-fit"]
    assert at_risk == [n for n in range(len(rows)) if real[n] and not masked[n]]
    assert bool(at_risk) == (family == "wav2vec2-bert")

    for keep_mask, expected in ((False, real), (True, masked)):
        stored = [
            {
                **(inputs if keep_mask else {name: inputs[name]}),
                "labels": [*labels, -100],
                "input_length": 1,
            }
            for inputs, labels in prepared
        ]
        dataset = datasets.Dataset.from_list(stored)
        dataset.save_to_disk(tmp_path / f"saved-{keep_mask}")
        dataset.to_parquet(tmp_path / "d.parquet")
        for source in (stored, dataset, tmp_path / f"saved-{keep_mask}", tmp_path / "d.parquet"):
            report = check(source, model=tmp_path, set=settings)
            assert feasible(report) == expected
            assert set(codes(report)) == {"too-few-frames"}


def test_a_fast_tokenizer_adds_its_symbols(tmp_path):
    model = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({"<pad>": 0, "<s>": 1, "</s>": 2, "a": 3})
    )
    model.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    model.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=model, pad_token="<pad>")
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    report = check({"text": ["a a"], "duration": [1.0]}, model=tmp_path)
    assert report.to_arrow()["label_length"].to_pylist() == [len(tokenizer("a a").input_ids)] == [4]


def test_parakeet_pads_with_its_blank(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "parakeet_ctc"}')
    report = check({"labels": [[5, 6, 1024, 1024]], "duration": [1.0]}, model=tmp_path)
    assert (fits(report), codes(report)) == ([(2, 13)], [])


def test_a_language_of_mms(tmp_path):
    vocabularies = {
        "eng": {"<pad>": 0, "<unk>": 1, "a": 2},
        "fra": {"<pad>": 0, "<unk>": 1, "a": 2, "é": 3},
    }
    (tmp_path / "vocab.json").write_text(json.dumps(vocabularies))
    (tmp_path / "tokenizer_config.json").write_text('{"target_lang": "eng"}')
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2", "vocab_size": 3}')
    data = {"text": ["aaé"], "duration": [1.0]}
    assert codes(check(data, model=tmp_path)) == ["unknown-token"]
    assert codes(check(data, model=tmp_path, set="target_lang=fra")) == []


def test_a_hub_name_takes_a_revision(tmp_path, monkeypatch):
    asked = []
    (tmp_path / "config.json").write_text('{"model_type": "hubert"}')

    def download(name, revision, **_):
        asked.append((name, revision))
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert make_rule("owner/model@refs/pr/3").frames_of(16000) == 49
    assert asked == [("owner/model", "refs/pr/3")]
