"""Draws a lattice: frames across, tokens down, with the band that paths can use."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ctcaudit.results.lattice import Lattice

Colour = tuple[int, int, int]

_WHITE, _INK, _GREY, _RULE = (255, 255, 255), (28, 33, 40), (101, 109, 118), (208, 215, 222)
_OUTSIDE, _BAND, _LIKELY = (246, 248, 250), (212, 229, 247), (9, 62, 140)
_FAINT = (165, 172, 180)
_PATH, _RED, _MISSING = (240, 130, 10), (200, 30, 45), (254, 226, 226)

_ZOOM = 2  # drawn this much larger and then reduced, since Pillow's lines are not smoothed
_PLOT_WIDTH, _MOST_HEIGHT, _LEAST_CELL, _LARGEST_CELL = 820, 760, 4, 48
_TOKEN_HEIGHT, _LINE_HEIGHT = 18, 13  # for a token with its blank; for a line of small text
_TOP, _BOTTOM, _MARGIN = 86, 54, 20
_NAME_WIDTH = 150
_OTHER_FONTS = (
    "DejaVuSans.ttf",
    "NotoSans-Regular.ttf",
    "NotoSansCJK-Regular.ttc",
    "Arial Unicode.ttf",
    "segoeui.ttf",
    "msyh.ttc",
)


@dataclass(frozen=True)
class _Plot:
    """Where the cells lie, in pixels of the finished picture."""

    left: int
    columns: int
    rows: int
    width: int
    height: int

    def x(self, frame: float) -> float:
        return self.left + frame * self.width / self.columns

    def y(self, state: float) -> float:
        return _TOP + state * self.height / self.rows


class _Canvas:
    """Takes coordinates in pixels of the finished picture."""

    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width * _ZOOM, height * _ZOOM), _WHITE)
        self._draw = ImageDraw.Draw(self.image)

    def text(self, x: float, y: float, text: str, size: int, colour: Colour, anchor: str) -> None:
        font, text = _legible(text, size)
        self._draw.text((x * _ZOOM, y * _ZOOM), text, colour, font, anchor)

    def line(self, points: list[tuple[float, float]], colour: Colour, width: float = 1) -> None:
        scaled = [(x * _ZOOM, y * _ZOOM) for x, y in points]
        self._draw.line(scaled, colour, round(width * _ZOOM), joint="curve")

    def dot(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self._draw.circle((x * _ZOOM, y * _ZOOM), radius * _ZOOM, colour)

    def box(self, x: float, y: float, size: float, colour: Colour) -> None:
        corners = [each * _ZOOM for each in (x, y, x + size, y + size)]
        self._draw.rectangle(corners, colour, _RULE, _ZOOM)


def draw(lattice: Lattice, title: str) -> Image.Image:
    columns, rows = max(lattice.frames, len(lattice.path), 1), len(lattice.earliest)
    width = min(columns * _LARGEST_CELL, _PLOT_WIDTH)
    row_height = max(_TOKEN_HEIGHT / 2, min(width / columns, 400 / rows))
    height = min(round(rows * row_height), _MOST_HEIGHT)
    names = _token_names(lattice, 2 * height / rows)
    legend = _legend(lattice, any(colour == _RED for _, _, colour in names))
    widest = max(_width(name, 11) for name in ["blank", *(name for _, name, _ in names)])
    left = _MARGIN + 8 + math.ceil(widest)
    plot = _Plot(left, columns, rows, width, height)

    title = _shortened(title, 16, 1400, keep_end=True)
    legend_width = sum(_width(name, 12) + 36 for name, _ in legend)
    needed = max(left + width + 16, _MARGIN + max(_width(title, 16), legend_width))
    canvas = _Canvas(math.ceil(needed) + _MARGIN, _TOP + height + _BOTTOM)
    canvas.text(_MARGIN, 26, title, 16, _INK, "lm")
    _draw_legend(canvas, legend)
    canvas.image.paste(_cells(lattice, plot), (left * _ZOOM, _TOP * _ZOOM))
    _draw_axes(canvas, plot, names)
    _draw_path(canvas, plot, lattice)
    if len(lattice.path) > lattice.frames:
        _draw_shortfall(canvas, plot, lattice)
    return canvas.image.reduce(_ZOOM)


def _cells(lattice: Lattice, plot: _Plot) -> Image.Image:
    """One value per pixel, so that the size of the lattice does not matter."""
    frames = np.arange(plot.width * _ZOOM) * plot.columns // (plot.width * _ZOOM)
    states = np.arange(plot.height * _ZOOM) * plot.rows // (plot.height * _ZOOM)
    usable = frames >= lattice.earliest[states, None]
    if len(lattice.path) <= lattice.frames:  # otherwise no path finishes: show how far they get
        usable &= frames <= lattice.latest[states, None]
    pixels = np.where(usable[..., None], np.array(_BAND, float), _OUTSIDE)
    pixels[:, frames >= lattice.frames] = _MISSING
    if plot.height / plot.rows >= 5:
        pixels[states % 2 == 1] *= 0.965  # the tokens' rows
    if lattice.posterior is not None and lattice.frames:
        peaks = _peaks(_peaks(lattice.posterior, frames).T, states)
        pixels += np.sqrt(peaks)[..., None] * (_LIKELY - pixels)
    return Image.fromarray(pixels.round().astype(np.uint8))


def _peaks(values: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """The rows `shown`, one per pixel. Rows so thin that the path would hide them are merged."""
    block = _LEAST_CELL * _ZOOM
    if len(values) * block <= len(shown):
        return values[shown]
    return np.maximum.reduceat(values, shown[::block]).repeat(block, axis=0)[: len(shown)]


def _draw_path(canvas: _Canvas, plot: _Plot, lattice: Lattice) -> None:
    points = [(plot.x(t + 0.5), plot.y(s + 0.5)) for t, s in enumerate(lattice.path.tolist())]
    cell = min(plot.width / plot.columns, plot.height / plot.rows)
    frames, thickness = (
        lattice.frames,
        2 if cell >= 5 else 1 if lattice.posterior is not None else 1.5,
    )
    canvas.line(points[max(frames - 1, 0) :], _RED, thickness)
    canvas.line(points[:frames], _PATH, thickness)
    for t, point in enumerate(points if cell >= 8 else ()):
        canvas.dot(*point, min(cell / 4, 3.5), _PATH if t < frames else _RED)


def _draw_shortfall(canvas: _Canvas, plot: _Plot, lattice: Lattice) -> None:
    x, lacking = plot.x(lattice.frames), len(lattice.path) - lattice.frames
    canvas.line([(x, _TOP - 6), (x, _TOP + plot.height)], _RED, 2)
    text = f"the frames run out, {lacking:,} short"
    if x - plot.left > _width(text, 12) + 40:
        canvas.text(x - 8, _TOP + 12, text, 12, _RED, "rm")
    else:
        canvas.text(x + 8, _TOP - 9, text, 12, _RED, "lm")


def _draw_axes(canvas: _Canvas, plot: _Plot, names: list[tuple[int, str, Colour]]) -> None:
    left, right, bottom = plot.left, plot.left + plot.width, _TOP + plot.height
    canvas.line([(left, _TOP), (right, _TOP), (right, bottom), (left, bottom), (left, _TOP)], _RULE)
    for position, name, colour in names:
        canvas.text(left - 8, plot.y(2 * position + 1.5), name, 11, colour, "rm")
    for state in range(0, plot.rows, 2) if plot.height >= _LINE_HEIGHT * plot.rows else ():
        canvas.text(left - 8, plot.y(state + 0.5), "blank", 11, _FAINT, "rm")
    step = _round_step(plot.columns * (28 if plot.columns < 30 else 60) / plot.width)
    for frame in range(0, plot.columns, step):
        x = plot.x(frame + 0.5)
        canvas.line([(x, bottom), (x, bottom + 4)], _GREY)
        canvas.text(x, bottom + 14, f"{frame:,}", 11, _GREY, "mm")
    canvas.text((left + right) / 2, bottom + 34, "frame", 12, _GREY, "mm")


def _token_names(lattice: Lattice, token_height: float) -> list[tuple[int, str, Colour]]:
    """Every token if there is room. Otherwise runs of tokens, each after its first position."""
    tokens = lattice.tokens
    if token_height >= _LINE_HEIGHT - 2:
        return [
            (n, _shortened(token.strip() or "space", 11), _name_colour(token, repeated))
            for n, (token, repeated) in enumerate(zip(tokens, lattice.repeated, strict=True))
        ]
    step = _round_step(1.5 * _LINE_HEIGHT / token_height)
    gap = "" if all(len(token) == 1 for token in tokens) else " "
    return [
        (n, f"{_shortened(gap.join(tokens[n : n + step][:24]), 11)}   {n:,}", _INK)
        for n in range(0, len(tokens), step)
    ]


def _name_colour(token: str, repeated: bool) -> Colour:
    return _RED if repeated else _INK if token.strip() else _GREY


def _legend(lattice: Lattice, marks_repeats: bool) -> list[tuple[str, Colour]]:
    legend = [("reachable band", _BAND), ("quickest path", _PATH)]
    if lattice.posterior is not None:
        legend[1:] = [("posterior", _LIKELY), ("best path", _PATH)]
    if len(lattice.path) > lattice.frames:
        legend.append(("missing frames", _MISSING))
    return legend + [("repeat: needs a blank before it", _RED)] * marks_repeats


def _draw_legend(canvas: _Canvas, legend: list[tuple[str, Colour]]) -> None:
    x = float(_MARGIN)
    for name, colour in legend:
        if colour == _PATH:
            canvas.line([(x, 51), (x + 12, 51)], colour, 2)
        elif colour == _RED:
            canvas.text(x + 6, 51, "A", 12, colour, "mm")
        else:
            canvas.box(x, 45, 12, colour)
        canvas.text(x + 18, 51, name, 12, _GREY, "lm")
        x += _width(name, 12) + 36


def _round_step(least: float) -> int:
    """The first of 1, 2, 5, 10, 20 ... that is large enough."""
    power = 10 ** max(math.floor(math.log10(least)), 0)
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _shortened(text: str, size: int, room: int = _NAME_WIDTH, keep_end: bool = False) -> str:
    kept = min(len(text), 200)
    while True:
        shown = (
            text if kept == len(text) else f"...{text[-kept:]}" if keep_end else f"{text[:kept]}..."
        )
        if kept <= 1 or _width(shown, size) <= room:
            return shown
        kept -= 1


def _width(text: str, size: int) -> float:
    font, text = _legible(text, size)
    return float(font.getlength(text)) / _ZOOM


def _legible(text: str, size: int) -> tuple[Any, str]:
    """A font that has all of `text`. If none does, the characters it lacks become code points."""
    for name in (None, *_OTHER_FONTS):
        if all(_has_glyph(name, character) for character in text):
            return _font(name, size), text
    spelled = (c if _has_glyph(None, c) else f"<U+{ord(c):04X}>" for c in text)
    return _font(None, size), "".join(spelled)


@cache
def _font(name: str | None, size: int) -> Any:
    """Pillow's own font, which has little beyond ASCII, or one of the system's if it is there."""
    if name is None:
        return ImageFont.load_default(size * _ZOOM)
    with suppress(OSError):
        return ImageFont.truetype(name, size * _ZOOM)
    return None


@cache
def _has_glyph(name: str | None, character: str) -> bool:
    font = _font(name, 11)
    if font is None or not character.isprintable():
        return False
    return character == " " or bytes(font.getmask(character)) != bytes(font.getmask("\U0010fffd"))
