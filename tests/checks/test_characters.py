"""The table of tokens, and odd-character."""

import random
from collections import Counter

import pyarrow as pa
import pytest

import ctcaudit
from tests.commands.check.datasets import write_csv

SPANISH = ["la casa está cerca del río", "mañana llega el tren"] * 100
CHINESE = ["".join(map(chr, range(0x4E00 + n, 0x4E0A + n))) + "\uff0c" for n in range(0, 2000, 10)]
JAPANESE = ["今日はとても良い天気ですね"] * 100


def odd(texts, column="duration", **options):
    table = pa.table({"text": texts, column: [50] * len(texts)})
    report = ctcaudit.check(table, model="wav2vec2" if column == "duration" else None, **options)
    return "".join(f.details["token"] for f in report.findings if f.code == "odd-character")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([*SPANISH, "la c\u0430sa"], "\u0430"),
        ([*SPANISH, "el r\ufffdo \ue000"], "\ue000\ufffd"),
        ([*SPANISH, "marque el 5", "", "\u0663"], "5\u0663"),
        (["пожалуйста подождите"] * 50 + ["пoдождите"], "o"),
        (["don't"] * 9 + ["don\u2019t"], "\u2019"),
        (["don\u2019t"] * 9 + ["don't"], "'"),
        ([*CHINESE, "一,\u2f00"], ","),
        ([*CHINESE, "一" * 9 + "\u2f00の"], "\u2f00の"),
        ([*SPANISH, "un pingüino, 1.º", *["el 2"] * 60, "\u00b5 \u00aa"], ""),
        (["well-known \u2014 it\u2019s"] * 20 + ["\u2018so\u2019 a\u2013z"], ""),
        (CHINESE, ""),
        (["ðə kæt sæt ɒn ðə mæt"] * 50 + ["θɪn"], ""),
        ([*SPANISH, "θ"], "θ"),
        ([*JAPANESE, "コーヒーと人々"], ""),
        (["キョーワトテモイイテンキ"] * 100 + ["天の"], ""),
        ([*CHINESE, *["the model"] * 5], ""),
    ],
)
def test_odd_characters(texts, expected):
    assert odd(texts) == expected


def test_the_letters_of_a_tag_are_odd_only_if_it_is_not_one_token():
    texts = [*CHINESE * 2, "一 <unk> x", "[sp1]"]
    assert odd(texts, tokenizer="words") == "x"
    assert odd(texts) == "1knpsux"


def test_digits_are_odd_only_in_speech():
    assert odd([*SPANISH, "marque el 5"], "frames") == ""


def test_characters_are_judged_after_normalization_and_whatever_the_vocabulary():
    texts = [*SPANISH, "la c\u0430sa"]
    assert odd(texts, vocab=["<blk>", *sorted(set("".join(texts)))]) == "\u0430"
    assert odd(texts, tokenizer="words") == "\u0430"
    assert odd(texts, normalize="romanize") == ""


@pytest.mark.parametrize("alphabet", ["ab c", "añ 語"])
@pytest.mark.parametrize(
    ("options", "split"),
    [
        ({}, list),
        ({"tokenizer": "words"}, str.split),
        ({"vocab": ["_", "a"], "unknown": "drop"}, list),
    ],
)
def test_the_table_counts_every_token(alphabet, options, split, tmp_path, monkeypatch):
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 400_000)
    chance = random.Random(0)
    texts = ["".join(chance.choices(alphabet, k=chance.randrange(300))) for _ in range(3000)]
    texts[2900] += "z"
    counts, lines = Counter(), {}
    for line, tokens in enumerate(map(split, texts), 2):
        counts.update(tokens)
        lines |= dict.fromkeys(set(tokens) - lines.keys(), line)
    path = write_csv(tmp_path / "m.csv", "text,frames", *((text, 999) for text in texts))
    table = [(e["count"], e["token"], e["line"]) for e in ctcaudit.check(path, **options).tokens]
    assert table == sorted((count, token, lines[token]) for token, count in counts.items())


def test_the_table_takes_any_id():
    table = pa.table({"input_ids": [[2**30, -100, 3], [3]], "frames": [9, 9]})
    counts = {
        each["token"]: each["count"]
        for each in ctcaudit.check(table, column="ids=input_ids").tokens
    }
    assert counts == {str(2**30): 1, "-100": 1, "3": 2}


@pytest.mark.parametrize(
    ("text", "letters", "step"), [("a \u017fad Sea", " adesADES", "nfkc"), ("a", "A", "upper")]
)
def test_a_hint_names_only_a_step_that_leaves_known_letters_alone(text, letters, step):
    report = ctcaudit.check(pa.table({"text": [text], "frames": [30]}), vocab=["_", *letters])
    [hint] = [each.hint for each in report.findings if each.code == "unknown-token"]
    assert hint.endswith(f"--normalize {step}.")


@pytest.mark.parametrize(("text", "count"), [("one,9\nb,two", 1), ("Well,\nyes, it is.", 0)])
def test_joined_rows_are_told_from_a_transcript_of_several_lines(text, count, tmp_path):
    path = write_csv(tmp_path / "m.csv", "id,text,frames", ("a", text, 99))
    assert len(ctcaudit.check(path, tokenizer="words").findings) == count


def test_romanize():
    table = pa.table({"text": ["ñ Жук"], "frames": [30]})
    tokens = ctcaudit.check(table, normalize="romanize,upper").tokens
    assert sorted(each["token"] for each in tokens) == sorted("N ZHUK")
