"""WeNet, ESPnet, fairseq and SpeechBrain, on cases worked out from their sources.

`.ci/compare-toolkits` holds the same code to the toolkits themselves.
"""

import pickle

import pytest
import sentencepiece

from ctcaudit.labels import LabelOptions
from ctcaudit.toolkits import make_trainer
from tests.manifests.support import jsonl, write
from tests.support import run_cli

WENET = """
encoder: conformer
tokenizer: char
tokenizer_conf: {symbol_table_path: units.txt}
dataset_conf: {filter_conf: {max_length: 150, token_max_length: 30}}
"""
ESPNET = """
encoder: conformer
frontend_conf: {hop_length: 160}
token_list: [<blank>, <unk>, <space>, <noise>, a, b]
token_type: char
"""
FAIRSEQ = """
task: {_name: audio_finetuning, data: '???', labels: ltr, min_sample_size: 1000}
criterion: {_name: ctc}
model: {_name: wav2vec_ctc}
"""


@pytest.fixture
def folder(tmp_path):
    tokens = ["<blank>", "<unk>", "▁", "[NOISE]", "a", "b", "A", "B", "好"]
    write(tmp_path / "units.txt", "".join(f"{token} {n}\n" for n, token in enumerate(tokens)))
    write(tmp_path / "tags.txt", "[NOISE]\n<noise>\n")
    write(tmp_path / "seg_dict", "ba\tB a\n")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["AB BA"]),
        model_prefix=tmp_path / "sp",
        model_type="char",
        minloglevel=2,
    )
    return tmp_path


def check(folder, recipe, rows, *flags):
    data = rows if isinstance(rows, str) else write(folder / "m.jsonl", jsonl(*rows))
    model = write(folder / "recipe.yaml", recipe)
    return run_cli("check", data, "--model", model, *flags, "--all", "--json", cwd=folder).json


def codes(report):
    return [(finding["code"], finding["line"]) for finding in report["findings"]]


def clip(text, samples=16000, rate=16000):
    return {"text": text, "num_samples": samples, "sample_rate": rate}


@pytest.mark.parametrize(
    ("recipe", "settings", "text", "ids"),
    [
        (WENET, [], " a b?! ", [4, 2, 5, 1, 1]),
        (WENET, ["tokenizer_conf.split_with_space=true"], "a  b", [4, 1, 5]),
        (WENET, ["tokenizer_conf.non_lang_syms_path=tags.txt"], "a [noise] b", [6, 3, 7]),
        (
            WENET,
            ["tokenizer=bpe", "tokenizer_conf.bpe_path=sp.model"],
            "ab好好a",
            [2, 6, 7, 8, 8, 2, 6],
        ),
        (
            WENET,
            ["tokenizer=paraformer", "tokenizer_conf.seg_dict_path=seg_dict"],
            "ba好 x",
            [7, 4, 8, 1],
        ),
        (ESPNET, [], "a b?", [4, 2, 5, 1]),
        (ESPNET, ["non_linguistic_symbols=tags.txt"], "<noise> a<", [3, 2, 4, 1]),
        (ESPNET, ["token_type=word"], "a  ab b", [4, 1, 5]),
    ],
)
def test_text_becomes_the_trainer_s_ids(folder, recipe, settings, text, ids):
    trainer = make_trainer(write(folder / "recipe.yaml", recipe), overrides=settings)
    labeler = pickle.loads(pickle.dumps(trainer)).labeler(LabelOptions(), "chars")
    assert pickle.loads(pickle.dumps(labeler)).encode([text]).ids.tolist() == ids


@pytest.mark.parametrize(
    ("recipe", "setting", "cause", "cure"),
    [
        (WENET, "tokenizer=bpe", "tokenizer_conf.bpe_path", "--tokenizer=sp.model"),
        (WENET, "tokenizer=whisper", "tokenizer is 'whisper'", "--tokenizer=chars"),
        (
            WENET,
            "tokenizer_conf.non_lang_syms_path=gone",
            "non_lang_syms_path",
            "--tokenizer=chars",
        ),
        (WENET, "model_conf.ctc_weight=0", "no CTC head", None),
        (WENET, "model=transducer", "no CTC head", "--set=model_conf.ctc_weight=0.1"),
        (WENET, "encoder=firered_conformer", "encoder is", None),
        (WENET, "frontend=wav_frontend", "frontend is", None),
        (ESPNET, "model_conf.asr_weight=0.3", "model_conf.asr_weight is", None),
        (ESPNET, "encoder_conf.ctc_trim=true", "ctc_trim is", None),
        (ESPNET, "token_type=bpe", "bpemodel", "--set=bpemodel=sp.model"),
        (ESPNET, "cleaner=tacotron", "cleaner is 'tacotron'", "--normalize=upper"),
        (ESPNET, "model_conf.ctc_weight=0.0", "no CTC head", None),
        (FAIRSEQ, "criterion._name=wav2vec", "no CTC head", None),
    ],
)
def test_what_is_not_mirrored_is_refused_by_name(folder, recipe, setting, cause, cure):
    assert cause in check(folder, recipe, [clip("a")], "--set", setting)["error"]["message"]
    if cure:
        assert (
            check(folder, recipe, [clip("a")], "--set", setting, cure)["summary"]["feasible"] == 1
        )


def test_wenet_filters_before_it_changes_the_speed(folder):
    rows = [clip("ab" * 11), clip("ab" * 16), clip("ab", 25000), clip(""), clip("ab", 1500)]
    report = check(folder, WENET, rows, "--set", "dataset_conf.speed_perturb=true")
    assert [sample["frames"] for sample in report["samples"]] == [21]
    assert sorted(codes(report)) == [
        *(("dropped-by-trainer", n) for n in range(2, 6)),
        ("too-few-frames", 1),
    ]


def test_wenet_s_trimming_is_a_risk(folder):
    rows = [clip("ab" * 9), clip("ab" * 9 + "a")]  # 23 frames, and 18 with 20 feature frames less
    report = check(folder, WENET, rows, "--set", "dataset_conf.spec_trim=true")
    assert codes(report) == [("may-not-fit", 2)]


def test_espnet_s_rate_is_a_risk_until_it_is_known(folder):
    rows = [clip("ab" * 8, 8000, 8000), clip("ab" * 8)]  # 24 frames at 16 kHz, and 12 at 8
    assert codes(check(folder, ESPNET, rows)) == [("may-not-fit", 1)]
    assert codes(check(folder, ESPNET, rows, "--sample-rate", 16000)) == []
    assert codes(check(folder, ESPNET, rows[:1], "--sample-rate", 8000)) == [("too-few-frames", 1)]


def test_fairseq_takes_its_label_file_dictionary_and_limits(folder):
    write(folder / "data/train.tsv", "/absent\na.wav\t16000\nb.wav\t900\nc.wav\t16000\n")
    write(folder / "data/train.ltr", "A |\nA |\nX Y |\n")
    write(folder / "data/train.phn", "a b c\na\na\n")
    write(folder / "data/dict.ltr.txt", "| 9\nA 8\n")
    report = check(folder, FAIRSEQ, "data/train.tsv", "--set", "task.max_sample_size=8000")
    assert [(each["min_frames"], each["frames"]) for each in report["samples"]] == [
        (2, 24),
        (4, 24),
    ]
    assert report["summary"]["skipped"] == 1
    report = check(folder, FAIRSEQ, "data/train.tsv", "--set", "task.labels=phn")
    assert [sample["min_frames"] for sample in report["samples"]] == [3, 1]


@pytest.mark.parametrize(
    ("task", "kept"),
    [("audio_finetuning, labels: ltr", 1), ("hubert_pretraining, labels: [ltr]", 2)],
)
def test_fairseq_leaves_out_a_clip_that_overfills_a_batch(folder, task, kept):
    write(folder / "train.tsv", "/absent\na.wav\t16000\nb.wav\t16001\n")
    write(folder / "train.ltr", "A |\nA |\n")
    recipe = f"task: {{_name: {task}}}\ncriterion: {{_name: ctc}}\nmodel: {{_name: wav2vec_ctc}}\n"
    report = check(folder, recipe + "dataset: {max_tokens: 16000}", "train.tsv")
    assert len(report["samples"]) == kept


@pytest.mark.parametrize(
    ("header", "at_risk"), [("ID,duration,spk_id,wrd", [2]), ("id,duration,x,text", [])]
)
def test_speechbrain_rounds_lengths_in_a_batch(tmp_path, header, at_risk):
    """Beside 16,399 samples, 16,082 get 49 of their 50 frames, and 16,320 keep them."""
    rows = f"u1,1.0051,s,{'ab' * 25}\nu2,1.020,s,{'ab' * 25}\nu3,1.0051,s,{'ab' * 24}\n"
    path = write(tmp_path / "m.csv", f"{header}\n{rows}")
    report = run_cli("check", path, "--model", "wav2vec2", "--json").json
    assert [line for code, line in codes(report) if code == "may-not-fit"] == at_risk


@pytest.mark.parametrize(("most", "speed"), [(1, 1.25), (2, 1.5)])
def test_espnet_s_speed_effects_multiply(folder, most, speed):
    group = "[[1, speed_perturb, {factor: 0.9}], [1, speed_perturb, {factor: 1.25}]]"
    effects = f"[[1, lowpass, {{}}], [1, {group}], [1, time_stretch, {{factor: 1.2}}]]"
    settings = f"{{data_aug_prob: 1, data_aug_num: [1, {most}], data_aug_effects: {effects}}}"
    recipe = write(folder / "recipe.yaml", f"{ESPNET}preprocessor_conf: {settings}")
    assert make_trainer(recipe).speed == speed


def test_characters_blame_no_word_if_the_recipe_may_use_subwords(folder):
    recipe, rows = "encoder: conformer\ndataset_conf: {}", [clip("ab" * 15), clip("好" * 30)]
    assert sorted(codes(check(folder, recipe, rows))) == [("may-not-fit", 1), ("too-few-frames", 2)]
    named = check(folder, recipe, rows, "--tokenizer", "chars")
    assert sorted(codes(named)) == [("too-few-frames", 1), ("too-few-frames", 2)]


def test_the_verdict_names_what_a_recipe_leaves_unjudged(folder):
    write(folder / "train.tsv", "/absent\na.wav\t16000\n")
    write(folder / "train.ltr", "A |\n")
    recipe = "criterion: {_name: ctc}\nmodel: {_name: hubert_ctc}\n"
    recipe += "task: {_name: hubert_pretraining, labels: [ltr]}"
    left_out = " ".join(check(folder, recipe, "train.tsv")["summary"]["left_out"])
    assert all(part in left_out for part in ("pad_audio", "w2v_path", "unknown tokens"))
