"""Puts a measured block to its trainer: what it loads, what it drops, and what stays in doubt."""

from dataclasses import replace

import numpy as np

from ctcaudit.frame_rules import FrameRule
from ctcaudit.media.stored import UNKNOWN
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.settings import ManifestSettings
from ctcaudit.toolkits import DATA_DOUBTS, EstimatedFrames, Risk, Samples


def as_trained(block: ManifestBlock, settings: ManifestSettings) -> ManifestBlock:
    """The block with this trainer's inputs and frames. Rows that it drops are marked, but stay."""
    trainer, drops = settings.trainer, []
    inputs = trainer.loaded(block.rows, block.measured) if trainer else block.measured
    block = under_rule(replace(block, inputs=inputs, speed=settings.speed), settings.rule)
    dropped = np.zeros(len(block), bool)
    for drop in trainer.dropped(_samples(block, settings)) if trainer else ():
        if (rows := drop.rows & ~dropped & ~block.unreadable).any():
            drops.append(replace(drop, rows=rows))
            dropped |= rows
    dropped |= block.labels.skipped & ~block.unreadable
    return replace(block, toolkit=trainer.toolkit if trainer else "", drops=drops, dropped=dropped)


def under_rule(block: ManifestBlock, rule: FrameRule | None) -> ManifestBlock:
    """The same samples, with the frames of another rule. With none, the manifest states them."""
    frames = block.inputs.frames_under(rule, block.speed)
    if block.unreadable.any():
        frames = np.where(block.unreadable, UNKNOWN, frames)
    return replace(block, rule=rule, frames=frames)


def doubts_of(block: ManifestBlock, settings: ManifestSettings) -> list[Risk | EstimatedFrames]:
    """Those of the trainer, and then those of this kind of data."""
    if settings.trainer is None or not len(block):
        return []
    samples = _samples(block, settings)
    return [doubt for find in (settings.trainer.doubts, *DATA_DOUBTS) for doubt in find(samples)]


def _samples(block: ManifestBlock, settings: ManifestSettings) -> Samples:
    assert block.rule is not None
    return Samples(
        format=settings.format,
        rows=block.rows,
        labeler=settings.labeler,
        labels=block.labels,
        inputs=block.inputs,
        rule=block.rule,
        speed=block.speed,
        frames=block.frames,
    )
