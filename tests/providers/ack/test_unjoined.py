"""Machines that never joined are billed and counted, but are in no list of nodes."""

import pytest

from nodepools import Autoscaling, BlockedError, State
from tests.inside import emulated_pool

POOLS = [{}, {"autoscaling": Autoscaling(1, 6)}, {"legacy": True}, {"recycle": True}]


@pytest.mark.parametrize("options", POOLS)
def test_they_are_counted_and_reported(box, options):
    info = box.add_pool("blue", size=4, never_joined=2, **options).describe()
    assert (info.size, info.machines, info.state) == (4, 4, State.DEGRADED)
    assert "2 of its machines are offline" in info.problems[0]


@pytest.mark.parametrize("quirks", [(), ["unset-size-is-zero", "autoscaler-drops-size"]])
@pytest.mark.parametrize("options", POOLS)
@pytest.mark.parametrize("drain", [True, False])
def test_a_park_takes_them_too(box, options, drain):
    blue = box.add_pool("blue", size=4, never_joined=2, **options)
    truth = emulated_pool(box, "blue")
    assert blue.scale_to_zero(drain=drain).record.size == 4
    assert [each.id for each in truth.machines if each.state != "stopped"] == []
    assert blue.describe().problems == ()


@pytest.mark.parametrize("lost", [2, 4])
@pytest.mark.parametrize("quirks", [(), ["unset-size-is-zero"]])
def test_a_delete_is_sent_only_once_they_are_gone(box, sent, lost):
    box.add_pool("blue", size=4, never_joined=lost, legacy=True).delete()
    assert (box.pools(), len(sent("DeleteClusterNodepool"))) == ([], 1)


def test_a_shrink_that_cannot_name_them_is_refused_at_once(box):
    blue = box.add_pool("blue", size=4, never_joined=1)
    with pytest.raises(BlockedError, match=r"cloud-forbids.*1 machine that never joined.* asg-"):
        blue.scale(2)
    assert (box.writes(), box.cordoned()) == ([], [])
