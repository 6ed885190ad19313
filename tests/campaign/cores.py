"""Keeping a worker on one core.

On the virtual clock its threads take turns, and waking one on another core costs more.
"""

import os
from contextlib import contextmanager


@contextmanager
def on_one_core(worker):
    """It holds for this thread, and for the threads and processes that it starts."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[worker % len(cores)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
