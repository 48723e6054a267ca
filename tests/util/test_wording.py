import sys

import pytest

from ctcaudit.util.wording import quote_word, redact_urls


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\data\m.csv", r"C:\data\m.csv"),
        ("it's a&b", '"it\'s a&b"'),
        ('say "hi"', '"say ""hi"""'),
        ("my data\\", '"my data\\\\"'),
        ("", '""'),
    ],
)
def test_words_are_quoted_for_cmd_on_windows(word, quoted, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert quote_word(word) == quoted


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("s3://key:p@ss@bucket/a@b.wav", "s3://bucket/a@b.wav"),
        ("see http://host?mail=a@b.c, or tcp://u@host:1.", "see http://host, or tcp://host:1."),
        ("s3://key:1a/b+c@bucket/a.wav", "s3://bucket/a.wav"),
        ("http://host:80/a@2x.png", "http://host:80/a@2x.png"),
        ("'http://host/it's a.wav?sig=1' is long", "'http://host/it's a.wav' is long"),
        ("['ftp://a','ftp://u:p@b?c=1']", "['ftp://a','ftp://b']"),
        ("why? me@home", "why? me@home"),
    ],
)
def test_urls_lose_their_user_part_and_query(text, redacted):
    assert redact_urls({"in": [text]}) == {"in": [redacted]}
