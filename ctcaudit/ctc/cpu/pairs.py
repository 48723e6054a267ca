"""The forward and the backward recursion for one vector of pairs of states.

Pair i is blank i and the label i after it; pair L has only the last blank. A column stores the
blanks of its vector k as wide vector 2k, and their labels as 2k + 1. Which pairs share a vector is
up to the kernel. alpha includes its frame's emission and beta does not, so a state's occupancy is
alpha * beta / total.
"""

from ctcaudit.ctc.cpu.buffers import Buffer
from ctcaudit.ctc.cpu.jit import helper
from ctcaudit.ctc.cpu.simd import Lanes, is_double
from ctcaudit.ctc.cpu.wide import Wide, choose, load_wide, plus, store_wide, times


@helper
def negligible_share(model: Buffer) -> float:
    """An occupancy below this is left out of the gradient."""
    return 1e-22 if is_double(model) else 1e-12


@helper
def step_forward(
    alpha: tuple[Buffer, Buffer],
    k: int,
    labels_before: Wide,
    repeated: Lanes,
    emissions: tuple[Wide, Wide],
) -> None:
    """Move vector k over a frame, from the first column of `alpha` to the second.

    `labels_before` is alpha at each pair's left, and `repeated` is true where its label equals
    that one. The emissions are the blanks' and the labels'.
    """
    old, new = alpha
    blanks, labels = load_wide(old, 2 * k), load_wide(old, 2 * k + 1)
    into_blanks = plus(blanks, labels_before)
    into_labels = plus(labels, choose(repeated, blanks, into_blanks))
    store_wide(new, 2 * k, times(into_blanks, emissions[0]))
    store_wide(new, 2 * k + 1, times(into_labels, emissions[1]))


@helper
def step_backward(
    beta: Buffer, k: int, repeated: Lanes, emissions: tuple[Wide, Wide]
) -> tuple[Wide, Wide]:
    """Move the blanks of vector k back over a frame.

    Returns the two parts of the labels' new beta: that of staying, and that of moving on to these
    pairs, which belongs to the label at each pair's left.
    """
    blanks = times(load_wide(beta, 2 * k), emissions[0])
    staying = times(load_wide(beta, 2 * k + 1), emissions[1])
    from_blanks = plus(blanks, staying)
    store_wide(beta, 2 * k, from_blanks)
    return staying, choose(repeated, blanks, from_blanks)
