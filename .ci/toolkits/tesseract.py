"""Tesseract's own programs, which must be installed: on Debian, the package tesseract-ocr.

lstmtraining does not print its frames. So each image gets a label of just our frames, which it must
take, and one of a frame more, which it must refuse. With TESSTRAIN_CHECKOUT set to a checkout,
tesstrain's script writes the boxes.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import unicodedata

import pytest
from PIL import Image, ImageDraw
from toolkits.support import ours, random_texts

INSTALL = [["pillow"]]

PARTS = [*"abc ﬁ한가é", "e\u0301"]
STACKED_MARKS = "x\u0323\u0301"

pytestmark = pytest.mark.skipif(not shutil.which("lstmtraining"), reason="needs tesseract-ocr")


def run(folder, *command):
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, env=environment)
    return (done.stdout + done.stderr).decode(errors="replace")


def write_line(folder, name, size, text):
    image = Image.new("L", size, 255)
    ImageDraw.Draw(image).text((1, 1), "text " * 400, font_size=max(size[1] * 0.7, 4))
    image.save(folder / f"{name}.png")
    (folder / f"{name}.gt.txt").write_text(text + "\n", "utf-8")


def write_boxes(folder, name):
    if source := os.environ.get("TESSTRAIN_CHECKOUT"):
        script = f"{source}/generate_line_box.py"
        boxes = run(folder, sys.executable, script, "-i", f"{name}.png", "-t", f"{name}.gt.txt")
    else:
        text = unicodedata.normalize("NFC", (folder / f"{name}.gt.txt").read_text("utf-8").strip())
        width, height = Image.open(folder / f"{name}.png").size
        boxes = "".join(f"{char} 0 0 {width} {height} 0\n" for char in text + "\t")
    (folder / f"{name}.box").write_text(boxes, "utf-8")


def refused(folder, names, spec):
    """The lines that lstmtraining refuses, with the reason."""
    for name in names:
        write_boxes(folder, name)
        run(folder, "tesseract", f"{name}.png", name, "--psm", 13, "lstm.train")
    (folder / "list").write_text("".join(f"{name}.lstmf\n" for name in names))
    (folder / "radical-stroke.txt").write_text("19968 1 2\n")
    run(folder, "unicharset_extractor", "--norm_mode", 2, *(f"{name}.gt.txt" for name in names))
    flags = ("--input_unicharset", "unicharset", "--script_dir", ".", "--output_dir", ".")
    run(folder, "combine_lang_model", *flags, "--lang", "x")
    flags = ("--traineddata", "x/x.traineddata", "--train_listfile", "list", "--model_output", "m")
    log = run(
        folder, "lstmtraining", *flags, "--net_spec", spec, "--max_iterations", 2 * len(names)
    )
    assert "Finished" in log, log
    return log


@pytest.mark.parametrize(
    "spec",
    [
        "[1,36,0,1 Ct3,3,16 Mp3,3 Lfys48 Lfx96 Lrx96 Lfx192 O1c111]",
        "[1,48,0,1Ct4,4,2S2,2(Ct3,3,2 Cr1,1,2)Mp2,1Lfys2RxLfx2O1c1]",
        "[1,0,0,1 Lfys2 O1c1]",
        "[1,1,0,32 Lbx2 S1,4 O1c1]",
    ],
)
def test_the_last_label_that_fits(tmp_path, spec):
    rng = random.Random(0)
    sizes = [(rng.randint(150, 400), height) for height in (20, 36, 45, 64, 72, 96, 144, 151)]
    parts = PARTS + [STACKED_MARKS] * ("TESSTRAIN_CHECKOUT" in os.environ)
    starts = [f"a{text}y" for text in random_texts(rng, parts, len(sizes), 2)]
    for number, (size, start) in enumerate(zip(sizes, starts, strict=True)):
        write_line(tmp_path, f"{number}", size, start)
    for number, row in enumerate(ours(tmp_path, model=spec)):
        needed = len(row.ids) + sum(a == b for a, b in zip(row.ids, row.ids[1:], strict=False))
        for name, extra in (f"fits{number}", 0), (f"over{number}", 1):
            assert row.frames >= needed
            filler = ("pq" * 999)[: row.frames - needed + extra]
            write_line(tmp_path, name, sizes[number], starts[number] + filler)
    names = [f"{kind}{number}" for kind in ("fits", "over") for number in range(len(sizes))]
    failed = re.findall(r"CTC targets failed for (\w+)", refused(tmp_path, names, spec))
    assert set(failed) == {name for name in names if name.startswith("over")}


def test_lines_that_are_too_wide(tmp_path):
    spec = "[1,36,0,1 Mp3,3 Lfys2 O1c1]"
    for name, width in ("a", 200), ("b", 128 * 18), ("c", 128 * 18 + 1):
        write_line(tmp_path, name, (width, 18), "text")
    assert [row.dropped for row in ours(tmp_path, model=spec)] == [None, None, "image width"]
    assert set(re.findall(r"Image (\w+)\S* not trainable", refused(tmp_path, "abc", spec))) == {"c"}
