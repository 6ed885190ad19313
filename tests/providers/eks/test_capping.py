"""Stopping growth beside an autoscaler, and the settings that follow the maximum."""

import math

import pytest

from nodepools import Autoscaling, BlockedError, OperationFailedError, PoolSpec
from nodepools.events import Changed
from tests.inside import before_each_request, emulated_pool

HOLD_RIGHTS = ["SuspendProcesses", "ResumeProcesses", "CreateOrUpdateTags", "DeleteTags"]
CHECKS = "updates-check-max-unavailable"
TWO = {"updateConfig": {"maxUnavailable": 2}}


def autoscaled(box, **options):
    return box.add_pool("blue", size=3, autoscaling=Autoscaling(1, 5), **options)


def hold(box):
    blue = emulated_pool(box, "blue")
    return blue.suspended, blue.group_tags


def unavailable(pool):
    return pool.describe().raw["updateConfig"]["maxUnavailable"]


def grow_at(box, wire, action, by=1):
    """Have an autoscaler add a machine just before AWS sees the first such request."""
    blue, done = emulated_pool(box, "blue"), []

    def grow(exchange):
        if wire.action_of(exchange.request) == action and not done:
            done.append(box.resize_pool("blue", blue.size + by))

    before_each_request(box, grow)
    return done


@pytest.mark.parametrize("action", ["eks:UpdateNodegroupConfig", "autoscaling:SuspendProcesses"])
@pytest.mark.parametrize(
    "call",
    [
        lambda blue: blue.scale(2),
        lambda blue: blue.scale_to_zero(),
        lambda blue: blue.cluster.ensure_pool(PoolSpec("blue", autoscaling=False)),
    ],
    ids=["scale", "park", "ensure"],
)
def test_a_machine_added_as_the_pool_is_capped_costs_no_pod(box, wire, action, call):
    blue = autoscaled(box)
    box.add_workload("web", replicas=3, max_unavailable=1)
    box.add_pool("green")
    grown = grow_at(box, wire, action)

    call(blue)

    assert grown
    assert (box.casualties(), hold(box)) == ([], ([], {}))


def busy(box):
    """Return a pool with much room to grow, and a pod on each machine."""
    blue = box.add_pool("blue", size=3, autoscaling=Autoscaling(1, 9))
    box.add_workload("web", replicas=3, max_unavailable=1)
    return blue


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(
    "actions",
    [
        ["autoscaling:SuspendProcesses"],
        ["autoscaling:SetDesiredCapacity", "eks:UpdateNodegroupConfig"],
    ],
)
def test_an_autoscaler_that_overshoots_a_scale_up_costs_no_pod(box, wire, actions, wait):
    blue = busy(box)
    grown = [grow_at(box, wire, action, by=4) for action in actions]
    blue.scale(4, wait=wait)
    box.advance(600)
    assert any(grown)
    assert (box.casualties(), hold(box)) == ([], ([], {}))


@pytest.mark.parametrize("right", [None, "SetDesiredCapacity", *HOLD_RIGHTS[:3]])
def test_one_scale_up_that_does_not_wait_is_enough(box, spoil, right):
    blue = busy(box)
    spoil(box, f"autoscaling:{right}", "denied", math.inf)
    result = blue.scale(5, wait=False)
    box.advance(600)
    assert ("missing-right" in [each.code for each in result.findings]) == bool(right)
    assert (len(box.machines("blue")), hold(box)[0]) == (5, [])
    assert blue.describe().autoscaling == Autoscaling(1, 9)


@pytest.mark.parametrize("bounds", [Autoscaling(1, 5), Autoscaling(4, 9)], ids=str)
def test_an_autoscaler_that_overshoots_new_bounds_costs_no_pod(box, wire, bounds):
    blue = busy(box)
    grown = grow_at(box, wire, "eks:UpdateNodegroupConfig", by=4)
    blue.cluster.ensure_pool(PoolSpec("blue", autoscaling=bounds))
    assert grown
    assert (box.casualties(), hold(box), blue.describe().autoscaling) == ([], ([], {}), bounds)


def test_a_scale_up_that_waits_needs_no_right_to_size_the_group(box, wire, spoil):
    blue = busy(box)
    spoil(box, "autoscaling:SetDesiredCapacity", "denied", math.inf)
    grown = grow_at(box, wire, "eks:UpdateNodegroupConfig", by=4)
    assert blue.scale(4).findings == ()
    assert grown
    assert (box.casualties(), hold(box), len(box.machines("blue"))) == ([], ([], {}), 4)


def test_new_bounds_that_are_not_waited_for_leave_the_pool_free_to_grow(box):
    busy(box).cluster.ensure_pool(PoolSpec("blue", autoscaling=Autoscaling(1, 5)), wait=False)
    box.advance(600)
    assert (emulated_pool(box, "blue").bounds, hold(box)) == ((1, 5), ([], {}))


class Killed(BaseException):
    pass


def kill_park(box, blue, after, **options):
    def die(event):
        if isinstance(event, Changed) and after in str(event):
            raise Killed

    with pytest.raises(Killed):
        blue.scale_to_zero(on_event=die, **options)
    box.advance(60)
    assert hold(box) == (["Launch"], {"nodepools-hold": "v1"})


@pytest.mark.parametrize("after", ["suspend its launches", "set its bounds"])
@pytest.mark.parametrize("size", [None, 2, 3, 4, 0], ids=["restore", "2", "3", "4", "park"])
def test_any_later_call_undoes_a_park_that_was_killed_in_its_hold(box, after, size):
    kill_park(box, autoscaled(box), after)
    blue = box.open_pool("blue")
    if size == 0:
        blue.scale_to_zero()
        assert (box.machines("blue"), hold(box)) == ([], ([], {}))
    blue.scale(size) if size else blue.restore()

    info = blue.describe()
    assert (len(box.machines("blue")), info.autoscaling) == (size or 3, Autoscaling(1, 5))
    assert (hold(box), info.raw["tags"], box.cordoned()) == (([], {}), {}, [])


def test_a_twin_that_suspends_a_moment_later_never_lifts_the_hold(box, wire):
    blue, seen = autoscaled(box), []

    def as_the_first_caller(exchange):
        if seen:
            seen.append(("Launch" in hold(box)[0], "nodepools-hold" in hold(box)[1]))
        elif wire.action_of(exchange.request) == "autoscaling:ResumeProcesses":
            emulated_pool(box, "blue").set_suspended(["Launch"])
            hold(box)[1]["nodepools-hold"] = "v1"
            seen.append((True, True))

    before_each_request(box, as_the_first_caller)
    blue.scale_to_zero(wait=False)

    assert set(seen) == {(True, True)}


def test_a_twin_that_finds_the_pool_at_its_maximum_keeps_the_hold_through_its_update(box):
    """The first caller has read a size of 3, and its cap may be on its way."""
    kill_park(box, autoscaled(box), "suspend its launches")
    box.resize_pool("blue", 5)

    box.open_pool("blue").scale_to_zero(wait=False)
    box.advance(60)

    assert (emulated_pool(box, "blue").bounds, hold(box)[0]) == ((5, 5), ["Launch"])


def test_restore_lifts_a_hold_without_a_record_too(box):
    kill_park(box, autoscaled(box), "suspend its launches", record=False)
    box.open_pool("blue").restore()
    assert hold(box) == ([], {})


def test_restore_lifts_the_hold_of_a_call_that_was_cut_short(box):
    blue = autoscaled(box)
    blue.scale_to_zero(wait=False)
    box.advance(60)
    assert hold(box)[0] == ["Launch"]
    assert "suspended its launches" in blue.describe().problems[0]

    box.open_pool("blue").restore()
    assert (hold(box), blue.describe().autoscaling) == (([], {}), Autoscaling(1, 5))


def test_a_cap_that_fails_leaves_the_pool_free_to_grow(box):
    blue = autoscaled(box)
    box.fail_next_operation("an internal error")
    with pytest.raises(OperationFailedError):
        blue.scale_to_zero()
    assert hold(box) == ([], {})


def test_someone_elses_suspension_stays(box):
    blue = autoscaled(box, group={"SuspendedProcesses": [{"ProcessName": "Launch"}]})
    blue.scale(2)
    assert "cannot grow" in blue.describe().problems[0]
    assert hold(box) == (["Launch"], {})


@pytest.mark.parametrize("right", HOLD_RIGHTS)
def test_without_a_right_to_hold_it_caps_at_once_and_warns(box, spoil, right):
    blue = autoscaled(box)
    spoil(box, f"autoscaling:{right}", "denied", math.inf)

    result = blue.scale_to_zero(wait=False)
    box.advance(60)

    assert "missing-right" in [each.code for each in result.findings]
    assert (emulated_pool(box, "blue").bounds, hold(box)[0]) == ((3, 3), [])


@pytest.mark.parametrize(
    "options",
    [
        {"group": {"Tags": [{"Key": "nodepools-hold", "Value": "v2"}]}},
        {"tags": {"nodepools-max-unavailable": "v2.3"}},
    ],
)
def test_a_tag_from_a_later_release_blocks(box, options):
    with pytest.raises(BlockedError, match="Upgrade nodepools"):
        autoscaled(box, **options).scale_to_zero()
    assert box.writes() == []


@pytest.mark.parametrize("quirks", [(), (CHECKS,)])
def test_max_unavailable_goes_down_with_the_maximum_and_comes_back(sandbox, quirks):
    box = sandbox(*quirks)
    blue = autoscaled(box, nodegroup={"updateConfig": {"maxUnavailable": 4}})

    blue.scale_to_zero(drain=False)
    assert unavailable(blue) == 1
    assert blue.diff(PoolSpec("blue", native={"updateConfig": {"maxUnavailable": 4}})) == ()

    box.open_pool("blue").restore(drain=False)
    assert (unavailable(blue), blue.describe().raw["tags"]) == (4, {})


def test_a_max_unavailable_set_while_parked_is_the_one_that_comes_back(sandbox):
    box = sandbox(CHECKS)
    blue = autoscaled(box, nodegroup=TWO)
    blue.scale_to_zero(drain=False)
    blue.cluster.ensure_pool(PoolSpec("blue", native={"updateConfig": {"maxUnavailable": 3}}))
    blue.restore(drain=False)
    assert unavailable(blue) == 3


def test_a_max_unavailable_that_someone_else_sets_meanwhile_stays(box, sdk):
    blue = autoscaled(box, nodegroup=TWO)
    blue.scale_to_zero(drain=False)
    config = {"maxUnavailablePercentage": 50}
    sdk.update_nodegroup_config(clusterName="sandbox", nodegroupName="blue", updateConfig=config)
    blue.restore(drain=False)
    assert (blue.describe().raw["updateConfig"], blue.describe().raw["tags"]) == (config, {})


def test_a_clone_that_starts_below_its_max_unavailable_gets_it_with_its_bounds(sandbox):
    box = sandbox(CHECKS)
    blue = box.add_pool("blue", size=1, autoscaling=Autoscaling(0, 2), nodegroup=TWO)
    blue.replace(PoolSpec("green"), old="delete")
    assert unavailable(box.open_pool("green")) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda blue, **options: blue.drain(stop_growth=True, **options),
        lambda blue, **options: blue.cluster.ensure_pool(
            PoolSpec("blue", autoscaling=False), **options
        ),
    ],
    ids=["drain", "ensure"],
)
def test_repeating_a_call_lifts_its_hold(box, call):
    call(autoscaled(box), wait=False)
    box.advance(60)
    call(box.open_pool("blue"))
    assert hold(box) == ([], {})


@pytest.mark.parametrize(
    "call",
    [
        lambda blue: blue.scale(1),
        lambda blue: blue.cluster.ensure_pool(PoolSpec("blue", size=1, autoscaling=False)),
    ],
    ids=["scale", "ensure"],
)
def test_a_fixed_pool_that_grows_as_its_bounds_are_closed_is_shrunk_again(box, wire, call):
    blue = box.add_pool("blue", size=2)
    grown = grow_at(box, wire, "autoscaling:SuspendProcesses")

    call(blue)

    assert grown
    assert (blue.describe().size, len(box.machines("blue")), hold(box)) == (1, 1, ([], {}))
