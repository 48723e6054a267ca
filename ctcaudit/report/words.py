"""The words of an aligned sample, as `align` gives them."""

from typing import NotRequired, TypedDict


class Word(TypedDict):
    """One word, in the frames [start_frame, end_frame). Seconds and pixels are given where known.

    Its confidence is the mean probability of its tokens over their frames.
    """

    word: str
    start_seconds: NotRequired[float]
    end_seconds: NotRequired[float]
    start_pixel: NotRequired[int]
    end_pixel: NotRequired[int]
    start_frame: int
    end_frame: int
    confidence: float


class AlignedSample(TypedDict):
    """One sample. `words` is None if it has no alignment.

    offset_seconds: for a segment, where it starts in its recording. Its words' times start there.
    """

    id: str
    index: int
    offset_seconds: NotRequired[float]
    words: list[Word] | None
