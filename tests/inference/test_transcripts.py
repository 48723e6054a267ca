"""Tokens and spans are mapped back to the transcript as it was written."""

import random
import re
import string

import numpy as np
import pytest

from ctcaudit.ctc.reference import ReferenceBackend
from ctcaudit.ctc.spans import find_spans
from ctcaudit.inference.label_quality import separator_of, span_entries, word_breaks
from ctcaudit.inference.transcripts import token_offsets
from ctcaudit.labels import LabelOptions, make_labeler
from ctcaudit.labels.vocabulary import Vocabulary, numbered

WORDS = ["the", "then", "he", "a", "café", "Straße", "don't", "thing", "I", "theme", "42"]


def labeler_of(tokens, **options):
    tokens = ["<pad>", *tokens]
    vocabulary = Vocabulary.of("v", "a list", numbered(tokens))
    return make_labeler(LabelOptions(vocab=vocabulary, **options))


def capitals(**options):
    tokens = ["<unk>", "|", "'", *string.ascii_uppercase]
    return labeler_of(tokens, **{"normalize": "upper", "unknown": "drop"} | options)


def tokens_by_word(text, labeler):
    """The ids that fall in each written word."""
    ids = labeler.encode([text]).row_ids(0)
    offsets = token_offsets(text, ids, labeler)
    assert (np.diff(offsets, axis=0) >= 0).all()
    spoken = ids != separator_of(labeler)
    return [
        ids[spoken & (word.start() <= offsets[:, 0]) & (offsets[:, 0] < word.end())].tolist()
        for word in re.finditer(r"\S+", text)
    ]


@pytest.fixture
def subwords(tmp_path):
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(WORDS).lower() + ',."'] * 9),
        model_prefix=str(tmp_path / "m"),
        model_type="bpe",
        vocab_size=40,
        minloglevel=2,
    )
    return make_labeler(LabelOptions(tokenizer=str(tmp_path / "m.model"), normalize="lower"))


@pytest.mark.parametrize("kind", ["dropped", "unknown", "subwords", "bytes"])
def test_each_word_gets_the_tokens_that_it_has_alone(kind, request):
    labeler = {
        "dropped": capitals,
        "unknown": lambda: capitals(unknown="unk"),
        "subwords": lambda: request.getfixturevalue("subwords"),
        "bytes": lambda: make_labeler(LabelOptions(tokenizer="bytes")),
    }[kind]()
    chance = random.Random(kind)
    for _ in range(100):
        forms = chance.choices(["{}", "{}", "{},", '"{}."'], k=chance.randint(1, 9))
        words = [form.format(chance.choice(WORDS)) for form in forms]
        alone = [labeler.encode([word]).row_ids(0).tolist() for word in words]
        expected = [[id for id in ids if id != separator_of(labeler)] for ids in alone]
        assert tokens_by_word(" ".join(words), labeler) == expected, words


def test_words_that_cleaning_rewrites_keep_their_tokens():
    spelled = {"21": "TWENTY ONE", "мир": "MIR", "привет": "PRIVET", "[the": "", "noise]": ""}
    labeler = capitals(
        normalize=[lambda t: " ".join(spelled.get(w, w) for w in t.split()), "upper"]
    )

    def spellings(text):
        return [labeler.decode(ids) for ids in tokens_by_word(text, labeler)]

    assert spellings("I saw 21\ncats") == ["I", "SAW", "TWENTYONE", "CATS"]
    assert spellings("привет мир") == ["PRIVET", "MIR"]
    assert spellings("a [the noise] thing") == ["A", "", "", "THING"]
    assert spellings("") == []


@pytest.mark.parametrize(
    ("text", "spoken", "marked"),
    [
        (
            'Well, "Good morning," he said.',
            "well good evening he said",
            'Well, "Good [morning]," he said.',
        ),
        ("A small café, I think", "a small cave i think", "A small [café], I think"),
        ("He saw, he came.", "he saw and he came", "He saw,[] he came."),
        ("He came.", "so he came", "[]He came."),
        ("He came.", "he came home", "He came[]."),
        ("  the the cat", "the cat", "  the [the] cat"),
        ("Room 42 is free", "room ten is free", "Room [42] is free"),
        ("Hello!", "hallo", "H[e]llo!"),
    ],
)
def test_a_span_is_placed_in_the_written_text(text, spoken, marked):
    labeler = capitals()
    label, path = (labeler.encode([each]).row_ids(0) for each in (text, spoken))
    scores = 12 * np.eye(labeler.classes)[np.c_[path, 0 * path, 0 * path].ravel()]
    breaks = word_breaks(labeler, separator_of(labeler))
    spans = find_spans(scores, label, 0, breaks, ReferenceBackend())
    [span] = span_entries(spans, label, labeler, text)
    start, end = span["start_char"], span["end_char"]
    assert f"{text[:start]}[{span['text']}]{text[end:]}" in (
        marked,
        marked.replace("the [the]", "[the] the"),
    )
