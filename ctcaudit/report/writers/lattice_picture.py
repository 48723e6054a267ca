"""Draw a CTC lattice, with frames across, tokens down, and the cells that a path can reach."""

import io
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image, PngImagePlugin

from ctcaudit.report.lattice import Lattice
from ctcaudit.util.wording import visible

_OUTSIDE, _BAND, _LIKELY = np.array([(246, 248, 250), (212, 229, 247), (9, 62, 140)]) / 255
_PATH, _RED, _MISSING = np.array([(240, 130, 10), (200, 30, 45), (254, 226, 226)]) / 255
_DPI = 100
_MOST_WIDTH, _MOST_HEIGHT, _LARGEST_CELL, _SMALLEST_CELL, _CAPTION_HEIGHT = 820, 760, 48, 4, 13


def save(lattice: Lattice, title: str, path: Path) -> None:
    """Write the picture as a PNG, with metadata by which a later run recognises it."""
    about = PngImagePlugin.PngInfo()
    about.add_text("Software", "ctcaudit")
    draw(lattice, title).save(path, "PNG", optimize=True, pnginfo=about)


def draw(lattice: Lattice, title: str) -> Image.Image:
    """Return the picture of `lattice`, at most about 1,000 pixels wide."""
    columns, rows = max(lattice.frames, len(lattice.path), 1), len(lattice.earliest)
    width = min(columns * _LARGEST_CELL, _MOST_WIDTH)
    height = min(round(rows * max(9, min(width / columns, 400 / rows))), _MOST_HEIGHT)
    families, spelling = _fonts(title + "".join(_captions(lattice.tokens, height / rows).values()))
    captions = _captions([token.translate(spelling) for token in lattice.tokens], height / rows)
    title = title.translate(spelling)
    title = title if len(title) <= 110 else f"...{title[-107:]}"
    settings = {"font.family": families, "font.size": 8.5, "text.parse_math": False}
    with style.context(["default", settings]):
        figure = Figure((width / _DPI, height / _DPI), _DPI)
        axes = figure.add_axes((0, 0, 1, 1), xlabel="frame")
        cells = _cells(lattice, columns, width, height)
        axes.imshow(cells, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5), aspect="auto")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set_yticks(list(captions), list(captions.values()))
        repeats = [state for state in captions if state % 2 and lattice.repeated[state // 2]]
        repeats = repeats if len(captions) >= len(lattice.tokens) else []
        for state, label in zip(captions, axes.get_yticklabels(), strict=True):
            label.set_color(_RED if state in repeats else "black" if state % 2 else "darkgrey")
        axes.set_title(title, loc="left", size=11.5, pad=28)
        _draw_path(axes, lattice, dots=min(width / columns, height / rows) >= 8)
        _draw_legend(axes, lattice, bool(repeats))
        picture = io.BytesIO()
        figure.savefig(picture, format="png", bbox_inches="tight", pad_inches=0.2)
    return Image.open(picture).convert("RGB")


def _cells(lattice: Lattice, columns: int, width: int, height: int) -> np.ndarray:
    """Return the (height, width, 3) pixels of the lattice. The cost does not depend on its size."""
    frames = np.arange(width) * columns // width
    states = np.arange(height) * len(lattice.earliest) // height
    usable = frames >= lattice.earliest[states, None]
    if len(lattice.path) <= lattice.frames:  # otherwise no path finishes: show how far they get
        usable &= frames <= lattice.latest[states, None]
    pixels = np.where(usable[..., None], _BAND, _OUTSIDE)
    pixels[:, frames >= lattice.frames] = _MISSING
    if height >= 5 * len(lattice.earliest):
        pixels[states % 2 == 1] *= 0.965  # the tokens' rows
    if lattice.posterior is not None and lattice.frames:
        peaks = _peaks(_peaks(lattice.posterior, frames).T, states)
        pixels += np.sqrt(peaks.clip(0, 1))[..., None] * (_LIKELY - pixels)
    return (pixels * 255).round().astype(np.uint8)


def _peaks(values: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Return the rows `shown`, one per pixel. Rows too thin to see are merged by their maximum."""
    if len(values) * _SMALLEST_CELL <= len(shown):
        return values[shown]
    merged = np.maximum.reduceat(values, shown[::_SMALLEST_CELL])
    return merged.repeat(_SMALLEST_CELL, axis=0)[: len(shown)]


def _draw_path(axes: Axes, lattice: Lattice, dots: bool) -> None:
    name = "best path" if lattice.is_best else "quickest path"
    frames, path, marker = lattice.frames, lattice.path, "." if dots else ""
    if len(path) > frames:
        start = max(frames - 1, 0)
        axes.plot(range(start, len(path)), path[start:], color=_RED, marker=marker)
        axes.axvline(frames - 0.5, color=_RED)
    axes.plot(path[:frames], color=_PATH, marker=marker, linewidth=1.2, label=name)


def _draw_legend(axes: Axes, lattice: Lattice, marks_repeats: bool) -> None:
    keys = [Patch(color=_BAND, label="reachable band"), *axes.get_legend_handles_labels()[0]]
    if lattice.posterior is not None:
        keys.append(Patch(color=_LIKELY, label="posterior"))
    if (lacking := len(lattice.path) - lattice.frames) > 0:
        keys.append(Patch(color=_MISSING, label=f"missing frames: {lacking:,}"))
    if marks_repeats:
        keys.append(Patch(color=_RED, label="repeat: needs a blank before it"))
    axes.legend(handles=keys, loc=(0, 1), ncols=len(keys), frameon=False, handlelength=1)


def _captions(tokens: list[str], state_height: float) -> dict[int, str]:
    """Return the axis captions by state. In a long label, several tokens share one."""
    step = math.ceil(_CAPTION_HEIGHT / (2 * state_height))
    if step > 1:
        gap = "" if all(len(token) == 1 for token in tokens) else " "
        starts = range(0, len(tokens), 2 * step)
        return {2 * n + 1: f"{_cut(gap.join(tokens[n : n + 2 * step]))}   {n:,}" for n in starts}
    captions = {2 * n + 1: _cut(token.strip() or "space") for n, token in enumerate(tokens)}
    blanks = range(0, 2 * len(tokens) + 1, 2) if state_height >= _CAPTION_HEIGHT else ()
    return captions | dict.fromkeys(blanks, "blank")


def _cut(text: str) -> str:
    text = visible(text)
    return text if len(text) <= 16 else f"{text[:14]}..."


def _fonts(text: str) -> tuple[list[str], dict[int, str]]:
    """Return font families that cover `text`, and `<U+XXXX>` for each character that none has."""
    # matplotlib's own list is a cache, which misses a font that was installed after its first run.
    installed = sorted(font_manager.findSystemFonts(), key=_plainest_first)
    families: list[str] = []
    lacking = set(map(ord, text))
    for path in [font_manager.findfont("DejaVu Sans"), *installed]:
        with suppress(OSError, RuntimeError):  # a damaged font, or one that has only bitmaps
            font = font_manager.get_font(path)
            covered = set(filter(font.get_char_index, lacking))
            if covered or not families:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                lacking -= covered
        if not lacking:
            break
    return families, {point: f"<U+{point:04X}>" for point in lacking}


def _plainest_first(path: str) -> tuple[bool, int, str]:
    name = Path(path).stem.replace("Regular", "")
    return "Sans" not in name, len(name), name
