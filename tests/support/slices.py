"""Parts of the suite. Each is chosen by the tests' names, so it is the same on every run."""

import hashlib
import math
from collections import defaultdict

from tests.inside import CLOUDS

CORE = ("tests/api/", "tests/drain/", "tests/engine/", "tests/verbs/")
"""Their subject is code that all clouds share. Adapters have `tests/providers/`."""
PER_CLOUD = (
    "tests/api/test_pickling.py",
    "tests/engine/test_lookalikes.py",
    "tests/engine/test_record.py",
    "tests/verbs/test_find_pools.py",
    "tests/verbs/test_open_cluster.py",
    "tests/verbs/test_sequence.py",
)
"""These are about each cloud's own credentials, ids or stored form."""


def on_one_cloud(tests):
    """Of each test of the core that is repeated on every cloud, keep one cloud's."""
    repeats = defaultdict(list)
    for test in tests:
        if test.nodeid.startswith(CORE) and not _depends_on_the_cloud(test):
            repeats[_name_without_cloud(test)].append(test)
    spare = set()
    for group in repeats.values():
        if len(group) == len(CLOUDS):
            spare.update(_shuffled(group)[1:])
    return [test for test in tests if test not in spare]


def sample(tests, one_in):
    """Keep that share of each file's tests, and at least one."""
    files = defaultdict(list)
    for test in tests:
        files[test.path].append(test)
    kept = set()
    for group in files.values():
        kept.update(_shuffled(group)[: math.ceil(len(group) / one_in)])
    return [test for test in tests if test in kept]


def _depends_on_the_cloud(test):
    return test.nodeid.startswith(PER_CLOUD) or "cloud" in test.function.__code__.co_names


def _name_without_cloud(test):
    name, _, case = test.nodeid.removesuffix("]").partition("[")
    return name, *(None if word in CLOUDS else word for word in case.split("-"))


def _shuffled(tests):
    return sorted(tests, key=lambda test: hashlib.sha256(test.nodeid.encode()).digest())
