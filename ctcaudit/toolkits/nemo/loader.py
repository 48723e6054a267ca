"""NeMo's two data loaders, its own and Lhotse's: how much they read, and which rows they drop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests import Manifest
from ctcaudit.manifests.formats.nemo import REUSED_MEMBER
from ctcaudit.media.stored import UNKNOWN
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.inputs import Clips, Inputs
from ctcaudit.toolkits.load_failures import LoadFailure, text_failures
from ctcaudit.toolkits.trainer import Dropped, Samples

_LHOTSE_SPEEDS = (0.9, 1.0, 1.1)
_NEARLY_WHOLE = 0.2  # seconds
_NEVER_SHORTEN = (
    *("gain", "impulse", "shift", "noise", "noise_norm", "white_noise", "rir_noise_aug"),
    *("transcode_aug", "silence"),  # silence only adds, so that the rule is a lower bound
)
_DISABLE_HINT = "To judge the rows without it, add --set {}=null."
_HINT = "These rows are not judged. If you override the setting at launch, pass it with --set."


@dataclass(frozen=True, kw_only=True)
class Loader:
    """NeMo's own loader, with the `train_ds` settings that both loaders share."""

    prefix: str = ""
    shortest: float = -1
    longest: float = math.inf
    speed: Fraction = Fraction(1)

    def load_failures(self, manifest: Manifest) -> Iterator[LoadFailure]:
        """Yield the reasons why this loader could not read a manifest that has NeMo's keys."""
        is_lhotse = isinstance(self, LhotseLoader)
        yield from text_failures(manifest, json_lines=True, reads_gzip=is_lhotse)
        hint = "Add each clip's length in seconds. NeMo stops at a row without it."
        yield LoadFailure("duration", "have no duration", hint, partial(_no_duration, is_lhotse))

    def clips(self, rows: pa.Table, inputs: Inputs, model_rate: int) -> Clips:
        """Return the lengths that NeMo reads: `duration` seconds from `offset`, or all if 0.

        Both are rounded down to whole samples.
        """
        clips, files = inputs.clips, inputs.files
        assert clips is not None
        rate = np.where(clips.rate > 0, clips.rate, model_rate)
        whole = files.column("samples") if files else np.full(inputs.count, UNKNOWN)
        left = np.where(whole < 0, UNKNOWN, (whole - _samples(clips.start, rate)).clip(0))
        wanted = _samples(clips.stated, rate)
        wanted = np.where(left < 0, wanted, np.minimum(wanted, left))
        read = np.where(clips.stated > 0, wanted, left)
        read = np.where(np.isnan(clips.stated) & (read < 0), clips.samples, read)
        to_the_end = clips.stated == 0
        return replace(
            clips,
            samples=np.where(clips.rate > 0, read, clips.samples),
            stated=np.where(to_the_end, np.nan, clips.stated),
            whole=np.where(to_the_end, np.nan, clips.whole),
            start=np.where(read < whole, np.nan_to_num(clips.start), clips.start),
            resampled=np.where(read < 0, UNKNOWN, np.ceil(read * (model_rate / rate))).astype(int),
            capped=True,
        )

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Apply the duration limits to the stated duration, before any change of speed."""
        rows, seconds = samples.rows, samples.seconds
        if "duration" in rows.column_names:
            stated = rows["duration"].to_numpy()
            seconds = np.where(np.isnan(stated), seconds, stated)
        yield from self._by_duration(seconds, seconds)
        if samples.format == "nemo" and {"id", "audio"} <= set(rows.column_names):
            reused = pc.match_substring_regex(rows["id"], REUSED_MEMBER).fill_null(False)
            yield Dropped(
                f"{self.prefix}use_lhotse",
                "are later parts of a tarred file, of which its own loader reads only the first",
                reused.to_numpy() & _in_tar(rows),
                "Train with use_lhotse, or make the tars with --slice_with_offset.",
            )

    def _by_duration(self, slowest: np.ndarray, fastest: np.ndarray) -> Iterator[Dropped]:
        reason = f"last under {self.shortest:g} s"
        yield Dropped(f"{self.prefix}min_duration", reason, slowest < self.shortest, _HINT)
        reason = f"last over {self.longest:g} s"
        yield Dropped(f"{self.prefix}max_duration", reason, fastest > self.longest, _HINT)


@dataclass(frozen=True, kw_only=True)
class LhotseLoader(Loader):
    """The loader of `use_lhotse`, which copies each clip once per speed and filters the copies.

    buckets: each bucket's limits on seconds, tokens, and tokens per second.
    """

    pad_seconds: float = 0
    token_rates: tuple[float, float] = (-1, math.inf)
    buckets: tuple[tuple[float, float, float], ...] = ()
    strict_buckets: bool = True

    def clips(self, rows: pa.Table, inputs: Inputs, model_rate: int) -> Clips:
        """Return the clips as Lhotse reads them.

        A row without an offset is its whole file, but if it states a sample rate, its stated
        duration is trusted. A tar member is cut to its duration, unless that is close to its whole
        length.
        """
        clips, files = inputs.clips, inputs.files
        assert clips is not None
        seconds, start = clips.seconds(model_rate), np.nan_to_num(clips.start)
        if "rate" in rows.column_names:
            trusted = rows["rate"].is_valid().to_numpy() & ~np.isnan(clips.stated)
            seconds = np.where(trusted, (clips.stated - start).clip(0), seconds)
        if files and (in_tar := _in_tar(rows)).any():
            whole = files.column("samples") / files.column("rate")
            cut = np.minimum(clips.stated, (whole - start).clip(0))
            cut = np.where(abs(clips.stated - whole) < _NEARLY_WHOLE, whole, cut)
            seconds = np.where(in_tar & (files.column("samples") >= 0), cut, seconds)
        seconds = np.maximum(seconds, self.pad_seconds * float(self.speed))
        samples = np.floor(np.minimum(seconds * model_rate, 2**40) + 0.5)
        return replace(clips, resampled=np.nan_to_num(samples, nan=-1).astype(np.int64))

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Yield the rows that each filter drops at every speed of the speed perturbation."""
        if "skip_mark" in samples.rows.column_names:
            marked = samples.rows["skip_mark"].is_valid().to_numpy()
            reason = "are marked to be skipped, or fail validation_status"
            yield Dropped("_skipme", reason, marked, "To train on such a row, remove its mark.")
        copies = self._copies(samples)
        yield from self._by_duration(copies[0], copies[-1])
        tokens = samples.labels.lengths
        least, most = self.token_rates
        if least > 0:
            reason = f"have under {least:g} tokens a second"
            yield Dropped(f"{self.prefix}min_tps", reason, tokens / copies[-1] < least, _HINT)
        if most < math.inf:
            reason = f"have over {most:g} tokens a second"
            yield Dropped(f"{self.prefix}max_tps", reason, tokens / copies[0] > most, _HINT)
        if self.buckets:
            unplaced = ~np.any([self._in_a_bucket(copy, tokens) for copy in copies], axis=0)
            yield Dropped(f"{self.prefix}bucket_duration_bins", "fit no bucket", unplaced, _HINT)

    def fastest_is_dropped(self, samples: Samples) -> np.ndarray:
        """Return a mask of the rows whose fastest copy, the one that is checked, is dropped."""
        seconds, tokens = self._copies(samples)[-1], samples.labels.lengths
        dropped = (seconds < self.shortest) | (tokens / seconds > self.token_rates[1])
        return dropped | ~self._in_a_bucket(seconds, tokens) if self.buckets else dropped

    def _copies(self, samples: Samples) -> list[np.ndarray]:
        """Return the clips' durations in seconds at each speed, longest first."""
        sizes = samples.inputs.sizes(samples.rule)[0]
        seconds = np.where(sizes < 0, np.nan, sizes.clip(1) / samples.rule.sample_rate)
        return [seconds / speed for speed in (_LHOTSE_SPEEDS if self.speed > 1 else [1])]

    def _in_a_bucket(self, seconds: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Return a mask of the clips that fit a bucket. Strict mode tries only the shortest."""
        placed, tried = np.isnan(seconds), np.full(len(seconds), np.inf)
        decided = placed.copy()
        for most_seconds, most_tokens, most_rate in self.buckets:
            open_to = ~decided & (seconds <= most_seconds)
            if self.strict_buckets:
                open_to &= most_seconds <= tried
                tried[open_to] = most_seconds
            fits = open_to & (tokens <= most_tokens)
            placed |= fits & (tokens / seconds <= most_rate if self.strict_buckets else True)
            decided |= fits
        return placed


def _no_duration(is_lhotse: bool, rows: pa.Table) -> np.ndarray:
    """Return a mask of the rows that lack `duration`, except those that Lhotse needs none for."""
    missing = np.ones(rows.num_rows, bool)
    for name in {"duration", "skip_mark" if is_lhotse else ""}.intersection(rows.column_names):
        missing &= rows[name].is_null().to_numpy()
    return missing & ~_in_tar(rows) if is_lhotse else missing


def _in_tar(rows: pa.Table) -> np.ndarray:
    return pc.match_substring(rows["audio"], ".tar:").fill_null(False).to_numpy()


def _samples(seconds: np.ndarray, rate: np.ndarray) -> np.ndarray:
    return np.minimum(np.nan_to_num(seconds) * rate, 2**40).astype(np.int64)


def read_loader(dataset: Config, subwords: bool) -> Loader:
    """Build the loader that `train_ds` describes."""
    common = Loader(
        prefix=dataset.prefix,
        shortest=dataset.number("min_duration", -1),
        longest=dataset.number("max_duration", math.inf),
    )
    if not dataset.switch("use_lhotse"):
        _require_off(dataset, "use_dali", "is_code_switched")
        why = "That loader cleans text in its own way, so pass its cleaning as --normalize. "
        _require_off(dataset, "hf_data_cfg", why=why)
        if dataset.number("max_utts", 0) > 0:
            _require_off(dataset, "max_utts")
        return replace(common, speed=_fastest(dataset))
    _require_off(
        dataset,
        "truncate_duration",
        "cut_into_windows_duration",
        "concatenate_samples",
        "prompt_format",
        "multi_config",
    )
    dataset.choice("keep", ["pass"], "pass")
    if dataset.number("max_cer", math.inf) < math.inf:
        raise dataset.refusal("max_cer", _DISABLE_HINT.format(f"{dataset.prefix}max_cer"))
    if _has_key(dataset.get("input_cfg"), "text_field"):
        why = "Its sets have a text_field of their own. Check each with --column text=FIELD. "
        _require_off(dataset, "input_cfg", why=why)
    per_bucket = isinstance(dataset.get("max_tps"), list)
    most = math.inf if per_bucket else dataset.number("max_tps", math.inf)
    rates = dataset.number("min_tps", -1), most
    counts_tokens = dataset.switch("pretokenize", True) and subwords
    return LhotseLoader(
        prefix=common.prefix,
        shortest=common.shortest,
        longest=common.longest,
        speed=Fraction(11, 10) if dataset.switch("perturb_speed") else Fraction(1),
        pad_seconds=dataset.number("pad_min_duration", 0),
        token_rates=rates if counts_tokens else (-1, math.inf),
        buckets=tuple(_buckets(dataset, per_bucket)),
        strict_buckets=dataset.switch("bucketing_2d_strict_mode", True),
    )


def _require_off(dataset: Config, *settings: str, why: str = "") -> None:
    for setting in settings:
        if dataset.get(setting):
            raise dataset.refusal(setting, why + _DISABLE_HINT.format(dataset.prefix + setting))


def _has_key(tree: object, key: str) -> bool:
    if isinstance(tree, dict):
        return key in tree or _has_key(list(tree.values()), key)
    return isinstance(tree, list) and any(_has_key(branch, key) for branch in tree)


def _buckets(dataset: Config, rate_per_bucket: bool) -> Iterator[tuple[float, float, float]]:
    if dataset.get("bucket_batch_size") is None:
        return
    for index in range(dataset.count("bucket_duration_bins")):
        path = f"bucket_duration_bins.{index}"
        if isinstance(dataset.get(path), list):
            rate = dataset.number(f"max_tps.{index}", math.inf) if rate_per_bucket else math.inf
            yield dataset.number(f"{path}.0", 0), dataset.number(f"{path}.1", 0), rate
        else:
            yield dataset.number(path, 0), math.inf, math.inf


def _fastest(dataset: Config) -> Fraction:
    """Return the largest speed factor of the augmentations. NeMo's `speed` rate is its inverse."""
    speed = Fraction(1)
    names = dataset.get("augmentor", {})
    if not isinstance(names, dict):
        raise dataset.refusal("augmentor")
    for name in names:
        augmentation = dataset.section(f"augmentor.{name}")
        if name in _NEVER_SHORTEN or not augmentation.number("prob", 0):
            continue
        if name not in ("speed", "time_stretch"):
            raise augmentation.refusal(
                "prob", f"To judge whole clips, add --set {augmentation.prefix}prob=0."
            )
        rates = [
            augmentation.speed("min_speed_rate", 0.9),
            augmentation.speed("max_speed_rate", 1.1),
        ]
        if augmentation.number("num_rates", 5) == 1:
            rates.pop()
        fastest = 1 / min(rates) if name == "speed" else max(rates)
        speed *= fastest if augmentation.number("prob", 0) >= 1 else max(fastest, Fraction(1))
    return speed
