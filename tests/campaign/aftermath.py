"""Once the faults have stopped, one more call finishes the job or takes it back.

If that call is refused for good cause, its advice is followed, and it must then succeed.
"""

import math
from dataclasses import replace

from nodepools import (
    DeadlineError,
    InvalidInputError,
    NotFoundError,
    PartialFailureError,
    RecreatedError,
    UnreachableError,
)
from nodepools.provider.marks import EMPTY, RECORD
from tests.campaign.kinds import DYNAMIC, MANAGED, kind_of
from tests.campaign.scenarios import GIVE_UP
from tests.campaign.topology import has_rules
from tests.campaign.violation import Violation
from tests.campaign.world import FOREIGN_LABELS, SLOW_START

# A budget of one pod opens only if there is room for a second.
_LACK_OF_ROOM = {"no-capacity", "budget-starved", "budget-never", "workload-unhealthy"}
_HELD_BY_A_SICK_POD = {"budget-never", "workload-degraded", "not-recreated"}
_SUCCESSORS = ("green", "blue-2", "blue2")


class Aftermath:
    def __init__(self, world, oracle, calls, caller, has_recreations):
        self._world, self._oracle, self._calls, self._caller = world, oracle, calls, caller
        self._has_recreations = has_recreations
        self._has_rival = False

    def finish(self, scenario, rival, *, goes_back):
        world, oracle = self._world, self._oracle
        self._stop_the_faults()
        self._has_rival = bool(rival)
        if rival:
            self._see_through(rival)
        if goes_back and self._has_way_back(scenario):
            world.timeline.advance(world.seconds(300))  # What the cloud has accepted goes ahead.
            scenario = replace(scenario.way_back, pools=scenario.pools)
        is_done = self._see_through(scenario)
        if is_done and scenario.undo:
            oracle.check_state()
            is_done = self._see_through(replace(scenario.undo, pools=scenario.pools))
        if is_done:
            oracle.availability.check_surges_are_over()
        if is_done and self._is_left_paused_by(rival):
            is_done = self._see_through(replace(GIVE_UP, pools=rival.pools))
        if is_done:
            oracle.check_settings_are_back()

    def _is_left_paused_by(self, rival):
        pool = self._world.named.get(self._world.shared_pool)
        return pool and kind_of(pool) != MANAGED and not rival.resizes and self._world.exists(pool)

    def _stop_the_faults(self):
        world = self._world
        world.tell("the faults have stopped")
        world.box.heal()
        world.replacements.mend()
        for gateway in world.gateways:
            gateway.injections.clear()
        for pool in world.node_pools:
            pool.switches.stop_meddling()
        # As a park on EKS advises. And no pool loses machines while calls are compared.
        world.autoscaler.leaves_parked_pools, world.autoscaler.unneeded_seconds = True, math.inf
        doomed = "fail_an_operation" in world.happened  # That fault lasts until it has failed.
        pause = 1200 if doomed else world.dice.choice([0, 0, 200])
        world.timeline.advance(pause * world.emulator.pace)
        if world.emulator.cluster_exists:
            world.kubernetes.start()

    def _has_way_back(self, scenario):
        world, pools = self._world, self._world.pools_of(scenario)
        is_barred = any("Launch" in s.get("suspended", ()) for s in world.first_settings.values())
        # A rival's `remove_nodes` has taken the last node that a finished scale left.
        is_barred |= self._has_rival and any(
            not pool.size and EMPTY in pool.tags and RECORD not in pool.tags for pool in pools
        )
        return scenario.way_back and not (is_barred or any(map(world.may_be_deleting, pools)))

    def _see_through(self, scenario):
        """Return False if it is right to fail for good."""
        world = self._world
        remedies = [
            self._delete_the_stillborn,
            self._release_the_pool,
            self._let_pods_start,
            self._add_nodes,
        ]
        while error := self._call(scenario):
            if excuse := self._excuse(scenario, error):
                world.happened.append(f"last call refused: {excuse}")
                return False
            remedy = next((each for each in remedies if each(scenario, error)), None)
            if remedy is None:
                raise Violation("cannot finish", error)
            remedies.remove(remedy)
            world.happened.append(
                f"last call's advice: {remedy.__name__.replace('_', ' ').strip()}"
            )
        return True

    def _call(self, scenario):
        world, had_cluster = self._world, not self._world.lost_cluster
        error = self._calls.make(self._caller, scenario, timeout=180 if world.is_real else 7200)
        # A scene's own deletion of the cluster may come after the other faults.
        return self._call(scenario) if error and had_cluster and world.lost_cluster else error

    # When it cannot succeed

    def _excuse(self, scenario, error):
        if isinstance(error, PartialFailureError) and error.results:
            excuses = [self._excuse(scenario, r.error) for r in error.results.values() if r.error]
            return all(excuses) and excuses[0]
        if failures := getattr(error, "failures", None):  # Of a search.
            (error,) = failures.values()
        world, codes = self._world, _blockers(error)
        pools = world.pools_of(scenario)
        if self._has_recreations and "cannot say whether it was recreated" in str(error):
            return "a recreation is in doubt"
        if "left-running" in codes and any(
            getattr(p, "orphaned", False) for p in world.emulator.pools.values()
        ):
            return "a group has outlived its cluster"
        is_going = world.lost_cluster or any(
            not world.exists(p) or world.may_be_deleting(p) for p in pools
        )
        is_absence = isinstance(error, NotFoundError | RecreatedError) or codes == {"being-deleted"}
        if is_absence and is_going and not scenario.accepts_absence:
            return "its pool is gone"
        if scenario.by_selector and isinstance(error, InvalidInputError | UnreachableError):
            has_nodes = any(world.exists(pool) and pool.active for pool in pools)
            return None if has_nodes else "its pool is gone"
        named = {nodes[0] for nodes in world.first_nodes.values()}
        gone = {*world.scaled_in, *world.given_to_rival}
        if not scenario.writes:  # Then it has removed none itself.
            gone |= named - {machine.node for pool in pools for machine in pool.active}
        if isinstance(error, NotFoundError) and named & gone:
            return "its node is gone"
        if "outside-bounds" in codes and any(map(self._was_shrunk_to_its_minimum, pools)):
            return "its pool is at its minimum"
        return None

    def _was_shrunk_to_its_minimum(self, pool):
        bounds = self._world.original[pool.name].autoscaling
        has_others = self._has_rival or pool in self._world.scaled_in.values()
        return has_others and bounds and pool.size <= bounds.min

    # When it can, given help

    def _delete_the_stillborn(self, scenario, error):
        """No cloud mends a pool whose creation failed, and we never delete one unasked."""
        broken = {each.objects for each in error.findings if each.code == "pool-broken"}
        made_again = [pool.name for pool in self._world.taken_away if scenario.by_name]
        if "fail_an_operation" in self._world.happened:
            for name in (*_SUCCESSORS, *made_again):
                if broken == {(f"{self._caller.cluster.id}/{name}",)}:
                    self._world.box.open_pool(name).delete(progress=False)
                    return True
        return False

    def _release_the_pool(self, scenario, error):
        if is_held := self._world.shared_pool and _blockers(error) == {"other-call"}:
            self._see_through(replace(GIVE_UP, pools=scenario.pools))
        return is_held

    def _let_pods_start(self, scenario, error):
        """One that has been down for five minutes counts as broken, although it is about to run."""
        world, codes = self._world, _blockers(error)
        pods = (pod for app in world.apps for pod in world.pods_of(app))
        is_starting = any(pod.node and not pod.is_ready for pod in pods)
        was_long_down = world.now > SLOW_START and is_starting
        if has_cause := was_long_down and not codes.isdisjoint(_HELD_BY_A_SICK_POD):
            world.timeline.advance(3 * world.kubernetes.pod_start_seconds + world.seconds(30))
        return has_cause

    def _add_nodes(self, scenario, error):
        world = self._world
        is_tight = any(app.is_choosy for app in world.apps.values())
        is_short = lacks_room(error) or self._has_waited_for_karpenter(error)
        if has_cause := is_short and (is_tight or self._has_rival or world.taken_away):
            add_nodes(world, 6)
        return has_cause

    def _has_waited_for_karpenter(self, error):
        """Its stand-in ignores topology. On the real clock, the call ends before its patience."""
        world = self._world
        has_run_out = world.is_real and isinstance(error, DeadlineError)
        may_launch = any(kind_of(pool) == DYNAMIC and pool.may_launch for pool in world.node_pools)
        barred = {pod.labels["app"] for pod in world.unschedulable() if has_rules(pod)}
        awaited = (f.objects[0] for f in error.findings if f.code == "workload-unhealthy")
        is_barred = any(name.rpartition("/")[2] in barred for name in awaited)
        return has_run_out and may_launch and is_barred and not world.cordons()


def lacks_room(error):
    codes = _blockers(error)
    return codes & _LACK_OF_ROOM and codes <= _LACK_OF_ROOM | _HELD_BY_A_SICK_POD


def add_nodes(world, count):
    with world.timeline.lock:
        if world.emulator.cluster_exists:
            world.stirred_at = world.now
            world.add_bystander(f"relief{len(world.calls)}", count, labels=FOREIGN_LABELS)
    world.timeline.advance(world.seconds(30))


def _blockers(error):
    errors = [error, *(each.error for each in error.results.values() if each.error)]
    return {f.code for each in errors for f in each.findings if f.blocking} - {"pool-failed"}
