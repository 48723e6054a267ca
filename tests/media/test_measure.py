import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctcaudit.media import measure as measuring
from ctcaudit.media.cache import FILE_NAME
from ctcaudit.media.locate import find_base
from ctcaudit.media.measure import Measurer, measure
from ctcaudit.media.stored import ByteRange
from tests.media.clips import encode, picture, signal, write_wav


@pytest.fixture
def clips(tmp_path):
    return [str(write_wav(tmp_path / f"{n}.wav", 100 + n)) for n in range(300)]


@pytest.fixture
def opened(monkeypatch):
    """The sources whose bytes were read."""
    sources, blob = [], measuring.MediaBytes
    monkeypatch.setattr(
        measuring, "MediaBytes", lambda *args: sources.append(args[0]) or blob(*args)
    )
    return sources


def lengths(measurer, clips):
    return [found.samples for found in measurer.measure_all("audio", clips)]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("kind", ["audio", "image"])
def test_what_is_not_a_file_is_refused_without_waiting(kind, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "broken").symlink_to("nowhere")
    expected = {
        "pipe": ("unreadable-media", "pipe"),
        ".": ("unreadable-media", "folder"),
        "loop": ("unreadable-media", "loop"),
        "broken": ("missing-media", "broken link"),
        "gone": ("missing-media", "does not exist"),
        "pipe/below": ("missing-media", "does not exist"),
        "nul\0": ("missing-media", "file name"),
        "long" * 2000: ("missing-media", "file name"),
    }
    for name, (code, words) in expected.items():
        found = measure(kind, f"{tmp_path}/{name}")
        assert found.code == code
        assert words in found.problem


def test_urls_and_commands_are_left_alone(tmp_path):
    assert measure("audio", f"touch {tmp_path}/ran |").code == "length-unknown"
    assert not (tmp_path / "ran").exists()
    clip = write_wav(tmp_path / "a.wav", 100)
    assert measure("audio", clip.as_uri()).code == "length-unknown"


@pytest.mark.parametrize("decode", [False, True])
def test_a_span_of_a_file(decode, tmp_path):
    parts = [b"x" * 512, encode(signal(), "FLAC"), encode(signal(9000), "OGG"), picture()]
    (tmp_path / "all").write_bytes(b"".join(parts))
    path = str(tmp_path / "all")
    flac, ogg, png = (ByteRange(path, sum(map(len, parts[:n])), len(parts[n])) for n in (1, 2, 3))
    assert measure("audio", flac, decode).samples == 48_123
    assert measure("audio", ogg, decode).samples == 9000
    assert measure("image", png, decode).width == 400
    assert measure("image", png._replace(size=png.size + 1), decode).code == "truncated-media"


@pytest.mark.parametrize("workers", [None, 1, 7])
def test_workers_keep_the_order(workers, clips):
    done = []
    assert lengths(Measurer(workers=workers, advance=done.append), clips) == [*range(100, 400)]
    assert sum(done) == pytest.approx(1)


def test_a_slow_disk_gets_more_threads(clips, monkeypatch):
    threads, blob = set(), measuring.MediaBytes

    def slow(*args):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        return blob(*args)

    monkeypatch.setattr(measuring, "MediaBytes", slow)
    assert lengths(Measurer(), clips) == [*range(100, 400)]
    assert len(threads) > 2


def test_stopping_ends_the_work(clips, opened):
    measurer = Measurer(workers=1, advance=lambda _: measurer.stop.set())
    with pytest.raises(KeyboardInterrupt):
        measurer.measure_all("audio", clips)
    assert len(opened) < 100


def test_a_second_run_reads_only_what_changed(clips, opened, tmp_path):
    measurer = Measurer(cache=tmp_path)
    first = measurer.measure_all("audio", clips)
    opened.clear()
    assert measurer.measure_all("audio", clips) == first
    assert opened == []
    before = os.stat(clips[0])
    write_wav(tmp_path / "0.wav", 7)
    os.utime(clips[0], ns=(before.st_atime_ns, before.st_mtime_ns))  # only the size tells
    write_wav(tmp_path / "1.wav", 101, rate=8000)
    os.utime(clips[1], ns=(0, 0))  # only the time tells
    os.remove(clips[2])
    changed = measurer.measure_all("audio", clips)
    assert (changed[0].samples, changed[1].rate, changed[2].code) == (7, 8000, "missing-media")
    assert opened == clips[:3]


def test_a_cached_header_does_not_stand_in_for_decoding(tmp_path):
    (tmp_path / "a.wav").write_bytes(encode(signal(900) * 0))
    for decode, silent in [(False, ()), (True, ((0, 900),)), (True, ((0, 900),))]:
        [found] = Measurer(decode, cache=tmp_path).measure_all("audio", [str(tmp_path / "a.wav")])
        assert found.silent == silent


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"junk" * 2000,
        lambda content: content[: len(content) // 2],
        lambda content: content[:5000] + b"\xff" * 9000 + content[14_000:],
        lambda content: content.replace(b"entry BLOB", b"other BLOB"),
    ],
)
def test_a_damaged_cache_is_rebuilt(damage, clips, opened, tmp_path):
    measurer = Measurer(cache=tmp_path)
    lengths(measurer, clips)
    content = (tmp_path / FILE_NAME).read_bytes()
    assert damage(content) != content
    (tmp_path / FILE_NAME).write_bytes(damage(content))
    assert lengths(measurer, clips) == [*range(100, 400)]
    opened.clear()
    assert lengths(measurer, clips) == [*range(100, 400)]
    assert opened == []


def test_runs_share_a_cache(clips, opened, tmp_path):
    notices = []
    measurer = Measurer(cache=tmp_path, notice=notices.append)
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda n: lengths(measurer, clips[n * 30 :]), range(6)))
    assert runs == [[*range(100 + n * 30, 400)] for n in range(6)]
    opened.clear()
    lengths(measurer, clips)
    assert opened == notices == []


def test_a_locked_cache_does_not_stop_the_run(clips, tmp_path, monkeypatch):
    monkeypatch.setattr("ctcaudit.util.store.LOCK_SECONDS", 0)
    other, notices = sqlite3.connect(tmp_path / FILE_NAME), []
    other.execute("BEGIN EXCLUSIVE")
    assert lengths(Measurer(cache=tmp_path, notice=notices.append), clips) == [*range(100, 400)]
    assert "without the cache" in notices[0]
    other.close()


@pytest.mark.parametrize("absent", [0, 2000])
def test_a_git_lfs_pointer_locates_the_folder_but_is_not_a_found_file(tmp_path, absent):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.wav").write_text("version https://git-lfs.github.com/spec/v1\n")
    paths = [*(f"gone/{number}.wav" for number in range(absent)), "a.wav", "b.wav"]
    bases = [tmp_path, tmp_path / "data"]
    locator = find_base(paths, bases, [""], [])
    assert (locator.base, locator.found_file) == (str(bases[1]), None)
    (tmp_path / "data/b.wav").write_bytes(encode(signal(9)))
    assert find_base(paths, bases, [""], []).found_file == str(tmp_path / "data/b.wav")
