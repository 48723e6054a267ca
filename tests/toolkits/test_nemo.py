"""NeMo's behaviour, by example. `.ci/compare-toolkits nemo` holds the same against NeMo itself."""

import io
import string
import tarfile

import pytest
import sentencepiece
import yaml

from ctcaudit import InputError, check
from ctcaudit.toolkits import make_rule, make_trainer
from tests.manifests.support import tar_bytes
from tests.support import run_cli
from tests.toolkits.support import abc, clip, codes, fits, write_rows

MODULES = "nemo.collections.asr.modules."
LABELS = [" ", *string.ascii_lowercase]
SUBWORDS = {"labels": None, "tokenizer": {"dir": "???", "type": "bpe"}}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings(train_ds=None, encoder=None, **parts):
    return {
        "labels": LABELS,
        "train_ds": train_ds or {},
        "preprocessor": {"_target_": MODULES + "AudioToMelSpectrogramPreprocessor"},
        "encoder": {"_target_": MODULES + "ConformerEncoder", **(encoder or {})},
        "decoder": {"_target_": MODULES + "ConvASRDecoder"},
        **parts,
    }


@pytest.fixture
def recipe(tmp_path):
    def write(train_ds=None, **parts):
        (tmp_path / "conf").mkdir(exist_ok=True)
        (tmp_path / "conf/r.yaml").write_text(
            yaml.safe_dump({"model": settings(train_ds, **parts)})
        )
        return "conf/r.yaml"

    return write


@pytest.fixture
def manifest(tmp_path):
    def write(*rows):
        filled = [{"text": row} if isinstance(row, str) else dict(row) for row in rows]
        for row in filled:
            samples, rate = row.pop("samples", 16000), row.pop("rate", 16000)
            row["audio_filepath"] = clip(tmp_path / f"{samples}-{rate}.wav", samples, rate)
            row.setdefault("duration", samples / rate)
        return write_rows(tmp_path / "m.json", *filled).name

    return write


@pytest.fixture(scope="module")
def pieces():
    """Single letters, with `<s>` and `</s>`."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([abc(10)] * 5),
        model_writer=model,
        model_type="char",
        vocab_size=14,
        minloglevel=2,
    )
    return model.getvalue()


@pytest.mark.parametrize(
    ("row", "frames"),
    [
        ({"samples": 17280, "duration": 1.0}, 25),
        ({"samples": 16000, "duration": 1.05}, 25),
        ({"samples": 160000, "duration": 1.0, "start": 0.0, "end": 10.0}, 25),
        ({"start": 300.0, "end": 301.0}, 25),
        ({"samples": 160000, "duration": 0, "offset": 9.0}, 25),
        ({"samples": 32000, "duration": 0}, 50),
        ({"samples": 48000, "duration": 2.01}, 50),  # 2.01 * 16000 is just under 32160
        ({"samples": 22270, "rate": 22050}, 26),  # resampled to 16159.6, which rounds up
    ],
)
def test_the_stretch_that_is_read(manifest, row, frames):
    assert fits(check(manifest({"text": "ab", **row}), model="nemo-conformer")) == [(2, frames)]


def test_a_duration_of_0_is_no_mismatch(manifest):
    assert codes(check(manifest({"text": "ab", "duration": 0}), model="nemo-conformer")) == []


def test_lhotse_reads_the_whole_file_unless_there_is_an_offset(manifest, recipe):
    row = {"text": "ab", "samples": 32000, "duration": 1.0}
    report = check(manifest(row, {**row, "offset": 0.5}), model=recipe({"use_lhotse": True}))
    assert fits(report) == [(2, 50), (2, 25)]


@pytest.mark.parametrize(
    ("train_ds", "text", "needed"),
    [
        ({}, "Hello a|b", 8),  # "ello ab"
        ({}, "aXa", 3),
        ({"unk_index": 26}, "aXYa", 5),
        ({"normalize_transcripts": True}, " Mr. Ünal & co ", len("mister unal and co")),
        ({"normalize_transcripts": True}, "in 1987 it rose 25%", 73),
        ({"normalize_transcripts": True, "parser": "base"}, " A-b ", 2),
    ],
)
def test_characters(manifest, recipe, train_ds, text, needed):
    assert fits(check(manifest(text), model=recipe(train_ds))) == [(needed, 25)]


def test_a_label_of_several_characters_matches_whole_words_only(manifest, recipe):
    report = check(manifest("a <b> a<b>"), model=recipe(labels=[*LABELS, "<b>"]))
    assert fits(report) == [(6, 25)]


def test_numbers_are_a_risk_only_where_they_could_matter(manifest, recipe):
    rows = manifest("it rose 25.5%", "at 5pm", abc(26) + " 5pm")
    report = check(rows, model=recipe({"normalize_transcripts": True}), ignore="duplicate-input")
    assert [(f.index, f.code) for f in report.findings] == [
        (0, "may-not-fit"),
        (2, "too-few-frames"),
    ]


def test_flags_win(manifest, recipe):
    model = recipe({"normalize_transcripts": True})
    assert fits(check(manifest("aBc"), model=model, normalize="none")) == [(2, 25)]
    assert fits(check(manifest("abc"), model=model, vocab=["a"])) == [(1, 25)]


def test_a_subword_recipe_is_never_judged_as_characters(manifest, recipe):
    with pytest.raises(InputError, match=r"--tokenizer.*--set model.tokenizer.dir="):
        check(manifest("ab"), model=recipe(**SUBWORDS))


@pytest.mark.parametrize("place", ["spm", "conf/spm"])
@pytest.mark.parametrize(
    ("train_ds", "needed"),
    [({}, 6), ({"use_start_end_token": False}, 4), ({"use_lhotse": True}, 4)],
)
def test_subwords_and_their_symbols(tmp_path, manifest, recipe, pieces, place, train_ds, needed):
    model = recipe(train_ds, **SUBWORDS)
    (tmp_path / place).mkdir()
    (tmp_path / place / "tokenizer.model").write_bytes(pieces)
    for options in ({"set": "model.tokenizer.dir=spm"}, {"tokenizer": place}):
        assert fits(check(manifest("abc"), model=model, **options)) == [(needed, 25)]


def test_a_preset_does_not_know_of_the_symbols(tmp_path, manifest, pieces):
    (tmp_path / "sp.model").write_bytes(pieces)
    rows = manifest(abc(22), abc(23))
    report = check(rows, model="nemo-conformer", tokenizer="sp.model", ignore="duplicate-input")
    assert [(f.index, f.code) for f in report.findings] == [(1, "may-not-fit")]


@pytest.mark.parametrize("packing", ["", "gz"])
def test_a_nemo_file(tmp_path, manifest, pieces, packing):
    tokenizer = {"dir": "/elsewhere", "type": "bpe", "model_path": "nemo:0a_tokenizer.model"}
    config = yaml.safe_dump(settings({"max_duration": 2}, labels=None, tokenizer=tokenizer))
    with tarfile.open(tmp_path / "m.nemo", f"w:{packing}") as tar:
        for name, data in {
            "./0a_tokenizer.model": pieces,
            "./model_config.yaml": config.encode(),
        }.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    rows = manifest("abc", {"text": "abc", "samples": 48000})
    assert fits(check(rows, model="m.nemo")) == [(6, 25)]
    for key in ("train_ds.max_duration", "model.train_ds.max_duration"):
        assert fits(check(rows, model="m.nemo", set={key: 4})) == [(6, 25), (6, 75)]


def test_fine_tuning_has_the_models_network_and_the_recipes_data(tmp_path, manifest, pieces):
    tokenizer = {"type": "bpe", "model_path": "nemo:0a_tokenizer.model"}
    train_ds = {"max_duration": 2, "use_start_end_token": False}
    base = settings(train_ds, {"subsampling_factor": 8}, labels=None, tokenizer=tokenizer)
    files = {"0a_tokenizer.model": pieces, "model_config.yaml": yaml.safe_dump(base).encode()}
    (tmp_path / "m.nemo").write_bytes(tar_bytes(files))
    (tmp_path / "f.yaml").write_text(
        "init_from_nemo_model: null\n"
        "model: {train_ds: {max_duration: 20}, tokenizer: {update_tokenizer: false, dir: null}}"
    )
    rows, launch = manifest({"text": "abc", "samples": 48000}), ["init_from_nemo_model=m.nemo"]
    assert fits(check(rows, model="f.yaml", set=launch)) == [(6, 38)]
    with pytest.raises(InputError, match="init_from_nemo_model names no file"):
        check(rows, model="f.yaml")
    with pytest.raises(InputError, match=r"model\.tokenizer\.dir names no tokenizer"):
        check(rows, model="f.yaml", set=[*launch, "model.tokenizer.update_tokenizer=true"])


def test_a_tokenizer_folder_does_not_turn_characters_into_subwords(manifest, recipe):
    with pytest.raises(InputError, match="has no such setting"):
        check(manifest("abC"), model=recipe(), set="model.tokenizer.dir=.")
    assert fits(check(manifest("abC"), model=recipe(), set="+model.tokenizer.dir=.")) == [(2, 25)]


def test_new_labels_must_reach_the_loader_too(tmp_path, manifest):
    files = {"model_config.yaml": yaml.safe_dump(settings()).encode()}
    (tmp_path / "m.nemo").write_bytes(tar_bytes(files))
    (tmp_path / "f.yaml").write_text(
        "init_from_nemo_model: m.nemo\n"
        "model: {train_ds: {}, char_labels: {update_labels: true, labels: [A, B]}}"
    )
    with pytest.raises(InputError, match="old labels"):
        check(manifest("ABc"), model="f.yaml")
    launch = ["model.train_ds.labels=[A, B]"]
    assert fits(check(manifest("ABc"), model="f.yaml", set=launch)) == [(2, 25)]


def test_only_lhotse_skips_a_row_that_failed_validation(manifest, recipe):
    rows = manifest(*({"text": text, "validation_status": text} for text in ("pass", "no")))
    assert len(fits(check(rows, model=recipe()))) == 2
    assert fits(check(rows, model=recipe({"use_lhotse": True}))) == [(5, 25)]


@pytest.mark.parametrize(
    ("row", "own", "lhotse"),
    [
        ({"text": "abcde", "token_labels": [1, 2]}, (2, 25), (5, 25)),
        ({"normalized_text": "abc"}, (3, 25), (0, 25)),
        ({"text": "a", "duration": 0.4, "sample_rate": 16000}, (1, 10), (1, 10)),
        ({"text": "a", "duration": 0.4, "sampling_rate": 16000}, (1, 10), (1, 10)),
        ({"text": "a", "offset": 0.2, "duration": 0.6, "sampling_rate": 16000}, (1, 15), (1, 10)),
        ({"text": "a", "labels": [7, 7, 7]}, (1, 25), (1, 25)),
    ],
)
def test_the_two_loaders_read_other_keys(manifest, recipe, row, own, lhotse):
    assert fits(check(manifest(row), model=recipe())) == [own]
    assert fits(check(manifest(row), model=recipe({"use_lhotse": True}))) == [lhotse]


@pytest.mark.parametrize(
    ("times", "frames"),
    [({"duration": 0.85}, 25), ({"duration": 0.4}, 10), ({"offset": 0.1, "duration": 0.85}, 25)],
)
def test_lhotse_cuts_a_tarred_clip_that_is_far_from_its_duration(tmp_path, recipe, times, frames):
    audio = (tmp_path / clip(tmp_path / "a.wav", 16000)).read_bytes()
    (tmp_path / "audio_0.tar").write_bytes(tar_bytes({"a.wav": audio}))
    row = {"audio_filepath": "a.wav", "text": "a", "shard_id": 0, "sampling_rate": 16000, **times}
    rows = write_rows(tmp_path / "m.json", row)
    report = check(rows, model=recipe({"use_lhotse": True}), write_clean="clean.json")
    assert fits(report) == [(1, frames)]
    assert any("skip_missing_manifest_entries" in note for note in report.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs", "git lfs pull"),
        (tar_bytes({"a": b""}), "holds no model_config"),
    ],
)
def test_a_broken_nemo_file(tmp_path, content, message):
    (tmp_path / "m.nemo").write_bytes(content)
    with pytest.raises(InputError, match=message):
        make_rule("m.nemo")


def test_dropped_rows_are_counted_named_and_rejected(tmp_path, manifest, recipe):
    long = {"text": abc(400), "samples": 48000}
    rows = manifest("ab", long, {"text": "a", "samples": 800}, long, abc(30))
    model = recipe({"min_duration": 0.1, "max_duration": 2})
    result = run_cli("check", rows, "--model", model, "--json", "--write-rejected", "bad.json")
    assert result.json["summary"]["skipped"] == 3
    found = [f for f in result.json["findings"] if f["code"] == "dropped-by-trainer"]
    assert [(f["line"], f["count"]) for f in found] == [(2, 2), (3, 1)]
    assert "max_duration" in found[0]["message"] and "m.json:4" in found[0]["message"]
    assert len((tmp_path / "bad.json").read_text().splitlines()) == 4


def test_a_dataset_that_is_dropped_whole_says_why(manifest, recipe):
    with pytest.raises(InputError, match=r"NeMo drops every row.*max_duration"):
        check(manifest("ab"), model=recipe({"max_duration": 0.5}))


def test_lhotses_filters(tmp_path, manifest, recipe, pieces):
    (tmp_path / "sp.model").write_bytes(pieces)
    rows = manifest("ab", {"text": "ab", "_skipme": 1}, {"text": "ab", "_skipme": False}, abc(30))
    model = recipe({"use_lhotse": True, "max_tps": 20}, **SUBWORDS)
    report = check(rows, model=model, tokenizer="sp.model")
    assert (report.summary["skipped"], codes(report)) == (2, ["dropped-by-trainer"] * 2)


@pytest.mark.parametrize(
    ("train_ds", "speed"),
    [
        ({"augmentor": {"speed": {"prob": 0.5, "min_speed_rate": 0.8}}}, 1.25),
        ({"augmentor": {"time_stretch": {"prob": 0.5}, "gain": {"prob": 1}}}, 1.1),
        ({"augmentor": {"speed": {"prob": 0}}}, 1),
        ({"use_lhotse": True, "perturb_speed": True}, 1.1),
    ],
)
def test_the_worst_speed(manifest, recipe, train_ds, speed):
    model = recipe(train_ds)
    assert float(make_trainer(model).speed) == speed
    assert fits(check(manifest("ab"), model=model, speed=1)) == [(2, 25)]


def test_plan_and_explain_follow_the_trainer(manifest, recipe):
    rows = manifest(
        {"text": "A" + abc(27), "samples": 17280, "duration": 1.0}, {"text": "a", "samples": 48000}
    )
    model = recipe({"max_duration": 2})
    assert "needs 27 frames" in run_cli("explain", rows, "--sample", 0, "--model", model).stdout
    assert (
        "(model.train_ds.max_duration)"
        in run_cli("explain", rows, "--sample", "48000-16000.wav", "--model", model).stderr
    )
    [candidate] = run_cli("plan", rows, "--model", model, "--json").json["candidates"]
    assert (candidate["feasible"], candidate["samples"]) == (0, 1)


def test_a_tarred_set_has_its_audio_read(tmp_path):
    audio = (tmp_path / clip(tmp_path / "a.wav", 16000)).read_bytes()
    (tmp_path / "set/sharded_manifests").mkdir(parents=True)
    (tmp_path / "set/audio_3.tar").write_bytes(tar_bytes({"a.wav": audio, "b.wav": b"noise" * 9}))
    names = ["a.wav", "b.wav", "c.wav", "a-sub1.wav"]
    rows = [{"audio_filepath": n, "duration": 1.05, "text": "ab", "shard_id": 3} for n in names]
    write_rows(tmp_path / "set/tarred_audio_manifest.json", *rows)
    for source in ("set", write_rows(tmp_path / "set/sharded_manifests/manifest_3.json", *rows)):
        report = check(source, model="nemo-conformer")
        assert fits(report)[0] == (2, 25)
        assert [(f.id, f.code) for f in report.findings] == [
            (None, "dropped-by-trainer"),
            ("b.wav", "unreadable-media"),
            ("c.wav", "missing-media"),
        ]


@pytest.mark.parametrize(
    ("encoder", "frames"),
    [
        ({"subsampling": "vggnet"}, 26),
        ({"subsampling": "stacking"}, 25),
        ({"subsampling": None}, 101),
        ({"subsampling": "striding_conv1d", "causal_downsampling": True}, 26),
        ({"reduction": "pooling", "reduction_factor": 2}, 13),
    ],
)
def test_encoders(recipe, encoder, frames):
    assert make_rule(recipe(encoder=encoder)).frames_of(16160) == frames


def test_a_hybrid_has_a_ctc_head_and_a_transducer_has_none(recipe):
    decoder = {"_target_": MODULES + "RNNTDecoder"}
    assert make_rule(recipe(decoder=decoder, aux_ctc={"ctc_loss_weight": 0.3}))
    for aux_ctc in (None, {"ctc_loss_weight": 0}):
        with pytest.raises(InputError, match="has no CTC head"):
            make_rule(recipe(decoder=decoder, aux_ctc=aux_ctc))


@pytest.mark.parametrize(
    ("parts", "setting"),
    [
        ({"encoder": {"subsampling": "new"}}, "model.encoder.subsampling is 'new'"),
        ({"encoder": {"_target_": "my.ConformerEncoder"}}, "model.encoder._target_"),
        ({"train_ds": {"max_duration": "long"}}, "model.train_ds.max_duration is 'long'"),
        ({"train_ds": {"max_duration": "???"}}, "--set model.train_ds.max_duration="),
        ({"train_ds": {"parser": "fr"}}, "model.train_ds.parser"),
        ({"train_ds": {"augmentor": {"random_segment": {"prob": 1}}}}, "random_segment.prob"),
        ({"train_ds": {"use_lhotse": True, "truncate_duration": 4}}, "truncate_duration"),
        ({"train_ds": {"use_lhotse": True, "multi_config": True}}, "multi_config"),
        ({"train_ds": {"use_lhotse": True, "max_cer": 0.2}}, "max_cer"),
        ({"train_ds": {"use_lhotse": True, "input_cfg": [{"text_field": "a"}]}}, "input_cfg"),
        ({"train_ds": {"hf_data_cfg": [{"path": "librispeech_asr"}]}}, "hf_data_cfg"),
        ({"tokenizer": {"type": "agg"}}, "model.tokenizer.type is 'agg'"),
        ({"labels": ["a", False]}, "model.labels is not a list of strings"),
    ],
)
def test_what_is_not_mirrored_is_refused_by_name(manifest, recipe, parts, setting):
    with pytest.raises(InputError, match=setting):
        check(manifest("ab"), model=recipe(**parts))
