"""The user's own cleaning and tokenizer."""

import io
import json
import random

import numpy as np
import pytest
import sentencepiece
import tokenizers
import transformers

from ctcaudit import InputError, check
from ctcaudit.labels import LabelOptions, make_labeler
from tests.support import run_cli
from tests.toolkits.support import codes, fits

TEXTS = ["".join(random.Random(n).choices("aab c?", k=n)) for n in range(20)]
VOCAB = {"<pad>": 0, "<unk>": 1, "|": 2, "a": 3, "b": 4, "c": 5}


def data(*texts):
    return {"text": list(texts), "frames": [9] * len(texts)}


def ids_of(tokenizer, **options):
    labels = make_labeler(LabelOptions(tokenizer=tokenizer, **options)).encode(TEXTS)
    return [labels.row_ids(row).tolist() for row in range(len(TEXTS))]


def test_functions_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "OwnText.py").write_text(
        "def Clean(text): return text.replace('-', '') + '!'\n"
        "def pairs(text): return [text[n : n + 2] for n in range(0, len(text), 2)]\n"
    )
    (tmp_path / "m.csv").write_text("text,frames\nAB-ab,3\n")
    flags = [
        "--normalize",
        "lower,OwnText:Clean",
        "--tokenizer",
        "OwnText:pairs",
        "--json",
        "--all",
    ]
    report = run_cli("check", "m.csv", *flags, cwd=tmp_path).json
    assert report["samples"][0]["min_frames"] == 4  # ab, ab, !
    assert (report["settings"]["normalize"], report["settings"]["tokenizer"]) == (
        "lower,Clean",
        "pairs",
    )


@pytest.mark.parametrize("steps", [str.lower, [str.upper, "lower"], ("strip", str.lower)])
def test_cleaning_steps_in_python(steps):
    assert fits(check(data("Aa"), normalize=steps)) == [(3, 9)]


@pytest.mark.parametrize("wrap", [list, tuple, np.array, lambda ids: {"input_ids": ids}])
def test_a_function_that_gives_ids(wrap):
    def tokenize(text):
        return wrap([int(digit) for digit in text])

    report = check(data("122", "103", "", "19"), tokenizer=tokenize, vocab=["_", *"abc"])
    assert fits(report) == [(4, 9), (3, 9), (0, 9), (2, 9)]
    assert codes(report) == ["blank-in-label", "empty-label", "label-out-of-range"]


def test_ids_need_no_vocabulary_to_be_checked():
    assert codes(check(data("10"), tokenizer=lambda t: [*map(int, t)], blank=0)) == [
        "blank-in-label"
    ]
    assert codes(check(data("a b"), tokenizer=str.split, blank=0)) == []


@pytest.mark.parametrize("vocab", [VOCAB, list(VOCAB)])
def test_a_vocabulary_as_a_mapping_or_a_list(vocab):
    assert ids_of(list, vocab=vocab) == [
        [VOCAB.get(c.replace(" ", "|"), 1) for c in t] for t in TEXTS
    ]


def test_tokenizer_objects(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps(VOCAB))
    slow = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json")
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), slow)
    assert ids_of(slow) == ids_of(processor) == [slow(text).input_ids for text in TEXTS]
    assert "'?'" in check(data("ab?"), tokenizer=slow).findings[0].message

    plain = tokenizers.Tokenizer(tokenizers.models.BPE(VOCAB, [], unk_token="<unk>"))
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=plain, pad_token="<pad>")
    assert ids_of(plain) == ids_of(fast) == [plain.encode(text).ids for text in TEXTS]
    assert codes(check(data("ab?"), tokenizer=fast)) == ["unknown-token"]

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_writer=model,
        model_type="bpe",
        vocab_size=12,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert ids_of(pieces) == pieces.encode(TEXTS)


@pytest.mark.parametrize("option", ["normalize", "tokenizer"])
def test_a_row_that_the_function_fails_on_is_a_bad_row(option):
    def strict(text):
        return {"a": "a" if option == "normalize" else [1]}[text]

    [finding] = check(data("a", "b", "a"), **{option: strict}).findings
    assert (finding.index, finding.code) == (1, "bad-row")
    assert "strict raise KeyError: 'b'" in finding.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": len}, "len returned 2 for 'ab'"),
        ({"normalize": "no_such_module:f"}, "--normalize no_such_module:f cannot be imported"),
        ({"tokenizer": str.upper}, "upper returned 'AB'"),
        ({"tokenizer": lambda text: [1, "a"]}, "tokens of type int and str"),
        ({"tokenizer": lambda text: [[1]]}, "tokens of type list"),
        ({"tokenizer": 5}, "--tokenizer cannot be 5"),
        ({"vocab": {"a": -1}}, "for an id"),
        ({"vocab": []}, "at least one"),
    ],
)
def test_what_cannot_be_used_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        check(data("ab"), **options)
