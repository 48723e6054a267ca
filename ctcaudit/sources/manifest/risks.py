"""Find the ways in which a verdict could be wrong because a size was stated and not measured."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctcaudit.frame_rules import PRESETS, to_samples
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.toolkits import Risk
from ctcaudit.toolkits.inputs import sped_up


def size_risks(block: ManifestBlock) -> Iterator[Risk]:
    """Yield the risks that do not depend on a toolkit. A sample that they hit gets may-not-fit."""
    rule, inputs = block.rule, block.inputs
    if rule is None or rule.constant is not None:
        return
    if block.audio_rule and (clips := inputs.clips) and clips.rounding.any():
        yield Risk(
            "within the rounding of its stated duration",
            "Let ctcaudit read the audio (--root DIR says where it is), or state more digits.",
            block.fewest_frames,
        )
    if (stored := block.frames_from_features) is not None:
        yield Risk(
            "if the model reads the stored features",
            "If it does, give --model its stages without the first.",
            stored,
        )
    if block.toolkit or rule.name in PRESETS:
        return  # its loader is known
    if block.audio_rule and clips and inputs.files:
        is_stated = ~np.isnan(clips.stated) & np.isnan(clips.start)
        sizes = to_samples(np.where(is_stated, clips.stated, 0), rule.sample_rate)
        is_read = is_stated & (inputs.files.column("samples") >= 0)
        yield Risk(
            "if the loader stops at the stated duration, as NeMo's does",
            "Correct the duration. --media skip judges by the durations alone.",
            np.where(is_read, rule.frames(sped_up(sizes, block.speed)), -1),
        )
    if (pictures := inputs.pictures) and pictures.rotated.any():
        yield Risk(
            f"if the loader {'ignores' if rule.exif else 'applies'} the image's EXIF rotation",
            "Save the image upright, without the tag.",
            inputs.frames_under(replace(rule, exif=not rule.exif), block.speed),
        )
