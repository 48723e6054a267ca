"""`ctcaudit align` where the transcript and the speech differ, and the segments that it cuts."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.commands.score import toy_models as toy
from tests.support import run_cli

HEAR = "--model", f"{toy.__name__}:hear", "--vocab", "vocab.json"
CLEANED = "--normalize", "lower", "--unknown", "drop"
PAUSE = "-"  # in what is spoken: the blank, for three frames of 10 ms


@pytest.fixture
def work(tmp_path):
    tokens = ["<blank>", *toy.TOKENS[1:]]
    (tmp_path / "vocab.json").write_text(json.dumps({t: id for id, t in enumerate(tokens)}))
    return tmp_path


def align(folder, spoken, transcript, *flags):
    """Return the one sample, and the report."""
    soundfile.write(folder / "talk.wav", toy.wave(spoken), 16000, "FLOAT")
    (folder / "talk.txt").write_text(transcript, "utf-8")
    result = run_cli("align", "talk.wav", "talk.txt", *HEAR, *flags, cwd=folder)
    assert result.code == 0, result.stderr
    return json.loads(result.stdout), " ".join(result.stderr.split())


def heard(spoken, place):
    """Return what is spoken at a word's or a gap's place."""
    return spoken[place["start_frame"] // 3 : place["end_frame"] // 3]


def positions(sample):
    return [word["start_frame"] // 3 for word in sample["words"] if word["confidence"] > 0.9]


def segments_of(folder):
    return [json.loads(line) for line in (folder / "s.jsonl").read_text("utf-8").splitlines()]


def test_speech_that_the_transcript_lacks_is_skipped_and_reported(work):
    spoken = "faded badge bad cafe add a feed egg age dabbed"
    sample, report = align(work, spoken, "bad cafe egg age")
    assert positions(sample) == [12, 16, 32, 36]
    gaps = ["faded badge", "add a feed", "dabbed"]
    assert [heard(spoken, gap) for gap in sample["gaps"]] == gaps
    assert [gap["decoded"] for gap in sample["gaps"]] == gaps
    assert "warning[untranscribed-input]" in report
    assert re.search(r"0\.64\D+0\.93 s: the model reads 'add a feed'", report)


def test_a_gap_advises_write_segments_only_if_that_was_not_given(work):
    given = work, "faded badge bad cafe egg age", "bad cafe egg age"
    assert "--write-segments" in align(*given)[1]
    report = align(*given, "--write-segments", "s.jsonl")[1]
    assert "untranscribed-input" in report and "--write-segments" not in report


def test_silence_is_no_gap(work):
    sample, report = align(work, f"{PAUSE * 500}bad {PAUSE * 900}egg {PAUSE * 300}", "bad egg")
    assert (positions(sample), "gaps" in sample) == ([500, 1404], False)
    assert "untranscribed" not in report


@pytest.mark.parametrize("place", range(4))
def test_words_that_were_never_spoken_do_not_move_their_neighbours(work, place):
    words = ["bad", "egg", "age"]
    words[place:place] = ["faced", "deed", "cab"]
    sample, report = align(work, "bad egg age" + PAUSE * 9, " ".join(words))
    assert (positions(sample), "gaps" in sample) == ([0, 4, 8], False)
    assert [word["confidence"] for word in sample["words"][place : place + 3]] == [0, 0, 0]
    assert re.search(r"warning\[suspect-label\].* 3 words .*'faced deed cab'", report)


def test_a_gap_that_starts_or_ends_like_a_line_does_not_take_its_word(work):
    sample, _ = align(work, "bad egg a faded egg a cafe", "bad egg\na cafe")
    assert positions(sample) == [0, 4, 20, 22]


def test_one_wrong_word_takes_the_speech_at_its_place(work):
    spoken = "bad feedage egg"
    sample, _ = align(work, spoken, "bad cabbcab egg")
    wrong = sample["words"][1]
    assert (heard(spoken, wrong), wrong["confidence"], "gaps" in sample) == ("feedage", 0, False)


@pytest.mark.parametrize("unknown", ["drop", "unk"])
def test_words_keep_their_written_form_and_numbers_take_their_speech(work, unknown):
    if unknown == "unk":  # as the last class, which the toy would take for a space
        tokens = ["<blank>", *"abcdef", "<unk>", " "]
        (work / "vocab.json").write_text(json.dumps({t: id for id, t in enumerate(tokens)}))
    spoken = "bad faded bee cafe dab deaf face"
    transcript = "« Bad, 42 cafe —\n— 3dab… $5 Face! »\n"
    sample, _ = align(work, spoken.replace("dab", "fee dab"), transcript, *CLEANED[:3], unknown)
    assert [word["text"] for word in sample["words"]] == [
        *("« Bad,", "42", "cafe —", "— 3dab…", "$5", "Face! »")
    ]
    assert [heard(spoken.replace("dab", "fee dab"), word) for word in sample["words"]] == [
        *("bad", "faded bee", "cafe", "fee dab", "deaf", "face")
    ]
    assert "gaps" not in sample and min(word["confidence"] for word in sample["words"]) > 0.9


def test_a_number_is_a_word_of_its_own_in_a_script_without_spaces(work):
    tokens = ["<blank>", *"在一九八四年"]
    (work / "vocab.json").write_text(json.dumps({t: id for id, t in enumerate(tokens)}))
    np.save(work / "scores.npy", 12 * np.eye(7)[[1, 0, 2, 3, 4, 5, 0, 6, 0, 0, 0, 0]])
    (work / "t.txt").write_text("在1984年。", "utf-8")
    result = run_cli("align", "scores.npy", "t.txt", *HEAR[2:], *CLEANED, cwd=work)
    words = [
        (w["text"], w["start_frame"], w["end_frame"]) for w in json.loads(result.stdout)["words"]
    ]
    assert words == [("在", 0, 1), ("1984", 2, 6), ("年。", 7, 8)]


def test_a_number_does_not_hide_a_long_gap(work):
    sample, _ = align(work, "bad " + "faded " * 9 + "egg", "bad 7 egg", *CLEANED)
    assert len(sample["gaps"]) == 1 and sample["words"][1]["confidence"] == 0


def test_an_unsure_model_keeps_every_word_of_a_complete_transcript(work):
    """The blank leads each token by 3 nats, so a fixed low price would skip them all."""
    rng, text = np.random.default_rng(0), " ".join(["bad cafe egg faded"] * 5)
    ids = [toy.TOKENS.index(token) for token in text]
    scores = rng.normal(0, 0.1, (3 * len(text), len(toy.TOKENS))) - 8
    scores[:, 0] = 0
    scores[np.arange(len(ids)) * 3 + 1, ids] = -3
    scores[1::30, :] = rng.normal(0, 0.1, scores[1::30].shape)  # and it guesses at some
    np.save(work / "scores.npy", scores)
    (work / "t.txt").write_text(text)
    sample = json.loads(run_cli("align", "scores.npy", "t.txt", *HEAR[2:], cwd=work).stdout)
    assert "gaps" not in sample and all(word["confidence"] for word in sample["words"])


def test_saved_scores_take_a_transcript_of_several_lines(work):
    np.save(work / "scores.npy", toy.logits(toy.levels("bad egg faded cafe a bee")))
    (work / "t.txt").write_text("Bad egg.\r\n\r\nA bee!\r\n")
    result = run_cli("align", "scores.npy", "t.txt", *HEAR[2:], *CLEANED, cwd=work)
    sample = json.loads(result.stdout)
    assert [word["text"] for word in sample["words"]] == ["Bad", "egg.", "A", "bee!"]
    assert positions(sample) == [0, 4, 19, 21] and "reads 'faded cafe'" in result.stderr


@pytest.mark.parametrize("seed", range(3))
def test_segments_hold_just_the_speech_of_their_text(work, seed):
    rng, spoken, lines, kept = np.random.default_rng(seed), "", [], []
    for _ in range(25):
        words = ["".join(rng.choice(list("abcdefg"), 5)) for _ in range(rng.integers(3, 15))]
        fate = rng.choice(["both", "spoken", "written"], p=[0.7, 0.2, 0.1])
        if fate != "written":
            spoken += "".join(f"{word} {PAUSE * rng.integers(1, 12)}" for word in words)
        if fate != "spoken":
            lines.append(" ".join(words).capitalize() + ".")
        kept += lines[-1].split() if fate == "both" else []
    wave = np.concatenate([np.full(16000, toy.LEVELS[3]), toy.wave(spoken)])
    soundfile.write(work / "talk.wav", wave, 16000, "FLOAT")
    row = {"audio_filepath": "talk.wav", "offset": 1, "text": "\n".join(lines)}
    (work / "m.jsonl").write_text(json.dumps(row))
    flags = "--write-segments", "s.jsonl", "--max-seconds", 2.5
    assert run_cli("align", "m.jsonl", *HEAR, *CLEANED, *flags, cwd=work).code == 0

    segments = segments_of(work)
    assert " ".join(segment["text"] for segment in segments) == " ".join(kept)
    for segment in segments:
        start, duration = segment["offset"], segment["duration"]
        classes = toy.logits(wave[round(16000 * start) :][80 : round(16000 * duration) : 160])
        read = re.sub(r"(.)\1+", r"\1", "".join(toy.TOKENS[id] for id in classes.argmax(axis=1)))
        assert read.replace("-", "").strip() == segment["text"].lower().rstrip(".")
        assert duration <= 2.5 and "." not in segment["text"][:-1]
    checked = run_cli("check", "s.jsonl", "--frame-ms", 10, *HEAR[2:], *CLEANED, cwd=work)
    assert checked.code == 0 and f"{len(segments)} samples" in checked.stdout


def test_a_long_line_is_cut_after_a_sentence_and_wrapped_prose_is_not_cut_at_its_line_ends(work):
    spoken = f"bad egg {PAUSE * 10}a {PAUSE * 20}cafe faded {PAUSE * 10}beef{PAUSE * 5}"
    flags = *CLEANED, "--write-segments", "s.jsonl", "--max-seconds", 1.5
    align(work, spoken, "Bad egg. A cafe\nfaded. Beef.", *flags)
    assert [each["text"] for each in segments_of(work)] == ["Bad egg.", "A cafe faded.", "Beef."]
    align(work, "bad egg a cafe" + PAUSE, "bad egg\na cafe", *flags)
    assert [each["text"] for each in segments_of(work)] == ["bad egg", "a cafe"]


def test_without_pauses_segments_are_long_and_end_with_sentences(work):
    flags = *CLEANED, "--write-segments", "s.jsonl", "--max-seconds", 1
    align(work, "bad egg " * 10, "bad egg " * 10, *flags)
    assert [len(each["text"].split()) for each in segments_of(work)] == [8, 8, 4]
    align(work, "bad egg cab " * 4, "Bad egg cab. " * 4, *flags)
    assert [each["text"] for each in segments_of(work)] == ["Bad egg cab. Bad egg cab."] * 2


def test_a_misread_word_is_left_out_with_the_fragment_that_it_cuts_off(work):
    flags = "--write-segments", "s.jsonl"
    align(work, "bad egg cafe feedage bee ", "bad egg cafe cabbcab bee", *flags)
    assert [each["text"] for each in segments_of(work)] == ["bad egg cafe"]


def test_a_fragment_beside_an_unspoken_word_is_kept_only_if_a_pause_ends_it(work):
    for pause, fragments in ("", []), (PAUSE * 20, ["bad"]):
        flags = *CLEANED, "--write-segments", "s.jsonl"
        align(work, f"bad {pause}egg cafe bee ", "bad 2 egg cafe bee", *flags)
        assert [each["text"] for each in segments_of(work)] == [*fragments, "egg cafe bee"]


def spell_numbers(text):
    return text.replace("42", "faded bee")


def test_a_number_that_cleaning_spells_out_is_never_cut(work):
    flags = "--normalize", f"{__name__}:spell_numbers", "--write-segments", "s.jsonl"
    sample, _ = align(work, f"bad faded {PAUSE * 99}bee egg ", "bad 42 egg", *flags)
    assert [word["text"] for word in sample["words"]] == ["bad", "42", "42", "egg"]
    assert [each["text"] for each in segments_of(work)] == ["bad 42 egg"]


def test_transcripts_of_other_samples_are_a_mismatch(work):
    rng = np.random.default_rng(0)
    texts = [" ".join("".join(rng.choice(list("abcdefg"), 5)) for _ in range(6)) for _ in range(13)]
    np.save(work / "scores.npy", np.stack([toy.logits(toy.levels(text)) for text in texts[1:]]))
    for labels, is_mismatch in (texts[:-1], True), (texts[1:], False):
        (work / "t.txt").write_text("\n".join(labels))
        report = run_cli("align", "scores.npy", "t.txt", *HEAR[2:], cwd=work).stderr
        assert ("labels-mismatch" in report) == is_mismatch


def test_recordings_with_one_stem_get_different_names_in_ctm(work):
    for folder in "ab":
        (work / folder).mkdir()
        soundfile.write(work / folder / "talk.wav", toy.wave("bad egg"), 16000, "FLOAT")
    rows = "1,a/talk.wav,0,0.1,bad", "2,b/talk.wav,0.12,0.22,egg", "3,a/talk.wav,0.12,0.22,egg"
    (work / "m.csv").write_text("\n".join(["id,audio,start,end,text", *rows]))
    lines = run_cli("align", "m.csv", *HEAR, "--format", "ctm", cwd=work).stdout.splitlines()
    assert [line.split()[:3:2] for line in lines] == [
        ["talk", "0.010"],
        ["b/talk.wav", "0.130"],
        ["talk", "0.130"],
    ]


def test_segments_never_replace_the_transcript(work):
    align(work, "bad egg", "bad egg")
    result = run_cli(
        "align", "talk.wav", "talk.txt", *HEAR, "--write-segments", "talk.txt", cwd=work
    )
    assert (result.code, (work / "talk.txt").read_text()) == (2, "bad egg")


def test_ctm_names_a_kaldi_recording_by_its_id(work):
    soundfile.write(work / "talk.wav", toy.wave("bad egg"), 16000, "FLOAT")
    (work / "data").mkdir()
    files = {
        "wav.scp": f"rec7 {work / 'talk.wav'}",
        "segments": "u rec7 0.12 0.22",
        "text": "u egg",
    }
    for name, line in files.items():
        (work / "data" / name).write_text(line + "\n")
    result = run_cli("align", "data", *HEAR, "--format", "ctm", cwd=work)
    assert result.stdout.split()[:3] == ["rec7", "1", "0.130"]


def test_segments_of_embedded_audio_are_refused_before_the_model_runs(work):
    soundfile.write(work / "talk.wav", toy.wave("bad egg"), 16000, "FLOAT")
    audio = {"bytes": (work / "talk.wav").read_bytes(), "path": None}
    pq.write_table(pa.table({"audio": [audio], "text": ["bad egg"]}), work / "m.parquet")
    (work / "never.py").write_text("def run(wave):\n    open('ran', 'w').close()\n")
    flags = "--model", "never:run", *HEAR[2:], "--write-segments", "s.jsonl"
    result = run_cli("align", "m.parquet", *flags, cwd=work)
    assert (result.code, "Extract the audio" in result.stderr) == (2, True)
    assert not (work / "ran").exists() and not (work / "s.jsonl").exists()


def test_a_transcript_of_a_small_part_of_the_recording_is_no_mismatch(work):
    rng = np.random.default_rng(1)
    words = ["".join(rng.choice(list("abcdefg"), 5)) for _ in range(200)]
    sample, report = align(work, " ".join(words), " ".join(words[-50:]))
    assert (len(sample["gaps"]), "labels-mismatch" in report) == (1, False)


def test_a_word_of_an_unspoken_sentence_is_not_placed_in_a_gap_that_also_has_it(work):
    spoken = "bad egg add feed add deed cabbaged add feed add deed faded cafe"
    sample, _ = align(work, spoken, "bad egg\ngag gaga cabbaged cc gaff\nfaded cafe")
    assert positions(sample) == [0, 4, spoken.index("faded"), spoken.index("cafe")]
    assert len(sample["gaps"]) == 1
