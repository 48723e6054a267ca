import random

import pytest

from ctcaudit import InputError, check
from ctcaudit.toolkits import make_rule
from ctcaudit.toolkits.config import Config, parse_overrides, parse_yaml


def config(text, *overrides):
    return Config("a.yaml", {}, overrides=parse_overrides(overrides)).with_content(
        parse_yaml(text, "a")
    )


def test_references_are_followed_also_in_the_middle_of_a_path():
    settings = config("a: {b: [5, '${c}']}\nc: 7\nd: ${a}", "c=8")
    assert (settings.get("a.b.1"), settings.get("d.b.0"), settings.get("d.b.2")) == (8, 5, None)


def test_an_override_leaves_an_alias_of_its_place_alone():
    settings = config("a: &x {n: 1}\nb: *x", "a.n=2")
    assert (settings.get("a.n"), settings.get("b.n")) == (2, 1)


@pytest.mark.parametrize("seed", range(20))
def test_an_override_is_read_back_and_changes_no_other_leaf(seed):
    rng = random.Random(seed)
    leaves = [f"{a}.{b}.{c}" for a in "ab" for b in "01" for c in "xy"]
    tree = {a: [{c: f"{a}.{b}.{c}" for c in "xy"} for b in "01"] for a in "ab"}
    changed = {leaf: rng.random() for leaf in rng.sample(leaves, 3)}
    settings = Config("a", {}, overrides=changed).with_content(tree)
    assert [settings.get(leaf) for leaf in leaves] == [changed.get(leaf, leaf) for leaf in leaves]


def test_no_tag_runs_code(tmp_path):
    mark = tmp_path / "ran"
    settings = config(f"a: !!python/object/apply:os.mkdir ['{mark}']\nb: !new:os.mkdir ['{mark}']")
    assert (settings.get("a"), settings.get("b"), mark.exists()) == (None, None, False)


@pytest.mark.parametrize(
    ("written", "number"), [("16k", 16000), ("1e3", 1000), (".inf", float("inf"))]
)
def test_numbers(written, number):
    assert config(f"n: {written}").number("n", 0) == number


@pytest.mark.parametrize("written", [".nan", "true", "[1]", "many", "1.5", "0", "${n}"])
def test_what_is_no_whole_number_is_refused_by_name(written):
    with pytest.raises(InputError, match=r"a.yaml: n is"):
        config(f"n: {written}").whole("n", 1)


def test_a_preset_takes_the_settings_of_its_config():
    assert make_rule("wav2vec2", overrides="add_adapter=true").frames_of(16000) == 7


@pytest.mark.parametrize(
    ("model", "override", "message"),
    [
        ("wav2vec2", "add_adaptor=true", "(?s)no such setting.*Did you mean add_adapter"),
        ("quartznet", "max_duration=3", "Did you mean model.train_ds.max_duration"),
        ("wav2vec2", "add_adapter", "not KEY=VALUE"),
        ("wav2vec2", "conv_stride=[", "not valid YAML"),
        ("conv:k=3", "a=1", "no such setting"),
        (None, "a=1", "none is named"),
    ],
)
def test_a_mistaken_override_is_refused(model, override, message):
    with pytest.raises(InputError, match=message):
        check({"text": ["a"], "duration": [1.0]}, model=model, set=override)


def test_a_plus_allows_a_setting_that_is_not_known():
    assert make_rule("quartznet", overrides="+trainer.devices=2").frames_of(16000) == 50


def test_relative_references_are_those_of_omegaconf():
    settings = config("n: 1\na: {n: 2, b: {n: 3, own: '${.n}', up: '${..n}', top: '${...n}'}}")
    assert [settings.whole(f"a.b.{key}", 9) for key in ("own", "up", "top")] == [3, 2, 1]


@pytest.mark.parametrize("reference", ["${gone}", "${.gone}", "${a.gone.too}", "${....n}"])
def test_a_reference_that_leads_nowhere_is_not_taken_for_the_default(reference):
    with pytest.raises(InputError, match=r"a.yaml: a.n is '\$"):
        config(f"a: {{n: '{reference}'}}").whole("a.n", 1)


def test_settings_that_hydra_takes_from_other_files_are_refused(tmp_path):
    recipe = "encoder: conformer\ndataset_conf: {}\ndefaults: "
    (tmp_path / "a.yaml").write_text(recipe + "[base, _self_]")
    with pytest.raises(InputError, match="defaults takes settings from 'base'"):
        make_rule(tmp_path / "a.yaml")
    assert make_rule(tmp_path / "a.yaml", overrides="defaults=null").frames_of(16000) == 23
    (tmp_path / "a.yaml").write_text(recipe + "[_self_, {override hydra/sweeper: optuna}]")
    assert make_rule(tmp_path / "a.yaml").frames_of(16000) == 23


@pytest.mark.parametrize("level", ["[{0}]", "{{<<: [{0}]}}"])
def test_aliases_that_multiply_are_refused(level):
    lines = [f"a{n}: &a{n} " + level.format(f"*a{n - 1}, " * 9) for n in range(1, 12)]
    assert parse_yaml("\n".join(["a0: &a0 {x: 1}", *lines[:3]]), "a")["a3"]
    with pytest.raises(InputError, match="aliases"):
        parse_yaml("\n".join(["a0: &a0 {x: 1}", *lines]), "a")
