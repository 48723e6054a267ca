import pytest

from ctcaudit.errors import InputError
from ctcaudit.util import text as textfiles
from ctcaudit.util.text import decode_text, detect_encoding, encoding_notes, read_text, split_lines


@pytest.mark.parametrize(
    ("saved_as", "named"),
    [
        ("utf-8", "utf-8"),
        ("utf-8-sig", "utf-8"),
        ("utf-16", "utf-16-le"),
        ("utf-32", "utf-32-le"),
    ],
)
def test_a_file_reads_the_same_in_each_encoding(tmp_path, saved_as, named):
    text = "a,Größe\r\nb,“créée” à 5 €\nc,ação\nd,¿qué?\n"
    (tmp_path / "a").write_bytes(text.encode(saved_as))
    assert read_text(tmp_path / "a") == (text, named)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("привет мир, как ваши дела", "cp1251"),
        ("καλημέρα σε όλους τους φίλους", "cp1253"),
        ("今天天气很好，我们去公园", "gbk"),
        ("こんにちは、今日はいい天気です", "shift_jis"),
        ("안녕하세요 오늘 날씨가 좋습니다", "euc-kr"),
        ("żółta łąka i gęś na śniegu", "cp1250"),
        ("günaydın arkadaşlar, ışık söndü", "cp1254"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r", " "])
def test_a_legacy_encoding_is_guessed_however_far_down_it_shows(text, encoding, line_end):
    whole = f"1,plain{line_end}" * 5000 + f"2,{text}{line_end}" * 3
    decoded, guess = decode_text(whole.encode(encoding), "a.csv")
    assert decoded == whole
    assert "is a guess" in encoding_notes("a.csv", guess)[0]
    assert decode_text(whole.encode(encoding), "a.csv", encoding)[0] == whole
    assert encoding_notes("a.csv", guess, given=encoding) == ()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["plain", "Größe"])
def test_utf16_needs_no_mark(encoding, text):
    whole = f"id,text\n1,hello\n2,{text}\n3,good morning\n"
    assert decode_text(whole.encode(encoding), "a.csv") == (whole, encoding)


@pytest.mark.parametrize(
    "data",
    [
        "é\nü\n".encode() * 1000 + b"caf\xe9\n",
        "广州市".encode()[:-1],
        b"a stray \0 or \x1b$B or +AGE- changes nothing",
    ],
)
def test_a_few_bad_bytes_do_not_make_another_encoding(data):
    assert detect_encoding(data, "a.csv") == "utf-8"


def test_a_bad_byte_in_a_whole_file_is_named_with_its_line():
    with pytest.raises(InputError, match=r"a\.txt:3: byte 0xe9"):
        decode_text("é\r\nü\r\n".encode() + b"caf\xe9\n", "a.txt", "utf-8")


@pytest.mark.parametrize("encoding", ["nonsense", "base64", "idna", "a\0b"])
def test_an_encoding_must_be_one_for_text(encoding):
    with pytest.raises(InputError, match="not a text encoding"):
        decode_text(b"a", "a.txt", encoding)


def test_a_mark_that_contradicts_the_flag_is_refused():
    with pytest.raises(InputError, match="byte-order mark of utf-8"):
        decode_text("é".encode("utf-8-sig"), "a.txt", "cp1252")


def test_only_real_line_ends_split():
    assert split_lines("a\x0b\x1c\x85\u2028b\rc\r\n\nd") == ["a\x0b\x1c\x85\u2028b", "c", "", "d"]
    assert split_lines("") == []
    assert split_lines("\n") == [""]


def test_files_that_cannot_be_read_say_why(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        read_text(tmp_path / "none")
    with pytest.raises(InputError, match="is a folder"):
        read_text(tmp_path)
    monkeypatch.setattr(textfiles, "MAX_WHOLE_FILE_BYTES", 1 << 20)
    (tmp_path / "big").write_bytes(bytes(3 << 20))
    with pytest.raises(InputError, match="larger than 1 MiB"):
        read_text(tmp_path / "big")


def test_too_little_text_to_tell_the_code_page_keeps_its_length():
    text = "la fenêtre était déjà fermée à clé"
    decoded, guess = decode_text(text.encode("cp1252"), "a.csv")
    assert len(decoded) == len(text)
    assert encoding_notes("a.csv", guess)
