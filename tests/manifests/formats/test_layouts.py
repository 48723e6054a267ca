"""Folders without a manifest, STM, and the files that only look like manifests."""

import json
import random
import re

import pytest

from ctcaudit import InputError, check
from ctcaudit.manifests import open_manifests
from ctcaudit.report.findings import LeftOut
from tests.manifests.support import ALTO, cut, jsonl, open_one, page, page_line, read, write
from tests.media.clips import picture, write_wav


def test_media_without_a_text_is_a_bad_row_with_its_remedy(tmp_path):
    for name in "a.gt.txt", "a.bin.png", "a.nrm.png", "stray.png", "stray.txt", "lone.tif":
        write(tmp_path / "0001" / name, "text")
    write(tmp_path / "0001.bin.png", "the whole page")
    good, lone, stray = read(tmp_path, "image", "hint")
    assert good == ("0001/a.bin.png", None)
    assert lone[0] == "0001/lone.tif"
    assert "lone.gt.txt" in lone[1]
    assert stray == ("0001/stray.png", "Rename stray.txt to stray.gt.txt.")


def test_clips_beside_their_texts(tmp_path):
    for name in "a.wav", "b.1.WAV", "silent/c.wav":
        write_wav(tmp_path / name, 16000)
    texts = {
        "a.lab": "two \r\nlines\n  \n",
        "a.txt": "no",
        "b.1.txt": "b",
        "gone.lab": "x",
        "README.txt": "",
    }
    for name, text in texts.items():
        write(tmp_path / name, text)
    assert read(tmp_path, "text") == ["two lines", "x", "b", None]
    report = check(tmp_path, model="wav2vec2")
    found = {
        (finding.id, finding.code) for finding in report.findings if finding.severity == "error"
    }
    assert found == {("gone", "missing-media"), ("silent/c", "bad-row")}
    assert "README.txt" in str(open_one(tmp_path).notes)
    assert read(tmp_path / "*.lab", "audio") == ["a.wav", "gone.wav"]
    write(tmp_path / "metadata.csv", "file_name,text\na.wav,listed\n")
    assert read(tmp_path, "text") == ["listed"]


@pytest.mark.parametrize(
    "text", ["0 46797 She had", "0.0 1.25 sil", "0 0.5 0.5 0.2 0.1", "1,2,3,4,a"]
)
def test_times_and_boxes_beside_media_are_not_transcripts(tmp_path, text):
    write(tmp_path / "a.wav", ""), write(tmp_path / "a.txt", text)
    with pytest.raises(InputError, match="--manifest-format text-pairs"):
        open_one(tmp_path)
    assert read(tmp_path, "text", format="text-pairs") == [text]


def test_a_list_s_paths_may_start_from_the_working_directory(tmp_path, monkeypatch):
    for name in "my lines/a.bin.png", "my lines/a.gt.txt", "my lines/b.png", "my lines/c.gt.txt":
        write(tmp_path / name, "text")
    monkeypatch.chdir(tmp_path)
    path = write(
        tmp_path / "lists/train.txt", "my lines/a.bin.png\n\nmy lines/b.png\nmy lines/c.png\n"
    )
    assert read(path, "image", "text") == [
        ("a.bin.png", "text"),
        ("b.png", None),
        ("c.png", "text"),
    ]
    with pytest.raises(InputError, match="neither they nor their texts"):
        open_one(write(path, "elsewhere/a.png\n"))


@pytest.mark.parametrize("seed", range(5))
def test_random_stm_lines(tmp_path, seed):
    rng, lines, expected = random.Random(seed), [';; LABEL "O" "Overall" "All"'], []
    for start in range(40):
        text = " ".join(
            rng.choices(["<unk>", "é", "1.5", "(%um)", "a,b", ";;"], k=rng.randrange(4))
        )
        channel, label = (
            rng.choice("AB12"),
            rng.choice(["", "<o,f0,male>", "<NA>", "<O>", "<F0_M>"]),
        )
        fields = [
            "sw_1",
            channel,
            rng.choice(["ann", "12"]),
            f"{start}.25",
            f"{start + 1}.5",
            label,
            text,
        ]
        lines.append(rng.choice([" ", "\t", "  "]).join(fields))
        expected.append((len(lines), text, start + 0.25, 1.25, int(channel in "B2")))
    path = write(tmp_path / "stm", rng.choice(["\n", "\r\n"]).join(lines))
    assert read(path, "line", "text", "offset", "duration", "channel") == expected


def test_ted_lium_s_layout(tmp_path):
    for name in "ab":
        write(tmp_path / f"stm/{name}.stm", f"{name} 1 {name} 0.0 0.5 <NA> hello\n")
        write_wav(tmp_path / f"sph/{name}.sph", 16000)
    for named in tmp_path, tmp_path / "stm", tmp_path / "stm/*.stm", tmp_path / "stm/a.stm":
        report = check(named, model="wav2vec2", media="header")
        assert (set(report.to_arrow()["frames"].to_pylist()), len(report.findings)) == ({24}, 0)


@pytest.mark.parametrize("folder", ["stm", "wav"])
def test_a_folder_of_stm_finds_its_audio_although_there_is_an_sph_folder(tmp_path, folder):
    (tmp_path / "sph").mkdir()
    write(tmp_path / "stm/a.stm", "a 1 ann 0.0 0.5 hello\n")
    write_wav(tmp_path / folder / "a.wav", 16000)
    assert check(tmp_path / "stm", model="wav2vec2", media="header").findings == []


def test_iam_sentences(tmp_path):
    path = write(
        tmp_path / "sentences.txt", "#\nz01-001u-s01-00 1 err 150 9 4 7 160 90 a|low|wall\n"
    )
    assert read(path, "text", "width", "image") == [
        ("a low wall", 160, "z01/z01-001u/z01-001u-s01-00.png")
    ]
    assert open_one(path).media_folders[0] == "sentences"


def test_an_ocr_d_workspace(tmp_path):
    content = page(page_line("a", "x")).replace("p.png", "OCR-D-IMG/1.png")
    write(tmp_path / "OCR-D-IMG/1.png", picture(size=(300, 60)))
    write(tmp_path / "OCR-D-GT-SEG/1.xml", content)
    write(tmp_path / "OCR-D-OCR/1.xml", content)
    write(tmp_path / "mets.xml", "<mets/>")
    for name in ".", "mets.xml", "OCR-D-GT-SEG", "OCR-D-OCR/1.xml":
        report = check(tmp_path / name, model="crnn-keep-ratio", media="header")
        assert (report.summary["feasible"], len(report.findings)) == (1, 0)


def test_a_line_whose_outline_is_flat_is_a_bad_row(tmp_path):
    flat = page_line("b", "x").replace("10,5 210,7 208,45 12,44", "10,30 600,30")
    problems = read(write(tmp_path / "p.xml", page(page_line("a", "x"), flat)), "problem")
    assert problems == [None, "has an outline with no width or no height"]


def rows(form):
    return "".join(form.format(n=n) + "\n" for n in range(1, 9))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.TextGrid", 'File type = "ooTextFile"\nObject class = "TextGrid"\n', "TextGrid"),
        ("b.TextGrid", 'File type = "ooTextFile"\n'.encode("utf-16"), "TextGrid"),
        ("a.ctm", ";; words\n" + rows("rec1 1 {n}.00 0.25 text 0.9"), "CTM"),
        ("b.ctm", rows("rec{n} A {n}.00 0.25 7"), "CTM"),
        ("a.rttm", rows("SPEAKER rec1 1 {n}.0 0.5 <NA> <NA> ann <NA> <NA>"), "RTTM"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nhello\n", "subtitles"),
        ("a.xml", '<?xml version="1.0"?>\n<document>\n<text>a</text></document>', "PAGE or ALTO"),
        ("a.eaf", '<DOCUMENT a="1">\n<TIER>1 a</TIER></DOCUMENT>', "PAGE or ALTO"),
        ("a.hocr", "<!DOCTYPE html>", "PAGE or ALTO"),
        ("a.mpg", b"\0\0\1\xba", "a video"),
    ],
)
def test_other_kinds_of_file_are_refused_by_name(tmp_path, name, content, cause):
    for named in write(tmp_path / name, content), tmp_path:
        with pytest.raises(InputError, match=cause) as error:
            open_one(named)
        assert "--column" not in error.value.hint
    for header in re.findall(r"\w+(?:,\w+)+", error.value.hint):
        values = {"audio": "a.wav", "image": "a.png", "text": "hi", "start": "0"}
        row = ",".join(values.get(column, "9") for column in header.split(","))
        path = write(tmp_path / "m.csv", f"{header}\n{row}\n")
        assert check(path, frames=9, media="skip").summary["feasible"] == 1


@pytest.mark.parametrize(
    "form",
    [
        "{n}. A numbered sentence",
        "{n}.5\t{n}.9\tword",
        "{n}000 {n}900 word",
        "2024-01-0{n} 12:00:00 INFO started",
        "[00:0{n}.00] a line of a song",
        "rec{n} 1 2 a low wall",
        "speaker1 says something {n}",
        "x1 = {n}",
    ],
)
def test_lines_with_a_space_are_not_ids_and_transcripts_without_evidence(tmp_path, form):
    path = write(tmp_path / "list.txt", rows(form))
    with pytest.raises(InputError, match="no known format"):
        open_one(path)
    assert len(read(path, "text", format="kaldi")) == 8


def test_one_transcript_beside_its_clip_points_to_the_folder(tmp_path):
    write(tmp_path / "a.wav", "")
    with pytest.raises(InputError, match="Name its folder"):
        open_one(write(tmp_path / "a.txt", "12 paid in full\n"))


def test_excel_s_tab_separated_text_quotes_commas(tmp_path):
    content = 'id\ttext\r\nu1\thello\r\nu2\t"yes, sir"\r\n'
    assert read(write(tmp_path / "m.txt", content.encode("utf-16")), "text") == [
        "hello",
        "yes, sir",
    ]
    plain = content + "u3\tno, sir\r\n"
    assert read(write(tmp_path / "m.txt", plain), "text")[1] == '"yes, sir"'


def test_an_lmdb_of_labels_alone_is_refused(tmp_path):
    lmdb = pytest.importorskip("lmdb")
    with lmdb.open(str(tmp_path)) as database, database.begin(write=True) as entries:
        entries.put(b"num-samples", b"1")
        entries.put(b"label-000000001", json.dumps({"filename": "1.jpg", "text": "a"}).encode())
    with pytest.raises(InputError, match="labels but no images"):
        read(tmp_path, "text")


def test_a_split_that_the_saved_dataset_no_longer_has_is_left_out(tmp_path):
    datasets = pytest.importorskip("datasets")
    split = datasets.Dataset.from_dict({"text": ["a"]})
    datasets.DatasetDict(train=split, test=split).save_to_disk(tmp_path)
    datasets.DatasetDict(train=split).save_to_disk(tmp_path)
    assert [each.name for each in open_manifests([tmp_path])] == [str(tmp_path / "train")]
    assert read(tmp_path / "test", "text") == ["a"]


def test_a_workspace_without_pages_is_refused(tmp_path):
    with pytest.raises(InputError, match="PAGE and ALTO"):
        open_one(write(tmp_path / "mets.xml", '<?xml version="1.0"?><mets/>'))


def test_boxes_of_one_image_are_never_taken_for_the_whole_image(tmp_path):
    path = write(tmp_path / "m.csv", "image,text,x,y,w,h\np.png,a,0,0,50,9\np.png,b,0,9,70,9\n")
    with pytest.raises(InputError, match="rows share an image"):
        open_one(path)
    assert read(path, "crop_width", roles={"width": "w", "height": "h"}) == [50, 70]
    assert read(path, "crop_width", roles={"width": ""}) == [None, None]


def test_each_image_of_a_paddleocr_row_must_exist(tmp_path):
    write(tmp_path / "a.png", picture())
    path = write(tmp_path / "m.txt", '["a.png","gone.png"]\tab\n')
    (finding,) = check(path, model="crnn-keep-ratio").findings
    assert (finding.code, "gone.png" in finding.message) == ("missing-media", True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README", "A tool\n\nIt reads audio, text, and images\n" + rows("More on part {n}")),
        ("notes.md", "| id | text |\n|---|---|\n| 1 | a |\n"),
        ("train.py", "import x\ndef f(id, text, path):\n    return g(id, text, path)\n"),
        ("train.log", rows("12:00:0{n}|INFO|step {n}")),
        ("out", rows("2024-01-01T12:00:0{n} INFO step {n}")),
        ("out", rows("[{n}/100] loss is low")),
        ("out", rows("epoch={n} loss=0.{n} lr=1e-3")),
        ("steps", rows("{n}) do this")),
        ("sums", rows("9f{n}c  part{n}.zip")),
        ("spelling", "low l o w |\nwall w a l l |\n"),
        ("lexicon.txt", rows("ma{n} m a{n}")),
        ("boxes", "a 1 2 3 4 0\nb 5 6 7 8 0\n"),
        ("lm", "\\data\\\nngram 1=8\n\\1-grams:\n" + rows("-{n}.5 word")),
        ("utt2spk", rows("u{n} ann")),
        ("wav.scp", rows("u{n} sox {n}.flac -t wav - |")),
        ("song", rows("[00:0{n}.00]a line")),
        ("a.ass", "[Script Info]\nFormat: Layer, Start, End, Text\nDialogue: 0,1,2,hi\n"),
        ("train.lst", rows("pages/{n}.xml")),
        ("talk.tsv", "start\tend\ttext\n0\t2400\thello\n"),
    ],
)
def test_other_texts_do_not_pass_as_transcripts(tmp_path, name, content):
    with pytest.raises(InputError, match=r"no known format|not a manifest"):
        open_one(write(tmp_path / name, content))


def test_a_librispeech_clip_that_no_chapter_lists_is_a_bad_row(tmp_path):
    write(tmp_path / "1/2/1-2.trans.txt", "1-2-0 see me\n")
    for name in "1/2/1-2-0.flac", "1/2/1-2-1.flac", "1/3/1-3-0.flac":
        write(tmp_path / name, "")
    unlisted = "has no transcript: no chapter lists it"
    expected = [("1-2-0", None), ("1-2-1", unlisted), ("1-3-0", unlisted)]
    assert read(tmp_path, "id", "problem") == expected


def test_the_verdict_names_alto_pages_that_lie_among_page_files(tmp_path):
    write(tmp_path / "page/1.xml", page(page_line("a", "x")))
    write(tmp_path / "alto/1.xml", ALTO)
    assert not any(isinstance(note, LeftOut) for note in open_one(tmp_path).notes)
    write(tmp_path / "alto/2.xml", ALTO)
    (note,) = (note for note in open_one(tmp_path).notes if isinstance(note, LeftOut))
    assert "1 ALTO file" in note


def test_the_segments_that_align_writes_keep_their_channel(tmp_path):
    row = {"audio_filepath": "a.wav", "offset": 0, "duration": 1, "text": "a", "confidence": 1}
    path = write(tmp_path / "m.jsonl", jsonl(row, row | {"channel": 1}, row | {"channel": "left"}))
    assert read(path, "channel", "problem") == [(None, None), (1, None), (None, None)]
    assert read(write(path, jsonl(*[row] * 1001, row | {"channel": 1})), "channel")[-1] == 1


def test_a_lhotse_cut_names_its_recording(tmp_path):
    plain = cut("u1", "a")
    plain["recording"]["id"] = "rec"
    for other in plain, plain | {"supervisions": plain["supervisions"] * 2}:
        assert read(write(tmp_path / "c.jsonl", jsonl(plain, other)), "recording") == ["rec"] * 2


def test_common_voice_saved_with_every_cell_quoted(tmp_path):
    path = write(tmp_path / "m.tsv", '"client_id"\t"path"\t"sentence"\n"c"\t"a.mp3"\t"a ""b"""\n')
    assert read(path, "audio", "text") == [("a.mp3", 'a "b"')]


def test_spaces_after_an_iam_line_are_not_text(tmp_path):
    path = write(tmp_path / "lines.txt", "z01-000u-00 ok 150 12 400 700 1600 90 see|me  \n")
    assert read(path, "text") == ["see me"]


def test_a_copy_of_a_cut_with_another_volume_is_no_duplicate(tmp_path):
    paths = []
    for number, factor in enumerate([0.5, 2, 2]):
        copy = cut(f"u{number}", "a")
        copy["recording"]["transforms"] = [{"name": "Volume", "kwargs": {"factor": factor}}]
        paths.append(write(tmp_path / f"{number}.jsonl", jsonl(copy)))
    findings = check(paths, model="wav2vec2", media="skip").findings
    assert [(finding.code, finding.id) for finding in findings] == [("duplicate-input", "u2")]


def test_a_title_above_rows_of_several_lines(tmp_path):
    assert read(write(tmp_path / "m.csv", 'Title\nid,text\n1,"a\nb\nc"\n'), "text") == ["a\nb\nc"]


def test_a_folder_above_a_kaldi_folder_points_to_it(tmp_path):
    write(tmp_path / "train/text", "u1 see me\n")
    with pytest.raises(InputError, match=r"such as .*train.text"):
        open_one(tmp_path)
