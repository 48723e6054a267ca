"""Why the shapes and lengths that a loss was given do not belong together."""

import numpy as np

SWAPPED_HINT = (
    "The input lengths and the label lengths seem to be swapped. torch takes log_probs, targets, "
    "input_lengths and target_lengths, in that order."
)
_TRANSPOSE_HINT = (
    "The scores seem to be batch first, and the loss takes (T, N, V). Pass "
    "log_probs.transpose(0, 1); a reshape or a view would mix the samples."
)


def axes_hint(shape: tuple[int, ...], samples: int, longest: int = 0) -> str:
    """The likely cause, if scores of `shape` should be (T, `samples`, V) and are not.

    `longest` is the greatest input length, where it is known.

    >>> axes_hint((8, 60, 30), 8) == _TRANSPOSE_HINT
    True
    >>> "DataParallel" in axes_hint((120, 4, 30), 8)
    True
    """
    if len(shape) != 3 or samples == shape[1] or not all(shape):
        return ""
    if samples == shape[0] and shape[2] >= longest > shape[1]:
        return "The scores seem to be (N, V, T). Pass log_probs.permute(2, 0, 1)."
    if samples == shape[0]:
        return _TRANSPOSE_HINT
    return gathered_hint(shape, samples)


def gathered_hint(shape: tuple[int, ...], samples: int) -> str:
    """A hint if `shape` is (k * T, `samples` / k, V), and nothing otherwise."""
    if len(shape) != 3 or shape[1] < 1:
        return ""
    replicas, rest = divmod(samples, shape[1])
    if not rest and replicas > 1 and shape[0] % replicas == 0:
        return (
            f"The scores look like {replicas} parts of a batch that were joined along time, as "
            "DataParallel joins outputs that are time first. Return (N, T, V) from the model, "
            "and transpose it outside. Otherwise, give one label per sample."
        )
    return ""


def look_swapped(
    frames: np.ndarray, label_lengths: np.ndarray, capacity: int, label_shape: tuple[int, ...]
) -> bool:
    """Whether the two lengths are impossible as they stand, and fit in each other's place.

    >>> look_swapped(np.array([2, 3]), np.array([9, 8]), capacity=9, label_shape=(2, 3))
    True
    """
    if not len(frames) or frames.shape != label_lengths.shape or not label_shape:
        return False

    def fit_the_labels(lengths: np.ndarray) -> bool:
        if len(label_shape) == 1:
            return bool(lengths.sum() == label_shape[0])
        return bool(lengths.max() <= label_shape[-1])

    in_range = frames.min() >= 0 and label_lengths.max() <= capacity
    is_longer = in_range and bool((label_lengths > frames).mean() > 0.5)
    return is_longer and fit_the_labels(frames) and not fit_the_labels(label_lengths)
