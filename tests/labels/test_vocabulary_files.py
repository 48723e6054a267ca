import pytest

from ctcaudit.errors import InputError
from ctcaudit.labels import LabelOptions, make_labeler
from tests.support import shared_file

# File name, content, the ids of "ab a", the blank, and the number of classes.
FILES = [
    ("vocab.json", '{"a": 0, "b": 1, "|": 2, "[UNK]": 3, "[PAD]": 4}', [0, 1, 2, 0], 4, 5),
    ("vocab.json", '{"eng": {"<pad>": 0, "|": 1, "a": 2, "b": 3}}', [2, 3, 1, 2], 0, 4),
    ("tokens.txt", "<blk> 0\n▁ 1\na 2\nb 3\n#0 4\n#1 5\n", [2, 3, 1, 2], 0, 4),
    ("tokens.txt", "  0\na 1\nb 2\n<blk> 3\n", [1, 2, 0, 1], 3, 4),
    ("units.txt", "<blank> 0\n<unk> 1\na 2\nb 3\n<sos/eos> 4\n", [2, 3, 1, 2], 0, 5),
    ("units.txt", "<space> 1\na 2\nb 3\n", [2, 3, 1, 2], 0, 4),
    ("tokens.txt", "<blank>\n<unk>\n<space>\na\nb\n<sos/eos>\n", [3, 4, 2, 3], 0, 6),
    ("dict.ltr.txt", "| 900\nb 70\na 5\n", [6, 5, 4, 6], 0, 7),
    ("letters.txt", "| 1\nb 1\na 1", [6, 5, 4, 6], 0, 7),
    ("dict.txt", "| 1\nb 2\na 3", [6, 5, 4, 6], 0, 7),
    ("en_dict.txt", "#\na\nb\n \n", [2, 3, 4, 2], 0, 5),
    ("chars.txt", "# Each line is a label\n \na\n\\#\nb\n# The end\n", [1, 3, 0, 1], 4, 5),
    ("alphabet.txt", " \na\nb\n", [1, 2, 0, 1], 3, 4),
    ("charset.txt", "0ab 1\n", [2, 3, 4, 2], 0, 6),
    ("syms.txt", "<ctc>\t0\n<space>\t1\na\t2\nb\t3\n", [2, 3, 1, 2], 0, 4),
    ("labels.json", '["_", "a", "b", " "]', [1, 2, 3, 1], 0, 4),
    ("model.yaml", 'model:\n  labels: &labels [" ", a, no, b]\n', [1, 3, 0, 1], 4, 5),
    ("config.yaml", "token_list:\n- <blank>\n- <space>\n- a\n- b\n", [2, 3, 1, 2], 0, 4),
    ("char.vocab", "<unk>\t0\n▁\t-1.5\na\t-2\nb\t-3e-1\n", [2, 3, 1, 2], None, 4),
]
SAVES = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
}


def read(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return make_labeler(LabelOptions(vocab=path, **options))


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize(("name", "content", "ids", "blank", "classes"), FILES)
def test_each_toolkits_file(tmp_path, save, name, content, ids, blank, classes):
    labeler = read(tmp_path / name, SAVES[save](content))
    assert labeler.encode(["ab a"]).ids.tolist() == ids
    assert (labeler.blank, labeler.classes) == (blank, classes)


@pytest.mark.parametrize("name", ["alphabet.txt", "dict.txt"])
def test_the_blank_option_numbers_a_bare_alphabet(tmp_path, name):
    first, last = (read(tmp_path / name, "a\nb\n", blank=end) for end in ("first", "last"))
    assert (first.encode(["ab"]).ids.tolist(), first.blank) == ([1, 2], 0)
    assert (last.encode(["ab"]).ids.tolist(), last.blank) == ([0, 1], 2)


def test_a_paddleocr_dictionary_does_not_get_a_space_silently(tmp_path):
    labeler = read(tmp_path / "dict.txt", "a\nb\n")
    assert list(labeler.encode(["a b"]).unknown) == [" "]
    assert "use_space_char" in labeler.notes[0]


def test_subword_pieces_are_not_counted_as_characters(tmp_path):
    content = "<blk> 0\n▁THE 1\n▁CAT 2\nS 3\n"
    with pytest.raises(InputError, match=r"--tokenizer bpe\.model"):
        read(tmp_path / "tokens.txt", content)
    labeler = read(tmp_path / "tokens.txt", content, tokenizer="words")
    assert labeler.encode(["▁THE ▁CAT S"]).ids.tolist() == [1, 2, 3]
    assert read(tmp_path / "tokens.txt", content, tokenizer="ids").decode([2, 3]).strip() == "CATS"


def test_tokens_that_characters_cannot_match_are_noted(tmp_path):
    assert "--tokenizer words" in read(tmp_path / "phones.txt", "<blk> 0\nAH 1\nB 2\n").notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", "\n", "holds no token"),
        ("v.txt", "a 0\nb\nc 2\n", "v.txt:2: 'b' is not a token and a number"),
        ("v.txt", "a \nb \n", "'a ' has white space beside it"),
        ("v.json", '{"a": "1"}', "'a' has '1' for an id"),
        ("v.json", '{"a": -1}', "'a' has '-1' for an id"),
        ("v.json", "{}", "does not map tokens"),
        ("v.json", "[1, 2]", "as strings"),
        ("v.json", '{"a": 1', "not valid JSON"),
        ("v.json", '{"eng": {"a": 0}, "fra": {"a": 0}}', "one for each language"),
        ("v.json", '{"version": "1.0", "model": {}}', "Pass --tokenizer"),
        ("v.yaml", "model: {}", "no list of tokens"),
        ("bpe.model", "x", "Pass --tokenizer"),
    ],
)
def test_bad_files_are_explained(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


def real(name):
    return make_labeler(LabelOptions(vocab=shared_file(f"real/{name}")))


def test_a_real_fairseq_dictionary():
    labeler = real("fairseq-dict/dict.ltr.txt")
    assert (labeler.classes, labeler.blank, labeler.encode(["E"]).ids.tolist()) == (32, 0, [5])


def test_a_real_vocabulary_whose_space_and_bar_share_an_id():
    labeler = real("hf-vocab/vocab.json")
    labels = labeler.encode(["M |"])
    assert (labels.ids.tolist(), labels.repeats[0], labels.blank_at[0]) == ([0, 17, 17], 1, -1)
    assert (labeler.blank, labeler.classes) == (21, 22)


def test_a_real_alphabet_whose_first_line_is_empty():
    labeler = real("coqui-stt/alphabet.ru")
    row = shared_file("real/coqui-stt/ru.csv").read_text("utf-8").splitlines()[1]
    unknown = labeler.encode([row.split(",")[2]]).unknown
    assert {token: seen.times for token, seen in unknown.items()} == {" ": 8}
    assert labeler.blank == 34 and "empty line" in labeler.notes[0]
