import json
import pickle
import random
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from transformers import AddedToken, Wav2Vec2CTCTokenizer

from ctcaudit.errors import InputError
from ctcaudit.labels import LabelOptions, make_labeler
from ctcaudit.toolkits import make_rule
from tests.support import SAMPLE_DATA

MODEL = "facebook/wav2vec2-base-960h"
FRAGMENTS = [
    *"ABCabc  |\t\n\u00a0<>[]ßé字",
    *["<unk>", "<pad>", "<s>", "</s>", "[UNK]", "[PAD]", "<UNK>", "CH", "CHA", "<noise>", "<sp>"],
]
LETTERS = {"A": 0, "B": 1, "C": 2, "S": 3, "|": 4, "[UNK]": 5, "[PAD]": 6}
BRACKETS = {"unk_token": "[UNK]", "pad_token": "[PAD]"}


def labeler_of(model, **options):
    rule = make_rule(model)
    labeler = make_labeler(
        LabelOptions(**options),
        model_files=rule.files,
        model_blank=rule.blank,
        model_classes=rule.classes,
    )
    return pickle.loads(pickle.dumps(labeler))


def all_ids(labeler, texts):
    labels = labeler.encode(texts)
    return [labels.row_ids(row).tolist() for row in range(len(texts))]


def assert_equal_to_transformers(folder, real=None):
    pick = random.Random(0)
    texts = ["".join(pick.choices(FRAGMENTS, k=pick.randint(0, 7))) for _ in range(600)]
    real = real or Wav2Vec2CTCTokenizer.from_pretrained(folder)
    labeler = make_labeler(LabelOptions(tokenizer=folder))
    assert all_ids(labeler, texts) == [real(text).input_ids for text in texts]
    for text in texts[:50]:  # alone, most rows take the path for blocks that hold no tag
        assert all_ids(labeler, [text]) == [real(text).input_ids]
    assert (labeler.blank, labeler.classes) == (real.pad_token_id, len(real))


@pytest.fixture
def folder(tmp_path):
    shutil.copy(SAMPLE_DATA / "vocab.json", tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2", "vocab_size": 32}')
    return tmp_path


@pytest.fixture(scope="module")
def hub_model():
    try:
        make_rule(MODEL)
    except InputError as error:
        pytest.skip(error.message)
    return MODEL


@pytest.mark.parametrize("source", ["folder", "hub_model"])
def test_the_ids_of_base_960h(request, source):
    lines = Path(__file__).with_name("wav2vec2_tokens.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    labeler = labeler_of(request.getfixturevalue(source))
    assert all_ids(labeler, [row["text"] for row in rows]) == [row["ids"] for row in rows]
    assert (labeler.blank, labeler.classes, labeler.notes) == (0, 32, ())


def test_a_hub_model_needs_neither_torch_nor_transformers(hub_model):
    script = (
        "import sys; from ctcaudit.toolkits import make_rule; from ctcaudit.labels import *\n"
        f"rule = make_rule({hub_model!r})\n"
        "labels = make_labeler(LabelOptions(), model_files=rule.files).encode(['hello'])\n"
        "heavy = {'torch', 'transformers', 'numba'} & set(sys.modules)\n"
        "print(rule.frames_of(16000), labels.repeats[0], *heavy)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("49 4\n", "")


def test_a_bare_vocabulary_equals_transformers(folder):
    assert_equal_to_transformers(folder)


@pytest.mark.parametrize(
    ("vocabulary", "settings", "added"),
    [
        (LETTERS, BRACKETS, []),
        (LETTERS, {**BRACKETS, "do_lower_case": True}, []),
        (LETTERS, {**BRACKETS, "bos_token": None, "eos_token": None}, []),
        ({**LETTERS, "CH": 7, "CHA": 8}, BRACKETS, []),
        ({**LETTERS, " ": 7}, {**BRACKETS, "word_delimiter_token": " "}, []),
        ({**LETTERS, "<sp>": 7}, {**BRACKETS, "word_delimiter_token": "<sp>"}, []),
        (LETTERS, BRACKETS, ["<noise>", "é", AddedToken("CH", lstrip=True)]),
        (LETTERS, {**BRACKETS, "do_lower_case": True}, ["é", "<noise>"]),
        ({"fra": {"X": 0}, "eng": LETTERS}, {**BRACKETS, "target_lang": "eng"}, []),
    ],
)
def test_a_saved_tokenizer_equals_transformers(tmp_path, vocabulary, settings, added):
    if settings.get("word_delimiter_token") == " " and version("transformers").startswith("4."):
        pytest.skip("with a space as the delimiter, transformers 4 drops those beside a tag")
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    tokenizer = Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", **settings)
    tokenizer.add_tokens(added)
    tokenizer.save_pretrained(tmp_path)
    assert_equal_to_transformers(tmp_path, tokenizer)
    if "word_delimiter_token" not in settings:  # transformers 5 forgets that one when it loads
        assert_equal_to_transformers(tmp_path)


def test_a_tokenizer_saved_by_an_old_version_equals_transformers(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps(LETTERS))
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(BRACKETS))
    (tmp_path / "added_tokens.json").write_text('{"<s>": 7, "</s>": 8}')
    assert_equal_to_transformers(tmp_path)


@pytest.mark.parametrize(
    "added",
    [
        [],
        {"32": "<sp>"},
        {"32": {"content": None}},
        {"32": {"content": 5}},
        {"32": {"content": ""}},
        {"-1": {"content": "<sp>"}},
        {"9" * 20: {"content": "<sp>"}},
    ],
    ids=str,
)
def test_damaged_added_tokens_are_refused(folder, added):
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    with pytest.raises(InputError, match=r"added_tokens_decoder in tokenizer_config\.json"):
        labeler_of(folder)


def test_a_tokenizer_larger_than_the_model_is_reported(folder):
    (folder / "config.json").write_text('{"model_type": "wav2vec2", "vocab_size": 29}')
    labeler = labeler_of(folder)
    assert labeler.encode(["AX", "AJ"]).out_of_range_at.tolist() == [-1, 1]
    assert "32 ids, but the model's vocab_size is 29" in labeler.notes[0]


def test_split_text_and_ids_use_the_models_vocabulary(folder):
    assert all_ids(labeler_of(folder, tokenizer="words"), ["S E E |"]) == [[12, 5, 5, 4]]
    assert labeler_of(folder, tokenizer="ids").encode(["31 32"]).out_of_range_at.tolist() == [1]


def test_decoding(folder):
    assert labeler_of(folder).decode([12, 5, 5, 4, 17, 5]) == "SEE ME"


def test_a_model_without_a_tokenizer_says_so(folder):
    (folder / "vocab.json").unlink()
    assert "holds no tokenizer, so labels are chars" in labeler_of(folder).notes[0]


def test_a_phoneme_tokenizer_is_refused_and_its_remedy_works(folder):
    config = {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="--tokenizer words --vocab"):
        labeler_of(folder)
    assert labeler_of(folder, tokenizer="words", vocab=folder / "vocab.json").classes == 32
