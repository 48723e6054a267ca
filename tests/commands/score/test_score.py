"""Tiny random models test the machinery; the real one tests padding and the verdicts."""

import csv
import json
import shutil

import numpy as np
import pytest
import soundfile

from ctcaudit.errors import InputError
from ctcaudit.inference.runners.huggingface import HuggingFaceRunner
from ctcaudit.toolkits import make_rule
from tests.support import SAMPLE_DATA, run_cli

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

REAL = "facebook/wav2vec2-base-960h"
TINY = {
    "vocab_size": 32,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "conv_dim": (8, 8, 8),
    "conv_kernel": (10, 8, 8),
    "conv_stride": (5, 8, 8),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.5,
}


def save_model(folder, family="wav2vec2", seed=0, maker=transformers.AutoModelForCTC, **config):
    torch.manual_seed(seed)
    model = maker.from_config(transformers.AutoConfig.for_model(family, **TINY | config)).eval()
    with torch.no_grad():  # biases start at 0, which would hide a leak
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    bert = family == "wav2vec2-bert"
    kind = (
        transformers.SeamlessM4TFeatureExtractor if bert else transformers.Wav2Vec2FeatureExtractor
    )
    kind().save_pretrained(folder)
    shutil.copy(SAMPLE_DATA / "vocab.json", folder)
    return model


def noise(samples, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, samples).astype(np.float32)


def write_manifest(folder, rows):
    with open(folder / "m.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "audio", "text"), *rows])


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    save_model(tmp_path / "model")
    for n in range(4):
        soundfile.write(tmp_path / f"{n}.wav", noise(6000 + 1000 * n, n), 16000, "FLOAT")
    write_manifest(tmp_path, [(f"u{n}", f"{n}.wav", "A BEE") for n in range(4)])
    return tmp_path


@pytest.fixture
def heard(monkeypatch):
    """The lengths of the clips that reach the model."""
    lengths, real = [], HuggingFaceRunner.run

    def logits(self, clips):
        lengths.extend(map(len, clips))
        return real(self, clips)

    monkeypatch.setattr(HuggingFaceRunner, "run", logits)
    return lengths


def score(folder, *flags):
    return run_cli("score", "m.csv", "--model", "model", "--json", *flags, cwd=folder)


@pytest.mark.parametrize(
    ("family", "config", "pads"),
    [
        ("wav2vec2", {}, True),
        ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}, True),
        ("hubert", {}, True),
        ("wavlm", {}, True),
        ("unispeech", {}, True),
        ("unispeech-sat", {}, True),
        ("wav2vec2", {"add_adapter": True}, False),
        ("hubert", {"conv_pos_batch_norm": True}, False),
        ("data2vec-audio", {}, False),
        ("sew", {}, False),
        ("wav2vec2-conformer", {}, False),
        ("wav2vec2-bert", {}, False),
    ],
)
def test_a_batch_gives_each_clip_the_logits_it_has_alone(tmp_path, family, config, pads):
    model = save_model(tmp_path, family, **config)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    clips = [noise(size, n) for n, size in enumerate((9000, 4100, 9000, 1500))]
    recognizer = HuggingFaceRunner(make_rule(tmp_path), "cpu", None)
    assert recognizer.can_pad == pads
    for clip, (logits, _) in zip(clips, recognizer.run(clips), strict=True):
        with torch.no_grad():
            alone = model(**extractor(clip, sampling_rate=16000, return_tensors="pt")).logits[0]
        np.testing.assert_allclose(logits, alone[: len(logits)], atol=1e-3)


def test_the_loss_is_the_one_that_the_model_would_train_on(work):
    model = save_model(work / "model", ctc_loss_reduction="sum")
    processor = transformers.Wav2Vec2FeatureExtractor()
    ids = transformers.Wav2Vec2CTCTokenizer(work / "model/vocab.json")("A BEE").input_ids
    for n, sample in enumerate(score(work).json["samples"]):
        inputs = processor(noise(6000 + 1000 * n, n), sampling_rate=16000, return_tensors="pt")
        expected = model(**inputs, labels=torch.tensor([ids])).loss.item()
        assert sample["loss"] == pytest.approx(expected, rel=1e-4)


def test_an_interrupted_run_resumes(work, heard, monkeypatch):
    whole = score(work, "--batch-seconds", 1.2, "--cache", "other").stdout
    counting = HuggingFaceRunner.run

    def interrupted(self, clips):
        if len(heard) > 4:
            raise KeyboardInterrupt
        return counting(self, clips)

    with monkeypatch.context() as patch:
        patch.setattr(HuggingFaceRunner, "run", interrupted)
        assert score(work, "--batch-seconds", 1.2).code == 130
    assert heard[4:] == [9000, 8000]
    resumed = score(work, "--batch-seconds", 1.2)
    assert heard[6:] == [7000, 6000]
    assert resumed.stdout == whole
    assert "2 of 4 results came from" in resumed.stderr


def test_only_what_changed_is_scored_again(work, heard, monkeypatch):
    def again():
        heard.clear()
        assert score(work).json["summary"]["scored"] == 4
        return heard

    assert len(again()) == 4
    assert again() == []
    soundfile.write(work / "1.wav", noise(7000, 99), 16000, "FLOAT")
    assert again() == [7000]
    write_manifest(work, [(f"u{n}", f"{n}.wav", "A BEE" if n else "A BED") for n in range(4)])
    assert again() == [6000]
    save_model(work / "model", seed=1)
    assert len(again()) == 4
    monkeypatch.setattr("ctcaudit.inference.score_cache.FORMAT_VERSION", 0)
    assert len(again()) == 4


def test_a_damaged_cache_costs_only_time(work):
    first = score(work)
    [cache] = (work / "cache/ctcaudit").glob("score-*")
    cache.write_bytes(b"not a database" * 100)
    second = score(work)
    assert second.stdout == first.stdout
    assert "is being rebuilt" in second.stderr


def test_loss_reads_the_saved_logits_whatever_the_ids(work, heard):
    ids = ["a b", "../up/x", "A B", "a b", "é" * 300, ".", "a%20b", "tab\there", "labels.txt"]
    texts = ["A BEE", "", "NO", "O" * 50, "É", "HI", "A", "B", "C"]
    write_manifest(work, [(id, f"{n % 4}.wav", texts[n]) for n, id in enumerate(ids)])
    score(work)  # results without logits must not stand in for them
    scored = score(work, "--save-logits", "out").json["samples"]
    assert len(list((work / "out").glob("*.npy"))) == len(ids)
    flags = ("--rank", "--vocab", "model/vocab.json", "--tokenizer", "ids", "--json")
    loaded = run_cli("loss", "out", "out/labels.txt", *flags, cwd=work).json["samples"]
    assert [sample.pop("id") for sample in loaded][:2] == ["a%20b", "%2E.%2Fup%2Fx"]
    for ours, theirs in zip(scored, loaded, strict=True):
        assert {name: ours[name] for name in theirs} == pytest.approx(theirs)

    heard.clear()
    np.save(work / "out/a%20b.npy", np.zeros((3, 32), np.float32))
    score(work, "--save-logits", "out")
    assert heard == [6000]


def test_logits_are_not_saved_among_other_files(work):
    (work / "labels.txt").write_text("mine")
    assert "holds other files" in score(work, "--save-logits", ".").json["error"]["message"]
    assert (work / "labels.txt").read_text() == "mine"


def test_one_bad_sample_does_not_stop_the_others(work):
    soundfile.write(work / "nan.wav", np.full(6000, np.nan), 16000, "FLOAT")
    soundfile.write(work / "tiny.wav", noise(100), 16000)
    soundfile.write(work / "stereo.wav", noise(40000).reshape(-1, 2), 44100)
    soundfile.write(work / "cut.flac", noise(40000), 16000)
    data = (work / "cut.flac").read_bytes()
    (work / "cut.flac").write_bytes(data[:9000] + bytes(9000) + data[18000:])
    names = ["nan.wav", "tiny.wav", "gone.wav", "cut.flac", "stereo.wav", "0.wav"]
    rows = [(name, name, "A") for name in names]
    write_manifest(work, [*rows, ("blank", "1.wav", "<pad>"), ("short",)])
    alone = score(work, "--batch-seconds", 0.01, "--cache", "other").json["samples"]
    report = score(work, "--ignore", "suspect-label,odd-media").json
    assert [finding["code"] for finding in report["findings"]] == [
        "nan-scores",
        "input-too-short",
        "missing-media",
        "unreadable-media",
        "blank-in-label",
        "bad-row",
    ]
    statuses = [sample["status"] for sample in report["samples"]]
    assert statuses == ["nan", *["invalid"] * 3, "ok", "ok", "invalid", "invalid"]
    assert report["samples"][5]["loss"] == pytest.approx(alone[5]["loss"], rel=1e-4)


def test_a_sample_that_was_not_heard_does_not_pass(work):
    soundfile.write(work / "short.wav", noise(16000), 16000)
    rows = ["short.wav,1,A", "sox a.flac -t wav - |,1,A", "gone.wav,1,A"]
    (work / "m.csv").write_text("\n".join(["audio,duration,text", *rows]))
    result = score(work, "--ignore", "suspect-label,missing-media")
    found = result.json["findings"]
    assert [(each["index"], each["code"]) for each in found] == [(1, "not-scored")]
    assert "command" in found[0]["message"]
    assert (result.code, result.json["summary"]["scored"]) == (1, 1)
    assert score(work, "--ignore", "not-scored,missing-media").code == 0


def test_a_segment_is_scored_as_its_own_clip(work):
    soundfile.write(
        work / "long.wav", np.r_[noise(8000, 5), noise(6000), noise(99)], 16000, "FLOAT"
    )
    expected = score(work).json["samples"][0]["loss"]
    (work / "m.csv").write_text("audio,offset,duration,text\nlong.wav,0.5,0.375,A BEE\n")
    assert score(work, "--cache", "other").json["samples"][0]["loss"] == pytest.approx(
        expected, 1e-4
    )


@pytest.mark.skipif(torch.__version__ < "2.6", reason="transformers refuses older torch.load")
def test_weights_in_torchs_own_format_are_read(work):
    expected = score(work).stdout
    torch.save(save_model(work / "model").state_dict(), work / "model/pytorch_model.bin")
    (work / "model/model.safetensors").unlink()
    result = score(work)
    assert (result.stdout, result.stderr) == (expected, "")


def test_code_that_comes_with_a_model_is_never_run(work):
    (work / "model/own.py").write_text(f"open({str(work / 'ran')!r}, 'w')\n")
    names = {"AutoConfig": "own.C", "AutoModelForCTC": "own.M", "AutoFeatureExtractor": "own.F"}
    for path in (work / "model/config.json", work / "model/preprocessor_config.json"):
        extra = {"auto_map": names, "attn_implementation": "own/kernel"}
        path.write_text(json.dumps(json.loads(path.read_text()) | extra))
    assert score(work).json["summary"]["scored"] == 4
    assert not (work / "ran").exists()


def test_unusable_models_are_explained(work):
    def message(*flags):
        result = score(work, *flags)
        assert result.code == 2
        return result.json["error"]["message"]

    assert "gives only a number of frames" in message("--model", "wav2vec2")
    assert "--batch-seconds is 0" in message("--batch-seconds", 0)
    assert "torch sees no cuda:99" in message("--device", "cuda:99")
    save_model(work / "model", maker=transformers.AutoModel)
    assert "no weights for lm_head" in message()
    (work / "model/model.safetensors").write_bytes(b"cut")
    assert "transformers cannot load model" in message()
    (work / "model/model.safetensors").unlink()
    assert "has no model.safetensors" in message()
    (work / "m.csv").write_text("text,duration\nA,1\n")
    assert "names no audio" in message()


def test_the_real_model_finds_the_swap_and_padding_changes_nothing(tmp_path):
    try:
        HuggingFaceRunner(make_rule(REAL), "cpu", None).fingerprint  # noqa: B018
    except InputError as error:
        pytest.skip(error.message)
    with open(SAMPLE_DATA / "manifest.csv", encoding="utf-8") as file:
        rows = [row[:3] for row in csv.reader(file) if row[0] in ("utt03", "utt07", "utt14")]
    write_manifest(tmp_path, [*rows, ("yes", "audio/utt07.wav", "YES")])
    arguments = (
        "score",
        "m.csv",
        "--model",
        REAL,
        "--root",
        SAMPLE_DATA,
        "--threshold",
        5,
        "--json",
    )
    padded = run_cli(*arguments, "--cache", "a", "-o", "r.json", cwd=tmp_path)
    alone = run_cli(*arguments, "--cache", "b", "--batch-seconds", 0.1, cwd=tmp_path).json
    report = json.loads((tmp_path / "r.json").read_text())
    for ours, theirs in zip(report["samples"], alone["samples"], strict=True):
        assert ours == pytest.approx(theirs, abs=1e-2)
    codes = [(finding["id"], finding["code"]) for finding in report["findings"]]
    assert codes == [
        ("utt07", "too-few-frames"),
        ("utt14", "suspect-label"),
        ("yes", "duplicate-input"),
    ]
    assert report["samples"][0]["misfit"] == report["samples"][0]["cer"] == 0
    assert "the model decodes 'NOBODY ANSWERED THE BELL'" in padded.stdout


def test_set_chooses_a_language_and_changes_nothing_else(work):
    from safetensors.torch import save_file

    stable = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "adapter_attn_dim": 4}
    save_model(work / "model", **stable)
    french = save_model(work / "other", seed=1, **stable, vocab_size=8)
    adapter = {k: v for k, v in french.state_dict().items() if "adapter" in k or "lm_head" in k}
    save_file(adapter, work / "model/adapter.fra.safetensors")
    english = json.loads((SAMPLE_DATA / "vocab.json").read_text())
    letters = {token: n for n, token in enumerate(["<pad>", "<unk>", "|", *"EBA", "<s>", "</s>"])}
    (work / "model/vocab.json").write_text(json.dumps({"eng": english, "fra": letters}))
    (work / "model/tokenizer_config.json").write_text('{"target_lang": "eng"}')

    real = transformers.Wav2Vec2ForCTC.from_pretrained(
        work / "model", target_lang="fra", ignore_mismatched_sizes=True
    )
    extractor = transformers.Wav2Vec2FeatureExtractor()
    inputs = extractor(noise(6000), sampling_rate=16000, return_tensors="pt")
    loss = real(**inputs, labels=torch.tensor([[5, 2, 4, 3, 3]])).loss.item()
    score(work)  # whose cached results must not be used for another language
    result = score(work, "--set", "target_lang=fra", "--set", "adapter_attn_dim=4")
    assert result.json["samples"][0]["loss"] == pytest.approx(loss, rel=1e-4)
    assert "saved with another value" in score(work, "--set", "add_adapter=true").stdout
