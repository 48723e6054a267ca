from ctcaudit.frame_rules import PRESETS
from tests.support import run_cli


def test_the_listing_has_every_preset_with_its_rate():
    result = run_cli("models")
    rows = {line.split()[0]: line.split() for line in result.stdout.splitlines() if line}
    assert result.code == 0 and set(PRESETS) <= set(rows)
    assert rows["nemo-fastconformer"][1:3] == ["12.5", "last"]
    assert rows["paddleocr"][1] == "40"


def test_json():
    models = {entry["name"]: entry for entry in run_cli("models", "--json").json["models"]}
    assert list(models) == list(PRESETS)
    assert models["wav2vec2"]["frames_per_second"] == 50
    assert models["easyocr"]["fixed_frames"] == 149


def test_one_model_shows_its_caveats():
    assert "batch_max_length" in run_cli("models", "easyocr").stdout


def test_an_unknown_model_is_exit_2():
    result = run_cli("models", "zipfromer")
    assert result.code == 2 and "Did you mean zipformer" in result.stderr
