"""A few clips whose number of channels is not that of the others."""

from collections.abc import Iterator

import numpy as np

from ctcaudit.checks.check import Check
from ctcaudit.report.findings import Finding, FlaggedRows
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.util.wording import counted

LARGEST_MINORITY = 0.2  # with more, the loader evidently copes


class ChannelCheck(Check[ManifestBlock]):
    """A row that picks one channel of its file has one channel."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._channels: list[np.ndarray] = []  # for each block of audio; 0 where unknown
        self._samples = 0

    def block(self, block: ManifestBlock) -> list[FlaggedRows]:
        """Only keeps each clip's channels."""
        if (files := block.inputs.files) and files.kind == "audio":
            channels = files.column("channels").clip(0, 255).astype(np.uint8)
            if "channel" in block.rows.column_names:
                channels[np.asarray(block.rows["channel"].is_valid()) & (channels > 0)] = 1
            self._starts.append(self._samples)
            self._channels.append(channels)
        self._samples += len(block)
        return []

    def finish(self, samples: SampleStore) -> Iterator[FlaggedRows]:
        """The odd clips, if they are few."""
        counts = sum(
            (np.bincount(each, minlength=256) for each in self._channels), np.zeros(256, int)
        )
        counts[0] = 0
        usual, total = int(counts.argmax()), int(counts.sum())
        if total - counts[usual] > LARGEST_MINORITY * total:
            return
        others = f"{counts[usual]:,} of {counted(total, 'clip')} have {usual}"
        for start, channels in zip(self._starts, self._channels, strict=True):
            yield _odd_clips(start, channels, usual, others)


def _odd_clips(start: int, channels: np.ndarray, usual: int, others: str) -> FlaggedRows:
    def describe(index: int) -> Finding:
        own = int(channels[index - start])
        message = f"the audio has {counted(own, 'channel')}, where {others}"
        return Finding("odd-media", message, details={"channels": own})

    return FlaggedRows(
        "odd-media", start + np.flatnonzero((channels != usual) & (channels > 0)), describe
    )
