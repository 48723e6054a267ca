"""Tesseract, PyLaia, EasyOCR, deep-text-recognition-benchmark and crnn.pytorch."""

import string

import pytest
import yaml
from PIL import Image

import ctcaudit
from ctcaudit.errors import InputError
from ctcaudit.toolkits import make_rule
from tests.manifests.support import write
from tests.support import run_cli
from tests.toolkits.support import abc, codes, drops, fits, line

TESSERACT = "[1,36,0,1 Ct3,3,16 Mp3,3 Lfys48 Lfx96 Lrx96 Lfx192 O1c###]"


@pytest.mark.parametrize(
    ("spec", "size", "frames"),
    [
        ("tesseract", (300, 36), 100),
        (TESSERACT, (299, 60), 59),  # 179.4 pixels
        (TESSERACT, (374, 75), 60),  # 179.52
        (TESSERACT, (359, 72), 59),  # 179.5, but halving rounds down
        ("[1,36,0,1Ct3,3,16Mp3,3Lfys48RxLfx96O1c1]", (300, 36), 100),
        ("[1,0,0,1 Lfys2 O1c1]", (300, 20), 300),
        ("[1,0,0,1 Lfys2 O1c1]", (300, 144), 100),
    ],
)
def test_tesseracts_frames(spec, size, frames):
    assert make_rule(spec).frames_of(*size) == frames


def test_tesseracts_labels():
    rows = [line(text, 300, 36) for text in (" e\u0301 ", "f\ufb01", "\uac00\uac00", " ")]
    report = ctcaudit.check([*rows, line("a", 129 * 36, 36)], model=TESSERACT)
    assert [needed for needed, _ in fits(report)] == [1, 4, 6]
    assert drops(report) == {"empty label", "image width"}


def test_han_characters_may_take_five_codes():
    rows = [line("天地玄黄", 60, 36), line("天地玄黄", 57, 36)]
    [finding] = ctcaudit.check(rows, model=TESSERACT).findings
    assert (finding.index, finding.code) == (1, "may-not-fit")
    assert not ctcaudit.check(rows, model=TESSERACT, set="pass_through_recoder=true").findings


@pytest.fixture
def pylaia(tmp_path):
    write(tmp_path / "syms.txt", "<ctc> 0\n<unk> 1\nch 2\nll 3\n")
    Image.new("L", (200, 64)).save(tmp_path / "a.png")
    table = write(tmp_path / "train.txt", "a ch ll ll\nb\n")
    model = write(tmp_path / "model.yaml", "syms: syms.txt\ncrnn: {}")
    return lambda **changes: ctcaudit.check(table, model=model, set=changes)


def test_pylaia_reads_tokens_of_any_length_and_drops_empty_lines(pylaia):
    assert (fits(pylaia()), drops(pylaia())) == ([(4, 25)], {"empty label"})


def test_pylaias_network(tmp_path, pylaia):
    pools = {"crnn.cnn_poolsize": [2, [2, 1], [4, 0], 0]}
    assert fits(pylaia(**pools)) == [(4, 100)]
    assert fits(pylaia(**pools, **{"crnn.vertical_text": True})) == [(4, 16)]
    with pytest.raises(InputError, match=r"crnn\.cnn_poolsize"):
        pylaia(**{"crnn.cnn_poolsize": [2]})
    with pytest.raises(InputError, match="does not describe the network"):
        make_rule(write(tmp_path / "train.yaml", "{syms: s, tr_txt_table: t}"))


def test_pylaia_needs_images_of_its_fixed_height():
    rows = [
        line(abc(20), 200, 128),
        line(abc(20), 200, 256),
        line(abc(30), 200, 64),
        line("a", 3, 128),
    ]
    report = ctcaudit.check(rows, model="pylaia", set="fixed_input_height=128")
    assert {(each.index, each.code) for each in report.findings} == {
        (1, "may-not-fit"),
        (2, "may-not-fit"),
    }


@pytest.fixture
def easyocr(tmp_path):
    content = {"number": "01", "symbol": "[\\] ", "lang_char": "abAB", "sensitive": True}
    content |= {"FeatureExtraction": "VGG", "Prediction": "CTC", "imgW": 100, "batch_max_length": 5}
    return write(tmp_path / "config.yaml", yaml.dump(content))


def test_easyocrs_filters(easyocr):
    rows = [line(text) for text in ("Aa]", "a b 01", "abc", "a\\")]
    report = ctcaudit.check(rows, model=easyocr)
    assert (fits(report), drops(report)) == ([(3, 24)], {"batch_max_length", "character"})
    assert fits(ctcaudit.check(rows, model=easyocr, set="sensitive=false")) == [(4, 24)]
    assert fits(ctcaudit.check(rows, model=easyocr, unknown="drop")) == [(3, 24), (2, 24), (1, 24)]
    assert (
        ctcaudit.check(rows, model=easyocr, set="data_filtering_off=true").summary["skipped"] == 0
    )
    assert codes(ctcaudit.check(rows[:1], model=easyocr)) == []


def test_an_alphabet_of_capitals_loses_every_letter():
    rows, vocab = [line("AB1"), line("12")], ["<blank>", *string.digits, *string.ascii_uppercase]
    assert fits(ctcaudit.check(rows, model="easyocr", vocab=vocab)) == [(2, 149)]


def test_easyocr_takes_its_alphabet_from_the_data(tmp_path, easyocr):
    table = write(tmp_path / "data/en/labels.csv", "filename,words\n1.png,Aa \n2.png,B\n")
    changes = {"lang_char": "None", "train_data": "data", "select_data": "en"}
    assert fits(ctcaudit.check(table, model=easyocr, set=changes, media="skip")) == [(2, 24)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("Prediction=Attn", "no CTC head"),
        ("FeatureExtraction=ViT", "FeatureExtraction"),
        ("symbol=z-a", "regular expression"),
        ("lang_char=None", "train_data"),
    ],
)
def test_easyocrs_refusals(easyocr, change, words):
    with pytest.raises(InputError, match=words):
        make_rule(easyocr, overrides=change)


def test_the_benchmark_takes_its_flags_from_set():
    rows = [line("Aa"), line("a!"), line(abc(30))]
    assert fits(ctcaudit.check(rows, model="deep-text-vgg")) == [(2, 24), (2, 24), (30, 24)]
    flags = {"character": string.ascii_lowercase, "batch_max_length": 25, "imgW": 200}
    assert fits(ctcaudit.check(rows, model="deep-text-resnet", set=flags)) == [(3, 51)]
    flags["sensitive"] = True
    assert fits(ctcaudit.check(rows, model="deep-text-resnet", set=flags)) == [(2, 51)] * 2


def test_crnn_lower_cases_unless_told_not_to():
    assert fits(ctcaudit.check([line("Aa")], model="crnn")) == [(3, 26)]
    assert fits(ctcaudit.check([line("Aa")], model="crnn", normalize="none")) == [(2, 26)]


def test_speed_narrows_images():
    assert fits(ctcaudit.check([line("a", 400)], model="pylaia", speed=[0.8, 1.25])) == [(1, 40)]


def test_a_filter_with_no_setting_is_not_said_to_have_one(tmp_path):
    (tmp_path / "some.csv").write_text("id,text,width,height\na,,200,64\nb,x,200,64\n")
    (tmp_path / "all.csv").write_text("id,text,width,height\na,,200,64\n")
    for command in ["explain", "some.csv", "--sample", "a"], ["check", "all.csv"]:
        error = run_cli(*command, "--model", "pylaia", cwd=tmp_path).stderr
        assert "have no text" in error
        assert "Transcribe those lines" in error
        assert "--set" not in error
