"""`score` with functions and ONNX files, on lines, crops and recordings."""

import base64
import io
import json
import re
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

from ctcaudit.inference.runners.runner import Output, recognize
from tests.commands.score import toy_models as toy
from tests.support import run_cli

READ, HEAR = (f"{toy.__name__}:{name}" for name in ("read", "hear"))
VOCAB = ("--vocab", "vocab.json")
CUDA = "CUDAExecutionProvider"
WORDS = ["bad", "cafe", "egg", "fade", "cab", "deaf", "age"]
TEXTS = [" ".join(np.random.default_rng(n).choice(WORDS, 6)) + " bead cage" for n in range(12)]
LABELS = [text.replace("bead", "beed") if n == 5 else text for n, text in enumerate(TEXTS)]
FAULT_FRAME = 1 + 3 * TEXTS[5].index("bead")


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tokens = ["<blank>", *toy.TOKENS[1:]]
    (tmp_path / "vocab.json").write_text(json.dumps({t: id for id, t in enumerate(tokens)}))
    return tmp_path


def write(folder, header, rows):
    (folder / "m.csv").write_text("\n".join([header, *(",".join(map(str, r)) for r in rows)]))


def write_lines(folder, labels=LABELS, texts=TEXTS, height=8):
    for n, text in enumerate(texts):
        toy.line(text, height).save(folder / f"{n}.png")
    write(folder, "image,text", [(f"{n}.png", label) for n, label in enumerate(labels)])


def write_clips(folder):
    for n, text in enumerate(TEXTS):
        soundfile.write(folder / f"{n}.wav", toy.wave(text), 16000, "FLOAT")
    write(folder, "audio,text", [(f"{n}.wav", label) for n, label in enumerate(LABELS)])


def png(text):
    toy.line(text).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def score(folder, model, *flags, manifest="m.csv"):
    return run_cli("score", manifest, "--model", model, "--json", *flags, cwd=folder).json


def the_span(report):
    """That of the one planted fault, which is all that may be found."""
    [finding] = report["findings"]
    [span] = finding["spans"]
    assert (finding["code"], finding["index"], finding["decoded"]) == ("suspect-label", 5, TEXTS[5])
    assert (span["label"], span["decoded"]) == ("beed", "bead")
    assert finding["misfit"] < report["summary"]["threshold"]
    return span


def test_a_function_reads_lines(work):
    write_lines(work)
    span = the_span(score(work, READ, *VOCAB))
    assert (span["start_pixel"], span["end_pixel"]) == (4 * FAULT_FRAME, 4 * (FAULT_FRAME + 11))
    assert not list(work.rglob("*.npy")) and not list(work.rglob("*.sqlite"))


def test_a_suspect_is_given_as_the_dataset_has_it(work):
    written = [label.title().replace(" Be", "; ¿Be") + "!" for label in LABELS]
    write_lines(work, written)
    flags = "--normalize", "lower", "--unknown", "drop", "--select", "suspect-label"
    report = score(work, READ, *VOCAB, *flags)
    span, [finding] = the_span(report), report["findings"]
    assert finding["text"] == written[5]
    assert span["text"] == written[5][span["start_char"] : span["end_char"]] == "Beed"


def test_labels_in_another_case_are_one_finding_whose_hint_works(work):
    write_lines(work, [label.upper() for label in LABELS])
    [finding] = score(work, READ, *VOCAB, "--unknown", "drop", "--ignore", "unknown-token")[
        "findings"
    ]
    assert (finding["code"], finding["cause"]) == ("labels-mismatch", "letter-case")
    the_span(score(work, READ, *VOCAB, *re.search(r"--normalize \w+", finding["hint"])[0].split()))


def test_decisions_lead_to_a_corrected_manifest_that_passes(work):
    write_lines(work)
    flags = *VOCAB, "--fail-on", "warning"
    [suspect] = score(work, READ, *flags, "--write-rejected", "rejected.csv")["findings"]
    assert (work / "rejected.csv").read_text().splitlines()[1:] == [f"5.png,{LABELS[5]}"]
    decision = [5, suspect["id"], "m.csv", 7, "suspect-label", "correct", LABELS[5], TEXTS[5]]
    header = "index,id,file,line,codes,decision,label,correction"
    (work / "d.csv").write_text(f"{header}\n{','.join(map(str, decision))}\n")
    assert (
        score(work, READ, *flags, "--decisions", "d.csv", "--write-clean", "c.csv")["findings"]
        == []
    )
    assert (work / "c.csv").read_text() == (work / "m.csv").read_text().replace("beed", "bead")


def test_ids_that_windows_reserves_are_escaped(work):
    write_lines(work)
    ids = ["CON", "nul.1", "com1", "console"]
    write(work, "id,image,text", [(id, f"{n}.png", TEXTS[n]) for n, id in enumerate(ids)])
    score(work, READ, *VOCAB, "--save-logits", "out")
    names = {path.stem for path in work.glob("out/*.npy")}
    assert names == {"%43ON", "%6Eul.1", "%63om1", "console"}


def test_a_function_hears_clips(work):
    write_clips(work)
    span = the_span(score(work, HEAR, *VOCAB))
    assert span["start_seconds"] == pytest.approx(FAULT_FRAME / 100)


def test_the_model_and_the_preview_get_the_channel_that_a_manifest_names(work):
    soundfile.write(work / "a.wav", np.c_[toy.wave("cab fade"), toy.wave("egg deaf")], 16000)
    write(work, "ID,duration,wav,channel,wrd", [("a", 0.25, "a.wav", "B", "cab fade")])
    assert score(work, HEAR, *VOCAB)["findings"][0]["decoded"] == "egg deaf"
    run_cli("score", "m.csv", "--model", HEAR, *VOCAB, "-o", "r.html", cwd=work)
    [copy] = re.findall(r"data:audio/wav;base64,([^\"]+)", (work / "r.html").read_text())
    played, _ = soundfile.read(io.BytesIO(base64.b64decode(copy)))
    assert played == pytest.approx(toy.wave("egg deaf"), abs=1e-3)


def test_a_given_threshold_goes_by_the_misfit_alone(work):
    write_lines(work)
    report = score(work, READ, *VOCAB, "--threshold", 2)
    assert report["findings"] == []
    assert any("add --span-threshold" in note for note in report["notes"])
    [finding] = score(work, READ, *VOCAB, "--threshold", 0.1)["findings"]
    assert finding["spans"][0]["label"] == "beed"


def test_a_given_span_threshold_holds_beside_either_threshold_on_the_misfit(work):
    write_lines(work)  # the fault costs 10 in each of its two frames
    the_span(score(work, READ, *VOCAB, "--threshold", 2, "--span-threshold", 19))
    assert score(work, READ, *VOCAB, "--span-threshold", 21)["findings"] == []
    assert "above 0" in score(work, READ, *VOCAB, "--span-threshold", 0)["error"]["hint"]


def test_one_character_is_enough_in_an_image_though_the_model_hesitates(work):
    write_lines(work)
    for n in range(4):  # the first letter becomes nearly the next one
        pixels = np.array(toy.line(TEXTS[n]))
        pixels[:, 4:12] += 14
        Image.fromarray(pixels).save(work / f"{n}.png")
    the_span(score(work, READ, *VOCAB, "--save-logits", "out"))
    saved = ("loss", "out", "out/labels.txt", *VOCAB, "--tokenizer", "ids", "--json")
    report = run_cli(*saved, "--rank", cwd=work).json
    [advice] = re.findall(r"(--span-threshold \S+), .* 1 more sample", "\n".join(report["notes"]))
    assert report["findings"] == []
    the_span(run_cli(*saved, *advice.split(), cwd=work).json)


def test_loss_and_explain_find_the_same_span_in_saved_logits(work):
    write_lines(work)
    span = the_span(score(work, READ, *VOCAB, "--save-logits", "out"))
    for key in "start_pixel", "end_pixel", "text", "start_char", "end_char":
        del span[key]
    saved = ("out", "out/labels.txt", *VOCAB, "--tokenizer", "ids")
    assert the_span(run_cli("loss", *saved, "--rank", "--json", cwd=work).json) == span
    explained = run_cli("explain", *saved, "--sample", 5, "--json", cwd=work).json
    assert explained["spans"] == [pytest.approx(span)]
    assert "Where they disagree" in run_cli("explain", *saved, "--sample", 5, cwd=work).stdout


@pytest.mark.parametrize("layout", ["table", "page", "alto"])
def test_lines_are_cut_out_of_their_page(work, layout):
    page, boxes = Image.new("L", (700, 130), 255), []
    for n, text in enumerate(TEXTS):
        page.paste(line := toy.line(text), (7 + n, 10 * n))
        boxes.append((7 + n, 10 * n, *line.size, LABELS[n]))
    page.save(work / "p.png")
    write(work, "image,x,y,width,height,text", [("p.png", *box) for box in boxes])
    lines = "".join(
        f'<TextLine HPOS="{x}" VPOS="{y}" WIDTH="{w}" HEIGHT="{h}"><String CONTENT="{text}"/>'
        f'<Coords points="{x},{y} {x + w},{y + h}"/><TextEquiv><Unicode>{text}</Unicode>'
        "</TextEquiv></TextLine>"
        for x, y, w, h, text in boxes
    )
    (work / "page.xml").write_text(f'<PcGts><Page imageFilename="p.png">{lines}</Page></PcGts>')
    image = "<sourceImageInformation><fileName>p.png</fileName></sourceImageInformation>"
    (work / "alto.xml").write_text(f"<alto><Description>{image}</Description>{lines}</alto>")
    manifest = "m.csv" if layout == "table" else f"{layout}.xml"
    assert the_span(score(work, READ, *VOCAB, manifest=manifest))["start_pixel"] == 4 * FAULT_FRAME


def test_media_inside_tars_and_parquet(work):
    with tarfile.open(work / "m.tar", "w") as archive:
        for n, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
            for name, content in ((f"{n}.png", png(text)), (f"{n}.txt", label.encode())):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    images = [{"bytes": png(text), "path": f"{n}.png"} for n, text in enumerate(TEXTS)]
    pq.write_table(pa.table({"image": images, "text": LABELS}), work / "m.parquet")
    for manifest in ("m.tar", "m.parquet"):
        the_span(score(work, READ, *VOCAB, manifest=manifest))


def test_a_row_that_cannot_be_scored_gets_one_error(work):
    toy.line("bad").save(work / "p.png")
    (work / "cut.png").write_bytes(png("bad")[:50])
    rows = [("p.png", 0, 0), ("p.png", "", 0), ("p.png", 900, 0), ("gone.png", 0, 0)]
    rows += [("cut.png", 0, 0), ("s3://bucket/p.png", 0, 0)]
    write(work, "image,x,y,width,height,text", [(*row, 40, 8, "bad") for row in rows])
    report = score(work, READ, *VOCAB, "--ignore", "duplicate-id")
    assert [(each["index"], each["code"]) for each in report["findings"]] == [
        (1, "not-scored"),
        (2, "not-scored"),
        (3, "missing-media"),
        (4, "truncated-media"),
        (5, "not-scored"),
    ]


def test_a_model_that_fails_on_one_line_goes_on_to_the_others(work):
    write_lines(work, ["bad", *TEXTS], ["bad", *TEXTS])
    report = score(work, f"{READ}_wide", *VOCAB)
    [finding] = report["findings"]
    assert (finding["index"], finding["code"], report["summary"]["scored"]) == (0, "not-scored", 12)
    assert "too narrow" in finding["message"]


def test_reversed_labels_are_ranked_that_way(work):
    write_lines(work, texts=[text[::-1] for text in TEXTS])
    for _ in range(2):
        report = score(work, READ, *VOCAB, "--save-logits", "out")
        assert the_span(report)["start_char"] == LABELS[5].index("beed")
        assert report["summary"]["reversed"] and any("reversed" in n for n in report["notes"])
    flags = (*VOCAB, "--tokenizer", "ids", "--rank", "--json")
    the_span(run_cli("loss", "out", "out/labels.txt", *flags, cwd=work).json)


def test_one_reversed_label_among_others_is_a_fault(work):
    write_lines(work, [TEXTS[0][::-1], *TEXTS[1:]])
    report = score(work, READ, *VOCAB)
    assert [each["index"] for each in report["findings"]] == [0]
    assert "reversed" not in report["summary"]


def test_a_long_recording_is_heard_in_windows(work):
    spoken = " ".join(np.random.default_rng(0).choice(WORDS, 400))
    pause = np.zeros(16000 * 250, np.float32)
    wave = np.concatenate([toy.wave(spoken), pause, toy.wave(" bead cage")])
    soundfile.write(work / "long.wav", wave, 16000)
    write(work, "audio,text", [("long.wav", f"{spoken} dab cage")])
    toy.heard.clear()
    report = score(work, HEAR, *VOCAB)
    assert max(toy.heard) == 30 * 16000
    assert report["samples"][0]["frames"] == len(wave) // toy.SAMPLES
    [span] = report["findings"][0]["spans"]
    assert span["decoded"] == "bead"
    assert span["end_seconds"] == pytest.approx(len(wave) / 16000 - 0.16, abs=0.02)


@pytest.mark.parametrize("samples", [300_001, 318_003, 318_020, 333_333])
def test_windows_give_each_frame_once_and_with_context(samples):
    class Positions:
        """A frame of 25 samples every 20 holds its position, and the samples around it."""

        sample_rate = 1000

        def run(self, inputs):
            [wave] = inputs
            starts = wave[: len(wave) - 24 : 20]
            return [Output(np.c_[starts, starts - wave[0], wave[-1] - starts], 0.02)]

    [(frames, step)] = recognize(Positions(), [np.arange(samples)])
    assert (frames[:, 0].tolist(), step) == (list(range(0, samples - 24, 20)), 0.02)
    assert frames[150:-150, 1:].min() >= 3000


def test_a_cluster_gives_the_same_report(work):
    pytest.importorskip("distributed")
    write_lines(work)
    here = score(work, READ, *VOCAB, "--device", "cpu")
    assert (
        score(work, READ, *VOCAB, "--device", "cpu", "--scheduler", "local", "--workers", 1) == here
    )


def test_a_workers_prints_stay_out_of_stdout(work, capfd):
    pytest.importorskip("distributed")
    write_lines(work)
    score(work, f"{READ}_aloud", *VOCAB, "--scheduler", "local", "--workers", 1)
    printed = capfd.readouterr()
    assert ("reading" in printed.out, "reading" in printed.err) == (False, True)


def test_the_loss_is_computed_on_the_gpu_that_the_model_runs_on(work, monkeypatch):
    from ctcaudit.ctc.devices import cpu_backend

    class Gpu:
        def compute(self, batch):
            computed.append(len(batch))
            return cpu_backend(1, print).compute(batch)

    computed = []
    monkeypatch.setattr(
        "ctcaudit.inference.scoring.verified_gpu", lambda index, _: {1: Gpu()}[index]
    )
    write_lines(work)
    the_span(score(work, READ, *VOCAB))
    assert computed == []
    the_span(score(work, READ, *VOCAB, "--device", "cuda:1"))
    assert sum(computed) >= len(TEXTS)


def test_what_is_wrong_with_a_function_is_explained(work):
    def error(model, *flags):
        return " ".join(score(work, model, *flags)["error"][key] for key in ("message", "hint"))

    write_lines(work)
    assert "ValueError: no weights" in error(f"{toy.__name__}:fail", *VOCAB)
    assert "cannot be imported" in error("no_such_module:read", *VOCAB)
    assert "as in model:read." in error("model.py:read", *VOCAB)
    (work / "a_script.py").write_text("raise SystemExit(0)")
    assert "the module exits" in error("a_script:read", *VOCAB)
    assert "SystemExit" in error(f"{toy.__name__}:leave", *VOCAB)
    assert "a tuple, not the scores alone" in error(f"{READ}_with_length", *VOCAB)
    assert "Give --vocab" in error(READ)
    assert "Give --input probs" in error(f"{READ}_probabilities", *VOCAB)
    the_span(score(work, f"{READ}_probabilities", *VOCAB, "--input", "probs"))
    assert "negative" in error(READ, *VOCAB, "--input", "probs")
    assert "classes by frames" in error(f"{READ}_transposed", *VOCAB)
    (work / "short.json").write_text('{"<blank>": 0, "a": 1}')
    assert "gives 9 classes" in error(READ, "--vocab", "short.json")


class TestOnnx:
    @pytest.fixture(autouse=True)
    def _runtime(self):
        pytest.importorskip("onnx")
        pytest.importorskip("onnxruntime")

    def test_a_paddle_file_needs_no_flag_and_its_results_are_kept(self, work):
        toy.save_onnx(work / "m.onnx", ["N", 3, "H", "W"], paddle=True)
        write_lines(work, height=48)
        for n in range(len(TEXTS)):  # only blue holds the text
            blue = Image.open(work / f"{n}.png")
            Image.merge("RGB", [Image.new("L", blue.size)] * 2 + [blue]).save(work / f"{n}.png")
        first, second = (
            run_cli("score", "m.csv", "--model", "m.onnx", "--json", cwd=work) for _ in range(2)
        )
        assert the_span(first.json)["start_pixel"] == 4 * FAULT_FRAME
        assert second.stdout == first.stdout
        assert "12 of 12 results came from" in second.stderr

    @pytest.mark.parametrize("shape", [["N", 1, "H", "W"], [1, "H", "W", 3]])
    def test_another_file_is_never_guessed_at(self, work, shape):
        toy.save_onnx(work / "m.onnx", shape)
        write_lines(work)
        flags = []
        for needed in (("--height", 8), ("--pixel-range", "0,1"), VOCAB):
            assert needed[0] in score(work, "m.onnx", *flags)["error"]["hint"]
            flags += needed
        the_span(score(work, "m.onnx", *flags))

    def test_a_file_for_audio(self, work):
        toy.save_onnx(work / "m.onnx", ["N", "S"])
        write_clips(work)
        assert "--sample-rate" in score(work, "m.onnx", *VOCAB)["error"]["hint"]
        the_span(score(work, "m.onnx", *VOCAB, "--sample-rate", 16000))
        write_lines(work)
        message = score(work, "m.onnx", *VOCAB, "--sample-rate", 16000)["error"]["message"]
        assert "names no audio" in message

    @pytest.mark.parametrize("location", ["weights.bin", "w" * 200])
    def test_new_external_weights_are_not_taken_from_the_cache(self, work, location):
        import onnx

        write_lines(work, ["abc"], ["abc"])
        for step, expected in (1, "abc"), (-1, "bac"):
            toy.save_onnx(work / "m.onnx", ["N", 1, 8, "W"])
            model = onnx.load(work / "m.onnx")
            centres = np.r_[toy.LEVELS[:1], toy.LEVELS[1:3][::step], toy.LEVELS[3:]]
            model.graph.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(centres, "centres"))
            (work / location).unlink(missing_ok=True)
            outside = {"save_as_external_data": True, "location": location, "size_threshold": 0}
            onnx.save(model, work / "m.onnx", **outside)
            report = score(work, "m.onnx", *VOCAB, "--pixel-range", "0,1")
            assert report["samples"][0]["decoded"] == expected

    def test_a_gpu_gets_no_exhaustive_search_and_a_hint_that_fits(self, work, monkeypatch):
        import onnxruntime

        def session(path, options, providers):
            asked.append(providers[0])
            return real(path, options, providers[-1:])

        toy.save_onnx(work / "m.onnx", ["N", "S"])
        write_clips(work)
        asked, real, flags = [], onnxruntime.InferenceSession, ("--device", "cuda")
        assert "install onnxruntime-gpu" in score(work, "m.onnx", *flags)["error"]["hint"]
        monkeypatch.setattr(onnxruntime, "InferenceSession", session)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: asked.append("preload"), False)
        assert "cuDNN libraries" in score(work, "m.onnx", *flags)["error"]["hint"]
        assert asked == ["preload", (CUDA, {"device_id": 0, "cudnn_conv_algo_search": "HEURISTIC"})]

    def test_a_damaged_file(self, work):
        write_lines(work)
        assert "is not a file" in score(work, "m.onnx")["error"]["message"]
        (work / "m.onnx").write_text("version https://git-lfs")
        assert "cannot load m.onnx" in score(work, "m.onnx")["error"]["message"]
