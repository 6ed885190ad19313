"""Scenes and probes for the tests of self-managed groups."""

import pytest

from nodepools import Autoscaling, BlockedError
from nodepools.events import PodEvicted
from tests.inside import emulated_pool

QUIRKS = ("short-pages", "decrements-twice", "standby-decrements", "leaving-is-in-use")
BOUNDS = Autoscaling(1, 5)
NOTE = "nodepools-suspended"
FOR_A_DRAIN = ["AZRebalance", "AlarmNotification", "InstanceRefresh", "Launch", "ScheduledActions"]
WHILE_PARKED = ["AlarmNotification", "ScheduledActions"]


def add(box, name="workers", **options):
    return box.add_pool(name, kind="asg", **{"autoscaling": BOUNDS} | options)


def busy(box, **options):
    """Return a group that runs a budgeted app, beside an empty node group."""
    workers = add(box, **options)
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    return workers


def group(box):
    return emulated_pool(box, "asg:workers")


def sizes(box):
    least, most = group(box).bounds
    return least, group(box).size, most


def traces(box):
    """Return the suspended processes, and our tags."""
    return group(box).suspended, [key for key in group(box).tags if key.startswith("nodepools-")]


def actions(box, since=0):
    return [each.rpartition(":")[2] for each in box.writes()[since:]]


def codes(outcome):
    return [finding.code for finding in outcome.findings]


def abandon(call, *args, **options):
    """Press Ctrl-C at the call's first eviction."""

    def interrupt(event):
        if isinstance(event, PodEvicted):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call(*args, on_event=interrupt, **options)


def refusal(box, call, match):
    """Return the error of a call that must be blocked before its first change."""
    with pytest.raises(BlockedError, match=match) as refused:
        call()
    assert (box.writes(), box.cordoned()) == ([], [])
    return refused.value


VERBS = {
    "scale_to_zero": lambda box, pool, **options: pool.scale_to_zero(**options),
    "delete": lambda box, pool, **options: pool.delete(**options),
    "scale": lambda box, pool, **options: pool.scale(2, **options),
    "remove_nodes": lambda box, pool, **options: pool.remove_nodes(_first(box), **options),
    "replace_nodes": lambda box, pool, **options: pool.replace_nodes(_first(box), **options),
}
"""Those that remove machines."""


def _first(box):
    return box.machines("asg:workers")[:1]
