import pytest

from ctcaudit.errors import InputError
from ctcaudit.util import text as textfiles
from ctcaudit.util.text import decode_text, read_text, split_lines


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
def test_a_legacy_encoding_is_read_only_if_it_is_named(text, encoding):
    data = f"1,plain\n2,{text}\n".encode(encoding)
    assert decode_text(data, "a.csv", encoding)[0] == f"1,plain\n2,{text}\n"
    with pytest.raises(InputError, match=r"a\.csv:2: byte 0x.. is not valid utf-8"):
        decode_text(data, "a.csv")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_refused_with_its_name(encoding):
    data = "id,text\n".encode(encoding)
    with pytest.raises(InputError, match=encoding):
        decode_text(data, "a.csv")
    assert decode_text(data, "a.csv", encoding)[0] == "id,text\n"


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
