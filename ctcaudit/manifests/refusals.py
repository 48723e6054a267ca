"""Errors that name what a file is, for the files that are often mistaken for manifests."""

import re

from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.roles import media_kind
from ctcaudit.util.wording import quote_word

_AS_TABLE = (
    "Write its segments as a CSV with the header audio,start,end,text, with times in seconds."
)
_NAME_THE_MANIFEST = (
    "Name the manifest that lists it, or its folder if each file has a text file beside it."
)
_NAME_THE_TRANSCRIPTS = "Name the file of transcripts. If this is that, pass --manifest-format."
_BY_MAGIC = {
    b"PK\x03\x04": ("a zip file or a spreadsheet", "Unpack it, or save the sheet as CSV."),
    b"\xd0\xcf\x11\xe0": ("a spreadsheet", "Save the sheet as CSV."),
    b"\xfd7zXZ": ("compressed with xz", "Pipe it in: xz -dc {} | ctcaudit check -"),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "Pipe it in: zstd -dc {} | ctcaudit check -"),
    b"BZh91AY": ("compressed with bzip2", "Pipe it in: bzip2 -dc {} | ctcaudit check -"),
    b"\x93NUMPY": ("a NumPy array", "For scores, use ctcaudit loss."),
    b"version https://git-lfs": ("a Git LFS pointer", "Run git lfs pull."),
    b"ooBinaryFile": ("a Praat TextGrid", _AS_TABLE),
}
_BY_START = {
    rb'File type = "ooTextFile': ("a Praat TextGrid", _AS_TABLE),
    rb"WEBVTT|\d+\s+[\d:,.]+ --> |\[Script Info]": ("a file of subtitles", _AS_TABLE),
    rb"start\tend\ttext\s+\d+\t\d{3,}\t": ("Whisper's subtitles, timed in milliseconds", _AS_TABLE),
    rb"\\data\\\s": ("an ARPA language model", _NAME_THE_TRANSCRIPTS),
    rb"#!MLF!#": ("an HTK master label file", "Write a CSV with the header audio,text."),
    rb"(?i:<\?xml|<!doctype|<!--|<[\w:]+(\s+[\w:-]+=[^<>]*)?>\s*<\w[^<>]*>(?s:.*)</)": (
        "XML or HTML other than PAGE and ALTO",
        "Export it as PAGE or ALTO, in files that end in .xml, or write a CSV with the header "
        "image,text or audio,start,end,text.",
    ),
}
_BY_NAME = {
    r".*\.(md|rst|tex)": "a document",
    r".*\.log": "a log",
    r".*\.(py|sh|ipynb|toml|ya?ml|ini|cfg)": "code or a configuration",
    r"(.*[._-])?(lexiconp?|cmudict)(\.\w+)?|.*\.(dict|lex)": "a lexicon",
    r"(utt2|spk2|reco2)[a-z_]+|(wav|feats|cmvn|vad)\.scp|segments": "a side file of Kaldi",
}
_BY_LINES = {
    r"[^\t,;|]+\.xml\s*": (
        "a list of XML files",
        "Name the pages themselves, or their folder, or a pattern such as 'pages/*.xml'.",
    ),
    r"SPEAKER \S+ \S+ [\d.]+ [\d.]+ <NA>.*": ("an RTTM file of speaker turns", _AS_TABLE),
    r"\S+\s+\w{1,2}\s+\d+\.\d+\s+\d+\.\d+\s+\S+(\s+[\d.]+(\s+\S+){0,2})?\s*": (
        "a CTM file of word times",
        "Name the STM file or the manifest that has the whole transcripts, or write a CSV with "
        "the header audio,start,end,text.",
    ),
}
VIDEO_SUFFIXES = (".mpg", ".mpeg", ".avi", ".mkv", ".mov", ".m4v", ".wmv", ".flv")
_ANNOTATIONS = (".textgrid", ".ctm", ".rttm", ".srt", ".vtt", ".eaf", ".trs", ".hocr", ".xml")
REFUSED_SUFFIXES = _ANNOTATIONS + VIDEO_SUFFIXES


def refuse_other_files(probe: Probe) -> None:
    """Raise `InputError` if a file is of a known kind that is not a manifest."""
    for magic, (kind, hint) in _BY_MAGIC.items():
        if probe.raw_head.startswith(magic):
            raise _refusal(probe, kind, hint.format(quote_word(probe.name)))
    if media := media_kind(probe.name):
        raise InputError(f"{probe.name} is an {media} file", _NAME_THE_MANIFEST)
    if probe.file_name.endswith(VIDEO_SUFFIXES):
        raise _refusal(
            probe, "a video", "Write a CSV with the header text,duration or text,frames."
        )
    if not probe.start:
        raise InputError(f"{probe.name} is empty", "Check that it is the manifest you meant.")
    for start, (kind, hint) in _BY_START.items():
        if re.match(start, probe.start):
            raise _refusal(probe, kind, hint)
    if probe.options.header or probe.json_layout or probe.file_name.endswith(".stm"):
        return
    for pattern, kind in _BY_NAME.items():
        if re.fullmatch(pattern, probe.file_name):
            raise _refusal(probe, f"named as {kind}", _NAME_THE_TRANSCRIPTS)
    lines = [line for _, line in probe.lines if not line.startswith(";;")][:100]
    for pattern, (kind, hint) in _BY_LINES.items():
        fitting = [bool(re.fullmatch(pattern, line)) for line in lines]
        if 2 * sum(fitting) > len(lines) and fitting[0]:  # a table would start with its header
            raise _refusal(probe, kind, hint)


def _refusal(probe: Probe, kind: str, hint: str) -> InputError:
    return InputError(f"{probe.name} is {kind}, not a manifest", hint)
