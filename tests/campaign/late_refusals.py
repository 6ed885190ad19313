"""When it is right for a call to be refused after it has changed something."""

from tests.campaign import kinds
from tests.campaign.goals import has_no_record
from tests.campaign.scenarios import GIVE_UP
from tests.campaign.world import CALL_HEADER, SLOW_START

_DOUBTS = {"needs-growth", "capacity-doubt", "workload-unhealthy"}
"""With these, a plan says that only the call can tell."""
_WAITS_FOR_RECOVERY = {"workload-degraded", "budget-closed"}
"""These are doubts too, where pods start so slowly that they come to count as broken."""
_ZONE = "topology.kubernetes.io/zone"


def is_excused(world, call, error):
    return (
        _had_news(world, call)
        or _had_doubts(world, call)
        or _has_housed_a_waiting_pod(world, call, error)
        or _has_woken_in_vain(world, call, error)
        or _has_undone_its_steps(world, call)
        or _has_a_successor_in_too_few_zones(world, call, error)
    )


def _had_news(world, call):
    others = (write for each in world.calls if each is not call for write in each.writes)
    is_stirred = max([world.stirred_at, *(write.at for write in others)]) >= call.began_at
    machines = (each for pool in world.pools_of(call.scenario) for each in pool.machines)
    arrivals = world.emulator.movable_pods(each for each in machines if each.node in call.joining)
    return is_stirred or arrivals or world.replacements.are_failing or _was_denied(world, call)


def _was_denied(world, call):
    """A right was taken away while it ran."""
    denied = (e.request for gateway in world.gateways for e in gateway.log if e.fault == "denied")
    return any(request.headers.get(CALL_HEADER) == str(call.number) for request in denied)


def _had_doubts(world, call):
    is_slow = world.kubernetes.pod_start_seconds > SLOW_START
    doubts = _DOUBTS | _WAITS_FOR_RECOVERY if is_slow else _DOUBTS
    return any(each.code in doubts for each in call.findings)


def _has_housed_a_waiting_pod(world, call, error):
    """A pod that had no node has found one on a spare machine, which the call must remove."""
    added = {m.node for pool in world.pools_of(call.scenario) for m in pool.machines} - call.nodes
    grown = {
        name
        for name, app in world.apps.items()
        if call.placed[name] < min(world.placed(name), app.replicas)
        and any(pod.node in added for pod in world.pods_of(name))
    }
    return _blames_only(error, "no-capacity", grown)


def _blames_only(error, code, apps):
    blamed = {(f.code, f.objects[0].split("/")[-1]) for f in error.findings if f.objects}
    return blamed and blamed <= {(code, app) for app in apps}


def _has_woken_in_vain(world, call, error):
    """A restore has done its part, and the scheduler still has no node for a workload."""
    scenario, pending = call.scenario, {pod.labels["app"] for pod in world.unschedulable()}
    is_true = _blames_only(error, "workload-unhealthy", pending)
    restores = scenario.wakes or scenario.call is GIVE_UP.call
    goals = scenario.goals(world, world.pools_of(scenario)) if restores else {}
    return is_true and goals and all(goals.values())


def _has_undone_its_steps(world, call):
    """A step that is refused lifts the pause that earlier steps have left, and does no more."""
    pools = world.pools_of(call.scenario)
    earlier = (each for each in world.calls[: call.number] if each.scenario is call.scenario)
    is_on_pools = all(w.in_cloud or w.is_note or "NodePool" in w.what for w in call.writes)
    are_as_found = all(
        has_no_record(world, pool)
        and pool.autoscaling == world.original[pool.name].autoscaling
        and kinds.settings(pool) == kinds.settings_due(pool, world.first_settings[pool.name])
        for pool in pools
    )
    return pools and are_as_found and is_on_pools and any(each.writes for each in earlier)


def _has_a_successor_in_too_few_zones(world, call, error):
    """The cloud chooses a new pool's zones, and a spread needs one that has no open node."""
    known = {*world.named.values(), *world.bystanders}
    has_successor = any(pool not in known for pool in world.emulator.pools.values())
    leaving = {each.node for pool in world.pools_of(call.scenario) for each in pool.machines}
    nodes = world.store.all("Node")
    open_nodes = (n for n in nodes if n.name not in leaving and not n["spec"].get("unschedulable"))
    closed = {n.labels[_ZONE] for n in nodes} - {n.labels[_ZONE] for n in open_nodes}
    pending = [each for each in error.findings if each.code == "no-capacity"]
    is_spread = pending and all(f"spread by {_ZONE}" in each.message for each in pending)
    return has_successor and closed and is_spread and leaving.isdisjoint(world.cordons())
