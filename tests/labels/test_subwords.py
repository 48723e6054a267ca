import pickle
import random

import pytest
import sentencepiece
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from ctcaudit.errors import InputError
from ctcaudit.labels import LabelOptions, make_labeler
from ctcaudit.labels.pieces import TokenCount

WORDS = ["the", "little", "bookkeeper", "sees", "a", "small", "green", "balloon", "too"]


def sentences(words, seed):
    pick = random.Random(seed)
    return [" ".join(pick.choices(words, k=pick.randint(0, 6))) for _ in range(150)]


TRAINING = sentences(WORDS, 0)
TEXTS = sentences([*WORDS, "Zoo", "字字", "é", "<unk>", " ", "ﬁ"], 1)


def labeler(tokenizer, **options):
    return pickle.loads(pickle.dumps(make_labeler(LabelOptions(tokenizer=tokenizer, **options))))


def all_ids(labels):
    return [labels.row_ids(row).tolist() for row in range(len(labels.lengths))]


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def spm(request, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("spm") / request.param
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING),
        model_prefix=prefix,
        model_type=request.param,
        vocab_size=25,
        num_threads=1,
        minloglevel=2,
    )
    return prefix.with_suffix(".model")


def test_sentencepiece_equals_its_library(spm):
    real = sentencepiece.SentencePieceProcessor(str(spm))
    assert all_ids(labeler(spm).encode(TEXTS)) == real.encode(TEXTS)
    kept = [[index for index in ids if index != real.unk_id()] for ids in real.encode(TEXTS)]
    assert all_ids(labeler(spm, unknown="drop").encode(TEXTS)) == kept
    assert labeler(spm).decode(real.encode("a green balloon")) == "a green balloon"
    assert all_ids(labeler(spm).encode([])) == []


def test_unknown_pieces_are_shown_as_written(spm):
    assert labeler(spm).encode(["a", "Zoo 字", "字"]).unknown == {
        "Z": TokenCount(1, 1),
        "字": TokenCount(2, 1),
    }


def test_the_last_blank_is_one_past_the_pieces(spm):
    assert (labeler(spm).blank, labeler(spm, blank="last").blank) == (None, 25)


def test_a_presets_blank_does_not_make_unknown_pieces_blanks(spm):
    made = make_labeler(LabelOptions(tokenizer=spm), model_blank=0)
    assert made.encode(["字"]).blank_at.tolist() == [-1] and "--vocab" in made.notes[0]
    assert labeler(spm, blank=0).encode(["字"]).blank_at.tolist() == [1]


def test_a_vocabulary_renumbers_the_pieces(spm, tmp_path):
    real = sentencepiece.SentencePieceProcessor(str(spm))
    pieces = ["<blank>", "<unk>", *sorted(real.id_to_piece(list(range(3, 25))))]
    ids = {piece: index for index, piece in enumerate(pieces)}
    (tmp_path / "units.txt").write_text("".join(f"{p} {i}\n" for p, i in ids.items()), "utf-8")
    expected = [[ids.get(piece, 1) for piece in row] for row in real.encode(TEXTS, out_type=str)]
    assert all_ids(labeler(spm, vocab=tmp_path / "units.txt").encode(TEXTS)) == expected


@pytest.fixture(params=["bpe", "wordpiece", "unigram"])
def fast(request):
    special = {"special_tokens": ["<s>", "<pad>", "<unk>"], "show_progress": False}
    model, trainer = {
        "bpe": (models.BPE(unk_token="<unk>"), trainers.BpeTrainer(vocab_size=30, **special)),
        "wordpiece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**special)),
        "unigram": (models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **special)),
    }[request.param]
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.train_from_iterator(TRAINING, trainer)
    return tokenizer


def test_a_fast_tokenizer_adds_no_symbol_and_neither_pads_nor_cuts(fast, tmp_path):
    expected = [encoding.ids for encoding in fast.encode_batch(TEXTS)]
    fast.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    fast.enable_truncation(3)
    fast.enable_padding(length=9, pad_id=1)
    fast.save(str(tmp_path / "tokenizer.json"))
    for source in (tmp_path, tmp_path / "tokenizer.json"):
        labels = labeler(source).encode(TEXTS)
        assert all_ids(labels) == expected
        assert any("字" in token for token in labels.unknown) and "<unk>" not in labels.unknown
        assert labeler(source).blank == 1
    assert labeler(tmp_path).decode([fast.token_to_id("a")]) == "a"


@pytest.mark.parametrize(
    ("name", "content"),
    [("tokens.txt", "a 0\n"), ("empty.model", ""), ("vocab.json", '{"a": 0}')],
)
def test_a_vocabulary_given_as_a_tokenizer_names_the_right_flag(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="--vocab"):
        labeler(tmp_path / name)


def test_a_folder_with_no_tokenizer(tmp_path):
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        labeler(tmp_path)
