"""Count the CPU cores that this process may use."""

import os


def available_threads() -> int:
    """Return the number of cores that this process may run on, which can be fewer than exist."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
