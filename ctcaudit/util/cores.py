"""How much of the machine this process may use."""

import os


def available_threads() -> int:
    """The cores that the scheduler allows, which may be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
