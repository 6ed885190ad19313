"""What must be true of a pool, or of the cluster, when a call says that it has succeeded."""

import json

from nodepools import Autoscaling
from nodepools.provider.marks import RECORD, REPLACES
from nodepools.testing._kubernetes.objects import dig
from tests.campaign.kinds import DYNAMIC, kind_of
from tests.campaign.world import machines


def each_pool(*goals):
    return lambda world, pools: {
        f"{pool.name} {holds.__name__}": holds(world, pool) for pool in pools for holds in goals
    }


def overall(holds):
    return lambda world, pools: {"the cluster": holds(world)}


def is_gone(world, pool):
    return not (world.exists(pool) or pool.machines or _claims(pool))


def is_drained(world, pool):
    nodes = {machine.node for machine in _ours(world, pool) if machine.state != "leaving"}
    joined = [node for node in world.store.all("Node") if node.name in nodes]
    is_cordoned = all(node["spec"].get("unschedulable") for node in joined)
    pods = world.emulator.movable_pods(each for each in pool.machines if each.node in nodes)
    return is_cordoned and all(pod.is_finished for pod in pods)


def has_no_cordon_of_ours(world, pool):
    return not _our_cordons(world, pool)


def each_node_is_open(world, pools):
    """Node by node, since a rival may cordon one again before the last is uncordoned."""
    cordons = {name for pool in pools for name in _our_cordons(world, pool)}
    nodes = (machine.node for pool in pools for machine in pool.active)
    return {f"{node} has no cordon of ours": node not in cordons for node in nodes}


def has_no_cordon_of_a_removal(world, pool):
    """Those of a rival's `drain` were asked for, and only `uncordon` or `restore` lifts them."""
    return all(_purpose(world, name) == "drain" for name in _our_cordons(world, pool))


def _our_cordons(world, pool):
    """Return the pool's cordoned nodes, less those that are going."""
    going = {dig(claim, "status.nodeName") for claim in _claims(pool) if claim.is_terminating}
    ours = (world.cordons() - going) & {machine.node for machine in pool.active}
    if world.may_be_deleting(pool) or (kind_of(pool) != DYNAMIC and not pool.size):
        return {name for name in ours if _purpose(world, name) not in ("scale", "park", "delete")}
    return ours


def _purpose(world, name):
    node = world.store.get("Node", "", name)
    return json.loads(node.annotations.get("nodepools/cordon", "{}")).get("purpose")


def is_parked(world, pool):
    can_launch = kind_of(pool) == DYNAMIC and pool.may_launch
    return not (_ours(world, pool) or _claims(pool) or can_launch) and RECORD in pool.tags


def has_no_record(world, pool):
    return RECORD not in pool.tags


def is_restored(world, pool):
    running = [machine for machine in pool.machines if machine.state == "running"]
    is_back = len(running) >= min(world.sizes_seen[pool.name]) and _has_its_bounds(world, pool)
    return is_back and has_no_record(world, pool)


def has_size(size, *, may_stay_paused=False):
    def holds(world, pool):
        by_others = {*world.scaled_in, *world.churned, *world.given_to_rival}
        there = [m for m in machines(pool) if m in pool.active or m.node not in by_others]
        added = sum(each in world.autoscaled for each in there)
        is_sized = len(there) - added <= size <= len(there)
        is_paused = may_stay_paused and _is_paused_by_rival(world, pool)
        return is_sized and (is_paused or _has_its_bounds(world, pool))

    return holds


def has_lost_the_named(change):
    def holds(world, pool):
        named, *others = world.first_nodes[pool.name]
        now = {machine.node for machine in machines(pool)}
        if named in world.given_to_rival:  # Then the rest of the pool is not this call's affair.
            return named not in now
        sizes = {size + each for size in world.sizes_seen[pool.name] for each in (change, 0)}
        if len(world.sizes_seen[pool.name]) == 1:  # Nobody else has had a say in its size.
            sizes = {world.original[pool.name].size + change}
        is_sized = any(has_size(size, may_stay_paused=True)(world, pool) for size in sizes)
        is_sized |= kind_of(pool) == DYNAMIC
        has_the_rest = now.issuperset(others - world.scaled_in.keys())
        return named not in now - world.scaled_in.keys() and has_the_rest and is_sized

    return holds


def is_released(world, pool):
    """A rival may hold the pool in its turn."""
    is_given = world.first_nodes[pool.name][0] in world.given_to_rival
    on_pool = (call for call in world.calls if pool in world.pools_of(call.scenario))
    writers = {id(call.scenario) for call in on_pool if call.writes}
    is_taken_over = len(writers) > 1 and ".removing." not in pool.tags.get(RECORD, "")
    is_held = is_given or is_taken_over or _is_paused_by_rival(world, pool)
    return has_no_record(world, pool) or is_held


def _is_paused_by_rival(world, pool):
    """A call on named nodes leaves a pool as `drain(stop_growth=True)` had it."""
    has_paused = any(call.scenario.keeps_record and call.writes for call in world.calls)
    return has_paused and ".parking." in pool.tags.get(RECORD, "")


def is_updated(world):
    if not (pool := world.emulator.pools.get("blue")):
        return False
    shrunk = pool.size <= 2 and pool.autoscaling == Autoscaling(1, 2)
    return shrunk and pool.labels.get("tier") == "web" and RECORD not in pool.tags


def is_created(world, name="green"):
    pool = world.emulator.pools.get(name)
    running = [machine for machine in pool.machines if machine.state == "running"] if pool else []
    scaled_in = sum(each is pool for each in world.scaled_in.values())
    return len(running) + scaled_in >= min(world.sizes_seen.get("blue", [3]))


def is_replaced(world, pools, name="green"):
    (blue,), green = pools, world.emulator.pools.get(name)
    has_bounds = green and green.autoscaling == world.original["blue"].autoscaling
    return {
        "a successor": is_created(world, name),
        "its bounds": has_bounds and RECORD not in green.tags,
        blue.name: is_parked(world, blue) or blue in world.taken_away,
    }


def is_refreshed(world, pools):
    made = [name for name, pool in world.emulator.pools.items() if REPLACES in pool.tags]
    return is_replaced(world, pools, made[0] if made in (["blue-2"], ["blue2"]) else None)


def cluster_is_gone(world):
    return world.recreated_cluster or not (world.emulator.cluster_exists or world.emulator.pools)


def is_torn_down(world):
    """Whoever else deletes the cluster orphans the balancers that it then has."""
    return cluster_is_gone(world) and world.box.load_balancers() <= world.orphaned_by_others


def web_is_gone(world):
    objects = (obj for kind in ("Pod", "ReplicaSet", "Deployment") for obj in world.store.all(kind))
    return world.lost_cluster or all(obj.labels.get("app") != "web" for obj in objects)


def _claims(pool):
    return getattr(pool, "claims", ())


def _ours(world, pool):
    """Its machines, less any that an autoscaler slipped in after the call's last look."""
    return [machine for machine in machines(pool) if not world.just_autoscaled(machine)]


def _has_its_bounds(world, pool):
    return pool.autoscaling == world.original[pool.name].autoscaling
