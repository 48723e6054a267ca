import pickle
import re
import unicodedata
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctcaudit.errors import InputError
from ctcaudit.labels import LabelOptions, make_labeler
from ctcaudit.labels.characters import mixed_spellings
from ctcaudit.labels.pieces import TokenCount

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
ASCII = "aAb \t\x1c\x00"
WIDE = ASCII + "éè\u0301ßΣİ\u00a0\u3000\x85ﬁ字😀"
blocks = st.sampled_from([ASCII, WIDE]).flatmap(lambda a: st.lists(st.text(a, max_size=8)))


def labeler(**options):
    return pickle.loads(pickle.dumps(make_labeler(LabelOptions(**options))))


def repeats(tokens):
    return sum(left == right for left, right in pairwise(tokens))


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    (folder / "unk.json").write_text('{"<pad>": 0, "<unk>": 1, "|": 2, "a": 3, "\\u00e9": 4}')
    (folder / "bare.json").write_text('{"<pad>": 0, "|": 2, "a": 3, "\\u00e9": 4}')
    return folder


@pytest.mark.parametrize(
    ("tokenizer", "split"), [("chars", list), ("words", str.split), ("bytes", str.encode)]
)
@seeded
@given(blocks, st.sampled_from([pa.string(), pa.large_string()]))
def test_counts_equal_plain_python(tokenizer, split, texts, kind):
    column = pa.array(["é before", *texts, "after"], kind)[1:-1]
    labels = labeler(tokenizer=tokenizer).encode(column)
    assert labels.lengths.tolist() == [len(split(text)) for text in texts]
    assert labels.repeats.tolist() == [repeats(split(text)) for text in texts]
    if tokenizer != "bytes":
        assert [labels.tokens(row) for row in range(len(texts))] == list(map(split, texts))


def test_nulls_and_chunks():
    labels = labeler().encode(pa.chunked_array([["aa", None], ["ab"]]))
    assert (labels.lengths.tolist(), labels.repeats.tolist()) == ([2, 0, 2], [1, 0, 0])


PYTHON_STEPS = {
    "lower": str.lower,
    "upper": str.upper,
    "strip": str.strip,
    "collapse-spaces": lambda text: re.sub(r"\s+", " ", text),
    **{f: lambda t, f=f: unicodedata.normalize(f.upper(), t) for f in ("nfc", "nfd", "nfkc")},
}


@seeded
@given(blocks, st.lists(st.sampled_from(sorted(PYTHON_STEPS)), max_size=3))
def test_normalization_equals_plain_python(texts, steps):
    labels = labeler(normalize=",".join(steps)).encode(texts)
    for step in steps:
        texts = list(map(PYTHON_STEPS[step], texts))
    assert ["".join(labels.tokens(row)) for row in range(len(texts))] == texts


@pytest.mark.parametrize("policy", ["unk", "drop", "skip-sample"])
@seeded
@given(texts=blocks)
def test_unknown_policies_equal_plain_python(vocabularies, policy, texts):
    labels = labeler(vocab=vocabularies / "unk.json", unknown=policy).encode(texts)
    known = {" ": 2, "a": 3, "é": 4}
    for row, text in enumerate(texts):
        ids = [known.get(c, 1) for c in text if c in known or policy != "drop"]
        assert labels.row_ids(row).tolist() == ids
        assert labels.repeats[row] == repeats(ids)
        assert labels.skipped[row] == (policy == "skip-sample" and 1 in ids)
    counts = Counter(c for text in texts for c in text if c not in known)
    first = {c: next(row for row, text in enumerate(texts) if c in text) for c in counts}
    assert labels.unknown == {c: TokenCount(counts[c], first[c]) for c in counts}


def test_with_no_unknown_token_the_label_is_out_of_range_and_keeps_its_counts(vocabularies):
    labels = labeler(vocab=vocabularies / "bare.json").encode(["a a", "axyy"])
    assert labels.out_of_range_at.tolist() == [-1, 1]
    assert labels.repeats.tolist() == [0, 1]
    assert labels.tokens(1)[1] == "x"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[9], [5, 5, 7], [], None, [7, 0, -100]], pa.list_(pa.int32()))[1:],
        pa.array([[5, 5, 7], [], [], [7, 0, -100]], pa.large_list(pa.int64())),
        pa.array(["5 05  7 ", "", None, "7\t0 -100"]),
        pa.array(["[5, 5.0, 7]", "[]", " ", "7,0,-100"]),
    ],
)
def test_ids(column):
    labels = labeler(tokenizer="ids", blank="first").encode(column)
    assert labels.ids.tolist() == [5, 5, 7, 7, 0, -100]
    assert labels.repeats.tolist() == [1, 0, 0, 0]
    assert labels.blank_at.tolist() == [-1, -1, -1, 1]
    assert labels.out_of_range_at.tolist() == [-1, -1, -1, 2]
    assert not labels.problems and labels.zeros is None


def test_rows_that_are_not_ids_are_named():
    ids = labeler(tokenizer="ids")
    labels = ids.encode(["1 2", "1 3.5", "0x1F", "9" * 30, "٣"])
    assert list(labels.problems) == [1, 2, 3, 4] and "'3.5'" in labels.problems[1]


@pytest.mark.parametrize("blank", [None, "last"])
def test_zeros_are_only_suspect_while_the_blank_is_unknown(blank):
    labels = labeler(tokenizer="ids", blank=blank).encode(["1", "0 2 0", "0"])
    assert labels.zeros == TokenCount(3, 1) and labels.blank_at.tolist() == [-1, -1, -1]


def test_code_points_are_not_ids():
    assert labeler(blank=97).encode(["a"]).blank_at.tolist() == [-1]
    assert not labeler().has_ids


@pytest.mark.parametrize(
    ("vocab", "option", "model", "classes", "blank"),
    [
        ("<blk> 0\na 1\nb 2", None, None, None, 0),
        ("<blk> 0\na 1\nb 2", "last", None, None, 2),
        ("<blk> 0\na 1\nb 2", None, 1, None, 1),
        ("<blk> 0\na 1\nb 2", "2", 1, None, 2),
        ("a 0\nb 1", None, None, None, None),
        ("a 0\nb 1", None, "last", None, 2),
        ("a 0\nb 1", 2, None, None, 2),
        ("a 0\nb 1", "last", None, 10, 9),
    ],
)
def test_the_blank_is_the_option_else_the_models_else_the_vocabularys(
    tmp_path, vocab, option, model, classes, blank
):
    (tmp_path / "tokens.txt").write_text(vocab)
    options = LabelOptions(vocab=tmp_path / "tokens.txt", blank=option)
    assert make_labeler(options, model_blank=model, model_classes=classes).blank == blank


def test_a_blank_that_is_a_letter_is_noted(vocabularies):
    made = make_labeler(LabelOptions(vocab=vocabularies / "unk.json"), model_blank=3)
    assert made.settings()["blank"] == "3 (the model's)"
    assert "is 'a' in" in made.notes[0] and "whose own is 0" in made.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blank": "-1"}, "first, last or an id"),
        ({"tokenizer": "char"}, "Give chars, words"),
        ({"unknown": "ignore"}, "Give unk.drop.skip-sample"),
        ({"unknown": "drop"}, "needs a vocabulary"),
        ({"normalize": "lower,trim"}, "'trim' is not a step"),
        ({"vocab": "missing.txt"}, "does not exist"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        labeler(**options)


def test_a_blank_past_the_vocabulary_is_refused(vocabularies):
    with pytest.raises(InputError, match="the ids end at 4"):
        labeler(vocab=vocabularies / "unk.json", blank=9)


def test_decoding(vocabularies):
    assert labeler(vocab=vocabularies / "unk.json").decode([3, 2, 4, 1]) == "a é<unk>"
    assert labeler(tokenizer="bytes").decode("né".encode()) == "né"
    assert labeler(tokenizer="ids").decode([4, 4]) == "4 4"


@pytest.mark.parametrize("word", ["café", "Việt", "한", "কো", "が", "й"])
@pytest.mark.parametrize("tokenizer", ["chars", "words", "bytes"])
def test_a_letter_spelled_in_two_ways_is_found(tokenizer, word):
    composed, decomposed = (unicodedata.normalize(form, word) for form in ("NFC", "NFD"))
    encode = labeler(tokenizer=tokenizer).encode
    assert mixed_spellings(encode([composed] * 2).spellings) == []
    total = encode([composed, composed, "x", decomposed]).spellings
    [[common, rare]] = mixed_spellings(total)
    assert common in composed and rare in decomposed
    assert (total[common], total[rare]) == (TokenCount(2, 0), TokenCount(1, 3))


def test_what_is_not_a_mixture():
    assert not mixed_spellings(labeler().encode(["é", "e", "\u0301", "q\u0301"]).spellings)
    assert not mixed_spellings(labeler(normalize="nfc").encode(["é", "e\u0301"]).spellings)
