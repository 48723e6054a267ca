"""The layout of a packed batch: columns of an 8-byte word per sample, then the int32 labels.

cuda/kernels/job.cuh has the same list of columns, and explains them.
"""

WORD_BYTES = 8
LOSSES, UNUSUAL, NEEDS_FLOAT64, TOTAL_EXPONENTS = range(4)  # written by the GPU
WEIGHTS, FRAMES, LENGTHS, LABEL_STARTS, MEMBERS, LABELS = range(4, 10)
INVALID = -1, 0, 0, False  # the result of packing invalid input
