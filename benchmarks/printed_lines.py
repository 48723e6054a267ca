"""Images of this project's sentences, as a poor scanner would give them, and real scans.

The fonts come with matplotlib, and with Debian's fonts-liberation and fonts-wqy-microhei.
"""

from pathlib import Path

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SENTENCES = Path(__file__).resolve().parent / "sentences"
LINES = 100  # at most, in a set
FONTS = {
    "tuning": ["DejaVu Sans"],
    "measuring": ["DejaVu Serif", "STIXGeneral", "DejaVu Sans Mono"],
    "measuring-faces": [
        f"Liberation {family}{style}"
        for family in ("Sans", "Sans Narrow", "Serif", "Mono")
        for style in ("", ":bold", ":italic", ":bold:italic")
    ],
    "tuning_zh": ["WenQuanYi Micro Hei"],
    "measuring_zh": ["WenQuanYi Micro Hei"],
}


def lines(name: str) -> list[tuple[Image.Image, str]]:
    """Each line of a set, at a random size, with blur and noise."""
    random, found = np.random.default_rng(0), []
    sentences = SENTENCES / f"{name.removesuffix('-faces')}.txt"
    for text in sentences.read_text("utf-8").splitlines()[:LINES]:
        file = findfont(str(random.choice(FONTS[name])), fallback_to_default=False)
        font = ImageFont.truetype(file, size := int(random.integers(20, 36)))
        image = Image.new("L", (int(font.getlength(text)) + size // 2, size * 3 // 2), 235)
        ImageDraw.Draw(image).text((size // 4, image.height // 2), text, 30, font, anchor="lm")
        pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1))))
        pixels = pixels + random.normal(0, 12, pixels.shape)
        found.append((Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), text))
    return found


def scans(sources: Path) -> list[tuple[Image.Image, str]]:
    """Lines of the UW3 database with its transcripts, from a clone of Calamari-OCR/calamari."""
    texts = sorted(sources.glob("calamari/calamari_ocr/test/data/uw3_50lines/*/*.gt.txt"))
    return [
        (Image.open(str(text).replace(".gt.txt", ".bin.png")), text.read_text("utf-8").strip())
        for text in texts
    ]
