"""What the benchmarks that time a process share."""

import os
import statistics
import subprocess
import sys
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from unittest import mock

# These two are loaded by a call's first request.
IMPORTS = """
import re, sys, time, nodepools, nodepools._kube.kubeconfig, nodepools._kube.transport
nodepools.open_nodes
"""

# ru_maxrss would count the memory of the parent, from before the exec.
PEAK_MB = r"""int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6"""


@contextmanager
def cached_bytecode():
    """Have new processes find the library compiled, as pip leaves it, even in a checkout."""
    with TemporaryDirectory() as folder, mock.patch.dict(os.environ, PYTHONPYCACHEPREFIX=folder):
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        numbers_from(IMPORTS)
        yield


def numbers_from(program, *arguments, **options):
    """Run Python code in a process of its own, and return the numbers that it prints."""
    printed = subprocess.run(
        [sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE, check=False, **options
    )
    if printed.returncode:
        raise SystemExit("The measured program failed.")
    return [float(each) for each in printed.stdout.split()]


def spread(values, digits=1):
    """Return the median, with the range in brackets."""
    low, median, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return median if len(values) == 1 else f"{median} ({low} to {high})"


def judge(targets, aims=()):
    """Print whether each claim holds, and return whether every target does."""
    for claim, holds in targets.items():
        print(f"{'met' if holds else 'MISSED'}: {claim}", flush=True)
    for claim, holds in dict(aims).items():
        print(f"aim {'met' if holds else 'not met'}: {claim}", flush=True)
    return all(targets.values())
