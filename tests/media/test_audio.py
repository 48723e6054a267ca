import io
import sys
from contextlib import suppress

import numpy as np
import pytest
import soundfile

from ctcaudit.errors import InputError
from ctcaudit.media.audio import load_audio
from ctcaudit.media.measure import measure
from tests.media.clips import SAMPLES, encode, encode_with_ffmpeg, picture, signal

FORMATS = [
    ("WAV", "PCM_16"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("WAV", "ULAW"),
    ("WAV", "IMA_ADPCM"),
    ("WAV", "GSM610"),
    ("WAVEX", "PCM_32"),
    ("RF64", "PCM_16"),
    ("W64", "PCM_16"),
    ("AIFF", "PCM_16"),
    ("AU", "PCM_16"),
    ("NIST", "PCM_16"),
    ("FLAC", "PCM_16"),
    ("FLAC", "PCM_24"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]
BOTH_MODES = pytest.mark.parametrize("decode", [False, True], ids=["header", "full"])


def decoded_by_soundfile(content):
    with soundfile.SoundFile(io.BytesIO(content)) as sound:
        return sound.read(1 << 20, "float32")


def decoded_by_ffmpeg(content):
    av = pytest.importorskip("av")
    with av.open(io.BytesIO(content)) as container:
        return sum(frame.samples for frame in container.decode(audio=0))


def assert_whole(content, samples, decode, rate=16_000):
    found = measure("audio", content, decode)
    assert (found.samples, found.rate, found.problem) == (samples, rate, "")


def without_xing(content):
    return content[content.index(content[:2], content.index(b"Xing") + 150) :]


def flac_without_total(content):
    return content[:21] + bytes([content[21] & 0xF0, 0, 0, 0, 0]) + content[26:]


@BOTH_MODES
@pytest.mark.parametrize(("format", "subtype"), [*FORMATS, ("CAF", None), ("VOC", None)])
def test_a_whole_file_has_the_length_that_decoding_gives(format, subtype, decode, tmp_path):
    content = encode(signal(), format, subtype)
    (tmp_path / "clip.raw").write_bytes(content)  # the name says nothing
    assert_whole(str(tmp_path / "clip.raw"), len(decoded_by_soundfile(content)), decode)


@BOTH_MODES
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.99])
@pytest.mark.parametrize(("format", "subtype"), FORMATS)
def test_a_cut_file_is_truncated(format, subtype, kept, decode):
    content = encode(signal(), format, subtype)
    assert measure("audio", content[: int(len(content) * kept)], decode).code == "truncated-media"


def test_a_cut_wav_keeps_its_true_length():
    content = encode(signal())
    found = measure("audio", content[: len(content) // 2])
    assert found.samples == 24_050
    assert "3.008 s (48,123 samples), but it holds 1.503 s (24,050)" in found.problem


def test_every_cut_of_a_flac_is_caught():
    content = encode(signal(9000) / 1000, "FLAC")
    for size in [*range(4, len(content), 37), len(content) - 1, len(content) - 2]:
        assert measure("audio", content[:size]).code == "truncated-media", size


@pytest.mark.parametrize("format", ["WAV", "FLAC", "MP3"])
def test_random_files_match_soundfile(format):
    random = np.random.default_rng(1)
    for _ in range(25):
        rate = int(random.choice([8000, 11025, 16000, 22050, 44100, 48000]))
        data = signal(int(10 ** random.uniform(0, 4.7)), int(random.integers(1, 3)))
        content = encode(data * random.choice([0, 0.001, 1]), format, rate=rate)
        assert_whole(content, len(decoded_by_soundfile(content)), False, rate)


def test_a_flac_with_thousands_of_frames():
    content = encode(np.zeros(4096 * 2100 + 5, np.int16), "FLAC")
    assert_whole(content, 4096 * 2100 + 5, False)


@BOTH_MODES
@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000])
def test_a_streamed_wav_takes_its_length_from_the_file(size, decode):
    content, field = encode(signal()), size.to_bytes(4, "little")
    assert_whole(content[:4] + field + content[8:40] + field + content[44:], SAMPLES, decode)


@BOTH_MODES
def test_a_wav_of_which_soundfile_reads_nothing_is_unreadable(decode):
    content = encode(signal())
    unsized = content[:40] + bytes(4) + content[44:]
    assert len(decoded_by_soundfile(unsized)) == 0
    assert "soundfile reads no samples" in measure("audio", unsized, decode).problem
    note = b"JUNK\x0c\0\0\0metadata\0\0\0\0"
    assert_whole(content[:36] + note + content[36:], SAMPLES, decode)


def test_chunks_around_the_data_are_not_samples():
    content = encode(signal(100))
    extra = b"LIST" + (5001).to_bytes(4, "little") + bytes(5002)
    assert_whole(content[:36] + extra + content[36:] + extra, 100, False)
    assert_whole(encode(signal(0)) + extra, 0, False)


@BOTH_MODES
def test_a_flac_without_a_total(decode):
    content = flac_without_total(encode(signal(), "FLAC"))
    with pytest.raises((ValueError, RuntimeError, MemoryError)):
        soundfile.read(io.BytesIO(content))
    assert "soundfile fails" in measure("audio", content, decode).problem
    assert measure("audio", content[:-500], decode).code == "truncated-media"


@BOTH_MODES
@pytest.mark.parametrize("format", ["FLAC", "MP3", "OGG"])
@pytest.mark.parametrize("tag", [b"TAG" + bytes(125), b"APETAGEX" + b"\xff\xf8x" * 3000], ids=len)
def test_tags_around_the_audio_do_not_count(format, tag, decode):
    before = b"" if format == "OGG" else b"ID3\4\0\0\0\0\x40\0" + b"\xff" * 8192
    content = before + encode(signal(), format) + tag
    assert_whole(content, SAMPLES, decode)
    assert len(load_audio(content, (1.0, np.inf))[0]) == SAMPLES - 16_000


TAG = b"ID3\3\0\0\0\0\1\0" + bytes(128)
TAG_WITH_FOOTER = b"ID3\4\0\x10\0\0\1\0" + bytes(128) + b"3DI\4\0\x10\0\0\1\0"


@BOTH_MODES
@pytest.mark.parametrize(
    "before", [TAG * 2, TAG_WITH_FOOTER, TAG + bytes(3000), TAG + bytes(9) + TAG], ids=len
)
def test_a_cut_shows_behind_any_tags(before, decode, tmp_path):
    content, path = before + encode(signal(), "MP3"), tmp_path / "clip.mp3"
    path.write_bytes(content)
    assert_whole(str(path), len(soundfile.read(path)[0]), decode)
    path.write_bytes(content[:-2000])
    assert len(soundfile.read(path)[0]) < SAMPLES
    assert measure("audio", str(path), decode).code == "truncated-media"


def test_damage_that_stops_soundfile_is_found_in_an_mp3_without_xing():
    content = without_xing(encode(signal(), "MP3"))
    damaged = content[:4000] + bytes(2500) + content[6500:]
    with pytest.raises(soundfile.LibsndfileError):
        decoded_by_soundfile(damaged)
    assert measure("audio", damaged, decode=True).code == "unreadable-media"


def test_holes_at_which_soundfile_stops_early_are_found():
    content, stops = encode_with_ffmpeg(signal(), "mp3", "libmp3lame", write_xing="0"), 0
    for start in range(1000, 6000, 7):
        damaged = content[:start] + content[start + 1234 :]
        with suppress(soundfile.LibsndfileError):
            if len(decoded_by_soundfile(damaged)) < SAMPLES / 2:
                stops += 1
                assert measure("audio", damaged, decode=True).code == "unreadable-media", start
    assert stops


def test_every_small_cut_of_a_compressed_wav_is_caught():
    content = encode(signal(), "WAV", "IMA_ADPCM")
    assert {measure("audio", content[:-cut]).code for cut in range(1, 99)} == {"truncated-media"}


@BOTH_MODES
@pytest.mark.parametrize("loud", [slice(0, 8000), slice(-8000, None)], ids=["start", "end"])
def test_an_mp3_without_xing_is_counted_unless_soundfile_stops_early(loud, decode):
    pytest.importorskip("av")
    data = np.zeros((SAMPLES, 1), np.float32)
    data[loud] = signal(8000)
    content = without_xing(encode(data, "MP3", bitrate_mode="VARIABLE", compression_level=0.1))
    assert soundfile.info(io.BytesIO(content)).frames != 49_536
    if len(decoded_by_soundfile(content)) < 40_000:
        assert "soundfile stops after" in measure("audio", content, decode).problem
    else:
        assert_whole(content, 49_536, decode)
    assert len(load_audio(content)[0]) == decoded_by_ffmpeg(content) == 49_536


@BOTH_MODES
def test_without_pyav_such_an_mp3_has_the_length_that_soundfile_reads(decode, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    data = np.concatenate([np.zeros((40_000, 1), np.float32), signal(8123)])
    content = without_xing(encode(data, "MP3", bitrate_mode="VARIABLE", compression_level=0.1))
    assert soundfile.info(io.BytesIO(content)).frames > 49_536
    assert_whole(content, len(decoded_by_soundfile(content)), decode)


def test_mp3_files_joined_end_to_end_have_the_length_that_soundfile_reads():
    content = encode(signal(), "MP3") * 2
    assert_whole(content, len(decoded_by_soundfile(content)), False)


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        *[("ipod", "aac"), ("webm", "libopus"), ("matroska", "flac"), ("mp3", "libmp3lame")],
        *[("wav", "libmp3lame"), ("wav", "pcm_s24le"), ("flac", "flac"), ("ogg", "flac")],
        *[("adts", "aac"), ("mp2", "mp2"), ("ac3", "ac3"), ("wv", "wavpack"), ("asf", "wmav2")],
    ],
)
@BOTH_MODES
def test_files_written_by_ffmpeg(format, codec, decode):
    content = encode_with_ffmpeg(signal(), format, codec, 48_000)
    assert_whole(content, decoded_by_ffmpeg(content), decode, 48_000)
    if format not in ("adts", "mp2", "ac3", "wv", "asf"):  # there a cut need not show
        assert measure("audio", content[: len(content) // 2], decode).code == "truncated-media"


def test_without_pyav_the_finding_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    found = measure("audio", b"\0\0\0\x10ftypM4A \0\0\0\0")
    assert found.code == "length-unknown"
    assert "M4A" in found.problem and "PyAV" in found.problem


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (picture(), "is an image"),
        (b"#EXTM3U\n#EXTINF:1,\nother.mp3\n", "not audio"),
        (np.random.default_rng(0).bytes(100_000), "not audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_named(content, words):
    found = measure("audio", content)
    assert found.code == "unreadable-media"
    assert words in found.problem


def test_decoding_finds_dead_signal():
    data = signal(600_000)
    data[250_000:300_000] = 0  # spans two decoded blocks
    data[-1000:] = 0
    data[400_000:400_003] = [[np.nan], [np.inf], [np.nan]]
    found = measure("audio", encode(data, "WAV", "FLOAT"), decode=True)
    assert found.silent == ((250_000, 300_000), (599_000, 600_000))
    assert found.not_finite == ((400_000, 400_003),)
    assert measure("audio", encode(np.zeros(10)), decode=True).silent == ((0, 10),)


def test_decoding_finds_damage_inside_a_flac():
    content = bytearray(encode(signal(), "FLAC"))
    content[30_000:30_100] = bytes(100)
    assert measure("audio", bytes(content)).code == ""
    assert measure("audio", bytes(content), decode=True).code != ""


def test_an_intact_mp3_is_read_in_silence(capfd):
    content = encode(signal(600_000), "MP3")
    assert measure("audio", content) == measure("audio", content, True)._replace(digest="")
    np.testing.assert_array_equal(
        load_audio(content, (20, 21))[0], decoded_by_soundfile(content)[320_000:336_000]
    )
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("format", "subtype"), [("WAV", "FLOAT"), ("FLAC", None), ("OGG", None)])
def test_load_audio_gives_a_mono_segment(format, subtype):
    content = encode(signal(channels=2), format, subtype)
    expected = decoded_by_soundfile(content).mean(axis=1)
    whole, rate = load_audio(content)
    assert (whole.dtype, rate) == (np.float32, 16_000)
    np.testing.assert_allclose(whole, expected, atol=1e-6)
    np.testing.assert_allclose(load_audio(content, (1, 1.5))[0], expected[16_000:24_000], atol=1e-6)
    np.testing.assert_allclose(load_audio(content, (3, np.inf))[0], expected[48_000:], atol=1e-6)
    assert len(load_audio(content, (9, 10))[0]) == 0


def test_load_audio_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.wav does not exist"):
        load_audio(str(tmp_path / "gone.wav"))


def test_load_audio_gives_one_side_of_a_call():
    content = encode(data := signal(channels=2), "WAV", "FLOAT")
    np.testing.assert_array_equal(load_audio(content, channel=1)[0], data[:, 1])
    with pytest.raises(InputError, match="has no channel 2"):
        load_audio(content, channel=2)


def test_the_digest_follows_the_samples_and_not_the_container():
    data = (signal() * 30_000).astype(np.int16)
    contents = encode(data), encode(data, "FLAC"), encode(data[::-1]), encode(data, rate=8000)
    wav, flac, *others = (measure("audio", content, decode=True).digest for content in contents)
    assert wav == flac
    assert len({wav, *others}) == 3
    assert measure("audio", contents[0]).digest == ""


@pytest.mark.skipif(sys.platform == "win32", reason="C's stderr cannot be replaced there")
def test_what_the_decoder_prints_about_a_damaged_mp3_is_hidden(capfd):
    content = encode(signal(), "MP3")
    damaged = content[:4000] + bytes(300) + content[4300:]
    measure("audio", damaged, decode=True)
    assert capfd.readouterr().err == ""
    decoded_by_soundfile(damaged)
    assert capfd.readouterr().err


def test_a_video_without_sound_is_named():
    av, file = pytest.importorskip("av"), io.BytesIO()
    with av.open(file, "w", format="mpeg") as movie:
        stream = movie.add_stream("mpeg1video", rate=25, width=32, height=32)
        for _ in range(30):
            movie.mux(stream.encode(av.VideoFrame(32, 32, "yuv420p")))
        movie.mux(stream.encode())
    found = measure("audio", file.getvalue())
    assert found.problem == "is a video with no audio track"
    assert "--media skip" in found.hint
    assert measure("image", file.getvalue()).problem == "is a video, not an image"
