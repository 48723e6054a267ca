"""mostly-unknown, vocabulary-fault, invisible-character and odd-media."""

import json
import random
import string
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from PIL import Image

import ctcaudit

UPPER = ["<pad>", "<unk>", "|", *string.ascii_uppercase]


def findings(code, *texts, **options):
    table = pa.table({"text": list(texts), "frames": [999] * len(texts)})
    return [each for each in ctcaudit.check(table, **options).findings if each.code == code]


@pytest.mark.parametrize("unknown", ["unk", "drop", "skip-sample"])
def test_the_wrong_case_is_an_error_whose_hint_cures_it(unknown):
    texts = "we met at noon", "OK"
    [found] = findings("mostly-unknown", *texts, vocab=UPPER, unknown=unknown)
    assert found.severity == "error"
    assert found.message.startswith("11 of 16 tokens (69%)")
    assert found.hint.startswith("--normalize upper ")
    assert not findings("mostly-unknown", *texts, vocab=UPPER, unknown=unknown, normalize="upper")


def test_exactly_half_is_not_most_and_another_script_has_no_cure():
    assert not findings("mostly-unknown", "ABcd", vocab=UPPER)
    [found] = findings("mostly-unknown", "AB谢谢你", vocab=UPPER)
    assert "--normalize" not in found.hint


def test_whole_unknown_words_of_a_subword_model(tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    lines = ["THE RAIN FELL ALL AFTERNOON", "WE MET AT NOON"]
    with open(tmp_path / "bpe.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_writer=file, vocab_size=17, minloglevel=2
        )
    [found] = findings("mostly-unknown", "we met at noon", tokenizer=tmp_path / "bpe.model")
    assert found.hint.startswith("--normalize upper ")
    assert not findings("mostly-unknown", "WE MET at NOON", tokenizer=tmp_path / "bpe.model")


def test_silenced_unknown_tokens_do_not_add_up(tmp_path):
    known = tmp_path / "known.json"
    assert not findings("mostly-unknown", "abc", vocab=UPPER, ignore="unknown-token")
    findings("mostly-unknown", "abc", vocab=UPPER, write_baseline=known)
    assert list(json.loads(known.read_text())["findings"]) == ["unknown-token"]
    assert not findings("mostly-unknown", "abcx", vocab=UPPER, baseline=known)
    assert findings("mostly-unknown", "axyz", vocab=UPPER, baseline=known, max_findings=1)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("v.json", '{"a": 0, "b": 1, "[UNK]": 1, "[PAD]": 2}', "gives id 1 to 'b' and '[UNK]'"),
        ("v.json", '{"[PAD]": 0, "a": 1, "b": 2, "a": 3}', "lists 'a' 2 times, as id 1 and 3"),
        ("v.json", '["<blank>", "a", "b", "a"]', "lists 'a' 2 times, as id 1 and 3"),
        ("dict.txt", " \na\nb\n \n", "lists ' ' 2 times, as id 1 and 4"),
        ("tokens.txt", "<blk> 0\na 1\nb 1\n", "gives id 1 to 'a' and 'b'"),
        ("dict.ltr.txt", "a 90\nb 50\na 7\n", "lists 'a' 2 times, as id 4 and 6"),
        ("v.json", '{"[PAD]": 0, "a": 1, "b": 2, " ": 3, "|": 3}', None),
        ("dict.ltr.txt", "<unk> 9\na 5\nb 5\n", None),
    ],
)
def test_faults_of_a_vocabulary(name, content, words, tmp_path):
    (tmp_path / name).write_text(content)
    found = findings("vocabulary-fault", "ab", vocab=tmp_path / name)
    assert [each.message for each in found] == [f"the vocabulary {words}"] * bool(words)
    assert all(each.file == str(tmp_path / name) for each in found)


def test_invisible_characters_are_counted_as_a_loop_counts_them():
    chance = random.Random(0)
    alphabet = "ab é谢\t\x07\x7f\x85\xa0\xad\u200b\u200c\u200d\u200e\u202e\u2060\ufeff\U0001f600"
    for limit in 3, 7, 8, len(alphabet):
        texts = [
            "".join(chance.choices(alphabet[:limit], k=chance.randrange(9))) for _ in range(50)
        ]
        expected = Counter(
            character
            for character in "".join(texts)
            if unicodedata.category(character) in ("Cc", "Cf") or character == "\xa0"
            if character not in "\u200c\u200d"
        )
        found = findings("invisible-character", *texts)
        assert {each.details["token"]: each.details["count"] for each in found} == expected


@pytest.mark.parametrize(
    ("texts", "options", "count"),
    [
        (["«\xa0oui\xa0»\u202f!", "10\u202f000\xa0km", "สวัสดี\u200bครับ"], {}, 0),
        (["is it 1", "\xa0so\xa0", "?"], {}, 2),
        (["a\xa0b"], {"normalize": "nfkc"}, 0),
        (["a\xa0b"], {"vocab": ["<blank>", "a", "b", "\xa0"]}, 0),
        (["a\tb"], {"tokenizer": "words"}, 0),
        (["a\u200eb"], {"tokenizer": "words"}, 1),
    ],
)
def test_spelling_and_what_the_trainer_handles_are_left_alone(texts, options, count):
    found = findings("invisible-character", *texts, **options)
    assert sum(each.details["count"] for each in found) == count


@pytest.mark.parametrize("media", ["header", "full"])
@pytest.mark.parametrize(
    ("channels", "odd"),
    [("11211111", [2]), ("22221", [4]), ("1121", []), ("22222", []), ("112112", [])],
)
def test_a_few_clips_with_other_channels(channels, odd, media, tmp_path):
    for count in 1, 2:
        soundfile.write(tmp_path / f"{count}.flac", np.full((4000, count), 0.1), 16000)
    paths = [str(tmp_path / f"{count}.flac") for count in channels]
    report = ctcaudit.check(
        pa.table({"audio": paths, "text": ["a"] * len(paths)}), model="wav2vec2", media=media
    )
    assert [(each.code, each.index) for each in report.findings] == [("odd-media", n) for n in odd]


@pytest.mark.parametrize(("size", "is_vertical"), [((40, 800), True), ((60, 48), False)])
def test_a_vertical_line_is_pointed_out(size, is_vertical, tmp_path):
    Image.new("L", size).save(tmp_path / "a.png")
    table = pa.table({"image": [str(tmp_path / "a.png")], "text": ["abcdefghij" * 2]})
    [found] = ctcaudit.check(table, model="crnn-keep-ratio").findings
    assert ("rotate" in found.hint) == is_vertical
