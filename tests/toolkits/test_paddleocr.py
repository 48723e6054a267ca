"""The expected frames are those of PaddleOCR's networks, run in training mode."""

import string

import pytest
import yaml
from PIL import Image

import ctcaudit
from ctcaudit.errors import InputError
from ctcaudit.toolkits import make_rule
from tests.support import run_cli
from tests.toolkits.support import abc, codes, drops, fits, line

RESIZE = {"RecResizeImg": {"image_shape": [3, 48, 320]}}
V3 = {"name": "MobileNetV1Enhance", "last_conv_stride": [1, 2], "last_pool_type": "avg"}
SVTR = {"name": "SVTRNet", "img_size": [48, 320], "last_stage": False}


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "dict.txt").write_text("\n".join(string.ascii_lowercase + "|"))
    content = {
        "Global": {
            "character_dict_path": "dict.txt",
            "max_text_length": 25,
            "use_space_char": True,
        },
        "Architecture": {"Backbone": {"name": "PPLCNetV3"}, "Head": {"name": "CTCHead"}},
        "Train": {
            "dataset": {"data_dir": "data", "transforms": [{"CTCLabelEncode": None}, RESIZE]}
        },
    }
    (tmp_path / "rec.yml").write_text(yaml.dump(content))
    (tmp_path / "data").mkdir()
    Image.new("L", (320, 48)).save(tmp_path / "data/a.png")
    return tmp_path / "rec.yml"


def check(recipe, text, **changes):
    (path := recipe.with_name("train.txt")).write_bytes(text.encode())
    return ctcaudit.check(path, model=recipe, set=changes)


def test_a_clean_list_gets_no_finding(recipe):
    report = check(recipe, "a.png\tall good\n")
    assert (fits(report), codes(report)) == ([(10, 40)], [])


def test_the_bar_is_not_the_space(recipe):
    assert fits(check(recipe, "a.png\ta |a\n")) == [(4, 40)]
    assert fits(check(recipe, "a.png\ta a\n", **{"Global.use_space_char": False})) == [(3, 40)]


def test_a_space_that_the_dictionary_has_already_is_no_fault(recipe):
    recipe.with_name("dict.txt").write_text("a\n \nb\n")
    assert codes(check(recipe, "a.png\ta b\n")) == []
    recipe.with_name("dict.txt").write_text("a\nb\na\n")
    assert codes(check(recipe, "a.png\ta b\n")) == ["vocabulary-fault"]


def test_the_limit_counts_unknown_characters_and_a_second_head_does_not(recipe):
    rows = [line(text) for text in (abc(25), abc(23) + "!!", abc(23) + "!!!", "!", "")]
    report = ctcaudit.check(rows, model=recipe)
    assert (fits(report), drops(report)) == (
        [(25, 40), (23, 40)],
        {"max_text_length", "empty label"},
    )
    two_heads = {"Train.dataset.transforms.0": {"MultiLabelEncode": None}}
    assert fits(ctcaudit.check(rows, model=recipe, set=two_heads)) == [(23, 40)]


def test_a_carriage_return_counts_towards_the_limit(recipe):
    report = check(recipe, f"a.png\t{abc(25)}\r\na.png\t{abc(24)}\r\na.png\t{abc(25)}")
    assert fits(report) == [(24, 40), (25, 40)]


def test_a_delimiter_ends_the_label(recipe):
    assert fits(check(recipe, "a.png one two\n", **{"Train.dataset.delimiter": " "})) == [(3, 40)]


def test_with_no_dictionary_only_digits_and_lower_case_count(recipe):
    assert fits(check(recipe, "a.png\tA a1\n", **{"Global.character_dict_path": None})) == [(4, 40)]


def test_flags_win(recipe):
    recipe.with_name("dict.txt").unlink()
    with pytest.raises(InputError) as error:
        ctcaudit.check([line("a")], model=recipe)
    assert "--vocab" in error.value.hint
    (vocab := recipe.with_name("other.txt")).write_text("x\n")
    report = ctcaudit.check([line("x " * 15)], model=recipe, vocab=vocab, max_label_length=29)
    assert (fits(report), codes(report)) == ([(30, 40)], ["label-too-long"])


def test_the_preset_has_no_limit_unless_one_is_set():
    rows = [line(abc(47)), line("a")]
    assert fits(ctcaudit.check(rows, model="paddleocr")) == [(47, 40), (1, 40)]
    assert fits(ctcaudit.check(rows, model="paddleocr", set="Global.max_text_length=25")) == [
        (1, 40)
    ]


@pytest.mark.parametrize(
    ("architecture", "frames"),
    [
        ({"Backbone": {"name": "MobileNetV3", "model_name": "large"}}, 80),
        ({"Backbone": {"name": "ResNet"}}, 80),
        ({"Backbone": V3}, 40),
        ({"Backbone": {"name": "RepSVTR"}}, 40),
        ({"Backbone": {"name": "SVTRv2", "use_pool": True}}, 40),
        ({"Backbone": {"name": "SVTRNet", "out_char_num": 25}}, 25),
        ({"Backbone": SVTR, "Head": {"name": "MultiHead", "use_pool": True}}, 40),
    ],
)
def test_frames(recipe, architecture, frames):
    assert make_rule(recipe, overrides={"Architecture": architecture}).constant == frames


def test_distillation_judges_the_networks_that_get_a_ctc_loss(recipe):
    models = {
        "Teacher": {"Backbone": {"name": "Other"}},
        "Student": {"Backbone": {"name": "ResNet"}},
    }
    losses = [{"DistillationCTCLoss": {"model_name_list": ["Student"]}}]
    changes = {"Architecture": {"Models": models}, "Loss.loss_config_list": losses}
    assert make_rule(recipe, overrides=changes).constant == 80


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"Architecture.Backbone.name": "MicroNet"}, "Architecture.Backbone.name is 'MicroNet'"),
        ({"Architecture.Head.name": "SARHead"}, "no CTC head"),
        ({"Loss.name": "CELoss"}, "no CTC head"),
        ({"Train.dataset.transforms.0": {"Mine": None}}, "transforms.0.Mine"),
        (
            {
                "Architecture.Backbone": V3,
                "Train.dataset": {"name": "MultiScaleDataSet", "ds_width": True},
            },
            "Train.dataset.ds_width",
        ),
    ],
)
def test_refusals_name_the_setting(recipe, changes, words):
    with pytest.raises(InputError, match=words):
        make_rule(recipe, overrides=changes)


def test_plan_offers_a_width_only_where_it_counts(recipe):
    recipe.with_name("train.txt").write_text(f"a.png\t{abc(47)}\n")
    flags = ("train.txt", "--model", "rec.yml", "--set", "Global.max_text_length=80", "--json")
    plan = run_cli("plan", *flags, "--width", "640,320", cwd=recipe.parent).json
    assert [each["name"] for each in plan["candidates"]] == ["rec.yml at any width"]
    assert plan["recommended"] is None
    flags += ("--set", "Architecture.Backbone.name=RepSVTR")
    best = run_cli("plan", *flags, "--width", "640,320", cwd=recipe.parent).json["recommended"]
    assert (best["name"], best["mean_frames"]) == ("rec.yml at width 640", 80)
    assert run_cli("check", "train.txt", *best["arguments"], cwd=recipe.parent).code == 0
