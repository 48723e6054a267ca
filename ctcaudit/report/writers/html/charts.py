"""The HTML report's two charts, as SVG whose size does not depend on the number of samples."""

import math
from dataclasses import dataclass

import numpy as np

from ctcaudit.report.samples import SampleStore
from ctcaudit.util.wording import counted

WIDTH, HEIGHT = 540, 300
LEFT, RIGHT, TOP, BOTTOM = 66, 516, 24, 254
_CHARACTER_WIDTH, _LINE_HEIGHT = 9, 18  # the most that a label takes, in the font of narrow screens
_FEW_POINTS = 1500
_SHADES = 4
_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Fits:
    """The distinct pairs of needed and available frames, with the number of samples of each."""

    needed: np.ndarray
    frames: np.ndarray
    counts: np.ndarray
    feasible: np.ndarray


def collect(samples: SampleStore) -> Fits:
    """Count the samples by needed and available frames, skipping those where either is unknown."""
    keys, counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
    for _, block in samples.blocks():
        judged = block.table.select(["label_length", "repeats", "frames", "feasible"]).drop_null()
        length, repeats, frames, feasible = (column.to_numpy() for column in judged.columns)
        needed = np.clip(length.astype(np.int64) + repeats, 0, _LARGEST)
        packed = needed << 32 | np.clip(frames.astype(np.int64), 0, _LARGEST) << 1 | feasible
        new_keys, new_counts = np.unique(packed, return_counts=True)
        keys, slots = np.unique(np.concatenate([keys, new_keys]), return_inverse=True)
        counts = np.bincount(slots, np.concatenate([counts, new_counts])).astype(np.int64)
    return Fits(keys >> 32, keys >> 1 & _LARGEST, counts, (keys & 1).astype(bool))


class _Axis:
    """A linear or logarithmic axis from 0 to a round number. Calling it maps values to pixels."""

    def __init__(self, values: np.ndarray, counts: np.ndarray, start: int, end: int) -> None:
        largest = max(int(values.max()), 4)
        self.is_log = _has_long_tail(values, counts)
        if self.is_log:
            self.ticks = [0, *(10**power for power in range(math.ceil(math.log10(largest)) + 1))]
        else:
            step = _round_step(largest, 6)
            self.ticks = list(range(0, largest + step + 1, step))
        self.top = self.ticks[-1]
        self._start, self._end = start, end

    def labelled(self, room: float) -> list[int]:
        """Return the ticks to label: those at least `room` pixels apart, from the top down."""
        kept = [self.top]
        for tick in reversed(self.ticks):
            if abs(self(tick) - self(kept[-1])) >= room:
                kept.append(tick)
        return kept

    def __call__(self, values: np.ndarray | int) -> np.ndarray:
        share = (
            np.log1p(values) / np.log1p(self.top) if self.is_log else np.divide(values, self.top)
        )
        return np.asarray(self._start + share * (self._end - self._start))


def scatter(fits: Fits) -> str:
    """Return an SVG of available against needed frames, with the infeasible region shaded."""
    x = _Axis(fits.needed, fits.counts, LEFT, RIGHT)
    y = _Axis(fits.frames, fits.counts, BOTTOM, TOP)
    equal = np.expm1(np.linspace(0, np.log1p(min(x.top, y.top)), 80))
    line = "M" + "L".join(f"{a:.1f} {b:.1f}" for a, b in zip(x(equal), y(equal), strict=True))
    parts = [f'<path class="zone" d="{line}H{RIGHT}V{BOTTOM}Z"/>']
    for tick in y.labelled(_LINE_HEIGHT):
        parts.append(f'<path class="grid" d="M{LEFT} {y(tick):.1f}H{RIGHT}"/>')
        parts.append(_text(LEFT - 8, float(y(tick)) + 4, _short(tick), "end"))
    parts += [
        _text(float(x(tick)), BOTTOM + 18, _short(tick))
        for tick in x.labelled(5 * _CHARACTER_WIDTH)
    ]
    parts.append(f'<path class="limit" d="{line}"/>')
    crowded = len(fits.counts) > _FEW_POINTS
    for kind, chosen in (("good", fits.feasible), ("bad", ~fits.feasible)):
        spots = np.stack([x(fits.needed[chosen]), y(fits.frames[chosen])], axis=1)
        parts += _dots(kind, spots, fits.counts[chosen], crowded)
    upright = _title("frames from the model", y.is_log)
    parts += [
        _text(RIGHT, TOP - 10, "below the dashed line: too few frames", "end", "zone-name"),
        _text((LEFT + RIGHT) / 2, HEIGHT - 6, _title("frames needed: labels + repeats", x.is_log)),
        f'<g transform="rotate(-90)">{_text(-(TOP + BOTTOM) / 2, 14, upright)}</g>',
    ]
    return _svg("Frames against needed frames", parts)


def _dots(kind: str, spots: np.ndarray, counts: np.ndarray, crowded: bool) -> list[str]:
    """Return one SVG path per shade. If `crowded`, dots snap to a grid and darker means more."""
    if not len(counts):
        return []
    grid, size = (4, 4.6) if crowded else (1, 8)
    snapped = np.round(spots / grid).astype(np.int64) * grid
    cells, slots = np.unique(snapped[:, 0] * HEIGHT + snapped[:, 1], return_inverse=True)
    weight = np.log1p(np.bincount(slots, counts))
    shades = np.ceil(weight / weight.max() * _SHADES)
    faintest = 0.15 if crowded and kind == "good" else 0.5
    paths = []
    for shade in np.unique(shades):
        moves = "".join(f"M{cell // HEIGHT} {cell % HEIGHT}h0" for cell in cells[shades == shade])
        opacity = faintest + (0.9 - faintest) * shade / _SHADES
        look = f'stroke-width="{size}" opacity="{opacity:.2f}"'
        paths.append(f'<path class="dots {kind}" {look} d="{moves}"/>')
    return paths


def histogram(fits: Fits) -> str:
    """Return an SVG histogram of spare frames. No bin straddles 0, and every bar is visible."""
    spare = fits.frames - fits.needed
    spare = np.where(fits.feasible, spare, np.minimum(spare, -1))  # no frame at all is one short
    edges, is_log = _edges(spare, fits.counts)
    counts = np.bincount(np.searchsorted(edges, spare, "right") - 1, fits.counts, len(edges) - 1)
    left, zero = 24, edges.index(0)
    step = (RIGHT - left) / len(counts)
    parts = [f'<path class="grid" d="M{left} {BOTTOM}H{RIGHT}"/>']
    every = math.ceil(_room(edges) / step)
    for slot, edge in enumerate(edges):
        if (slot - zero) % every == 0:
            parts.append(_text(left + slot * step, BOTTOM + 18, _short(edge)))
    counts_fit = _room(counts.astype(int).tolist()) * 0.7 <= step  # their font is smaller
    for slot in np.flatnonzero(counts).tolist():
        count, low, high = int(counts[slot]), edges[slot], edges[slot + 1] - 1
        start, height = left + slot * step, max(2.0, count / counts.max() * (BOTTOM - TOP - 18))
        span = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        parts.append(
            f'<rect class="{"bad" if low < 0 else "good"}" x="{start + 1.5:.1f}" rx="2" '
            f'y="{BOTTOM - height:.1f}" width="{step - 3:.1f}" height="{height:.1f}">'
            f"<title>{counted(count, 'sample')} with {span} spare frames</title></rect>"
        )
        if counts_fit or slot == counts.argmax():  # nothing else gives the bars a scale
            parts.append(_text(start + step / 2, BOTTOM - height - 5, _short(count), kind="count"))
    parts.append(f'<path class="limit" d="M{left + zero * step:.1f} {TOP}V{BOTTOM}"/>')
    title = _title("spare frames", is_log)
    return _svg("Samples by spare frames", [*parts, _text((left + RIGHT) / 2, HEIGHT - 6, title)])


def _edges(spare: np.ndarray, counts: np.ndarray) -> tuple[list[int], bool]:
    """Return the bin edges, and whether they double away from 0 instead of being evenly spaced."""
    low, high = min(int(spare.min()), -1), max(int(spare.max()), 1)
    if _has_long_tail(np.abs(spare), counts):
        below = [-(1 << power) for power in range((-low - 1).bit_length(), -1, -1)]
        return [*below, 0, *(1 << power for power in range(high.bit_length() + 1))], True
    step = _round_step(high - low, 18)
    return list(range(low // step * step, high + step + 1, step)), False


def _has_long_tail(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether a few large values would squeeze the rest together on a linear scale."""
    order = np.argsort(values)
    median = values[order][np.searchsorted(counts[order].cumsum(), counts.sum() / 2)]
    return bool(values.max() > 12 * max(median, 4))


def _round_step(span: int, most_steps: int) -> int:
    unit = 10 ** max(0, math.floor(math.log10(span / most_steps)))
    return int(next(unit * size for size in (1, 2, 5, 10) if unit * size * most_steps > span))


def _room(values: list[int]) -> int:
    """Return the width in pixels of the longest label among `values`, with a gap."""
    return max(len(_short(value)) for value in values) * _CHARACTER_WIDTH + 6


def _title(text: str, is_log: bool) -> str:
    return f"{text} (log scale)" if is_log else text


def _short(value: int) -> str:
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if abs(value) >= size:
            return (
                f"{value / size:.{0 if abs(value) >= 10 * size else 1}f}".removesuffix(".0")
                + suffix
            )
    return str(value)


def _text(x: float, y: float, text: str, anchor: str = "middle", kind: str = "tick") -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'


def _svg(label: str, parts: list[str]) -> str:
    opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}">'
    return f"{opening}{''.join(parts)}</svg>"
