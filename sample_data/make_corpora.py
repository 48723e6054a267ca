"""Makes common_voice/, pages/ and talk/, which the guides use, from the clips in audio/.

python sample_data/make_corpora.py
"""

import csv
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import soundfile
from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).parent
RATE = 16000

TRAIN = {
    "utt01": "The kettle is on the stove.",
    "utt02": "Please close the green door.",
    "utt03": "We missed the last train home.",
    "utt04": "The bookkeeper will see you soon.",  # the clip is cut short
    "utt05": "A small boat crossed the lake.",
    "utt06": "Rain fell all afternoon.",
    "utt08": "Her letter came on Friday.",  # the clip says Monday
    "utt09": "Turn left at the old mill.",
    "utt11": "The children fed the ducks.",
    "utt12": "Bring a warm coat tonight.",
    "utt14": "Six ships sailed at dawn.",  # the clip is another sentence
    "utt16": "I’ll call you next week.",
}
DEV = {"utt13": "He painted the fence blue.", "utt15": "The road bends to the north."}

PAGE_LINES = [
    "The harbour was quiet that morning.",
    "Two boats came in before noon.",
    "The first carried salt and timber.",
    "Its master paid 48 crowns in duty.",
    "The second had lost a sail.",
    "It stayed in port for nine days.",
    "Rain fell for most of the week.",
    "The market opened on Friday.",
    "coffee, toffee and a balloon",
    "Nothing else was sold that day.",
    "The clerk closed the book at six.",
    "He went home along the river.",
]
SQUEEZED = {9: 180}
MISTRANSCRIBED = {4: "Its master paid 43 crowns in duty.", 7: "Rain fell for most of week."}

SPOKEN = ["utt01", "utt02", "utt03", "utt12", "utt05", "utt06"]
TRANSCRIBED = [TRAIN[name] for name in SPOKEN if name != "utt12"]


def clip(name: str) -> np.ndarray:
    return soundfile.read(HERE / "audio" / f"{name}.wav")[0]


def write_decisions(path: Path, rows: list[list[str]]) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "decision", "label", "correction", "format"])
        writer.writerows([*row, 2] for row in rows)


def write_common_voice(folder: Path) -> None:
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    for split, sentences in {"train": TRAIN, "dev": DEV}.items():
        rows = ["client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale\n"]
        for name, sentence in sentences.items():
            soundfile.write(folder / "clips" / f"{name}.mp3", clip(name), RATE)
            rows.append(f"piper\t{name}.mp3\t{sentence}\t0\t0\ten\n")
        (folder / f"{split}.tsv").write_text("".join(rows), "utf-8")
    decisions = [
        ["utt08.mp3", "correct", TRAIN["utt08"], "Her letter came on Monday."],
        ["utt14.mp3", "drop", TRAIN["utt14"], ""],
    ]
    write_decisions(folder / "reviewed.csv", decisions)


def write_page(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    font = ImageFont.load_default(32)
    page = Image.new("L", (640, 60 * len(PAGE_LINES) + 40), "white")
    elements = []
    for number, text in enumerate(PAGE_LINES, 1):
        line = Image.new("L", (round(font.getlength(text)) + 16, 48), "white")
        ImageDraw.Draw(line).text((8, 24), text, "black", font, anchor="lm")
        line = line.resize((SQUEEZED.get(number, line.width), 48))
        left, top = 20, 60 * number - 40
        right, bottom = left + line.width, top + 48
        page.paste(line, (left, top))
        elements.append(f"""\
      <TextLine id="l{number}">
        <Coords points="{left},{top} {right},{top} {right},{bottom} {left},{bottom}"/>
        <Baseline points="{left},{top + 36} {right},{top + 36}"/>
        <TextEquiv><Unicode>{escape(MISTRANSCRIBED.get(number, text))}</Unicode></TextEquiv>
      </TextLine>
""")
    page.save(folder / "page1.png", optimize=True)
    width, height = page.size
    xml = f"""\
<?xml version="1.0" encoding="UTF-8"?>
<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">
  <Page imageFilename="page1.png" imageWidth="{width}" imageHeight="{height}">
    <TextRegion id="r1">
      <Coords points="0,0 {width - 1},0 {width - 1},{height - 1} 0,{height - 1}"/>
{"".join(elements)}    </TextRegion>
  </Page>
</PcGts>
"""
    (folder / "page1.xml").write_text(xml, "utf-8")
    decisions = [
        [f"l{number}", "correct", wrong, PAGE_LINES[number - 1]]
        for number, wrong in MISTRANSCRIBED.items()
    ]
    decisions += [[f"l{number}", "keep", PAGE_LINES[number - 1], ""] for number in SQUEEZED]
    write_decisions(HERE / "pages-reviewed.csv", decisions)


def write_talk(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    pause = np.zeros(RATE // 2)
    audio = np.concatenate([part for name in SPOKEN for part in (clip(name), pause)])
    soundfile.write(folder / "talk.mp3", audio, RATE)
    (folder / "talk.txt").write_text("".join(line + "\n" for line in TRANSCRIBED), "utf-8")


if __name__ == "__main__":
    write_common_voice(HERE / "common_voice")
    write_page(HERE / "pages")
    write_talk(HERE / "talk")
