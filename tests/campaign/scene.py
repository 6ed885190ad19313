"""Draws the cluster that a schedule starts from, and perhaps a second caller with another aim."""

import math
from dataclasses import replace

from nodepools import Autoscaling, ParkedRecord
from nodepools.provider.marks import with_record
from tests.campaign import workloads
from tests.campaign.autoscaler import Autoscaler
from tests.campaign.kinds import DYNAMIC, MANAGED, STATIC, draw_options, kind_of
from tests.campaign.scenarios import NO_ROOM, SCENARIOS, name_a_node
from tests.campaign.workloads import FailingReplacements
from tests.campaign.world import Sizing

BOUNDS = Autoscaling(1, 4)

_RIVAL_VERBS = (
    *("drain", "scale_to_zero", "delete", "restore") * 2,
    *("uncordon", "scale-down", "scale-up", "remove_nodes", "replace_nodes"),
)
_REFUSED = {DYNAMIC: ("scale-down", "scale-up", "replace_nodes"), STATIC: ("replace_nodes",)}


def set_scene(world, scenario, *, with_rival):
    """Return the second caller's scenario, if there is to be one."""
    dice = world.dice
    if with_rival:  # Karpenter would evict, on its own account, the pods that one call hands it.
        scenario = replace(scenario, consolidates=False)
    # A record with nothing else, as an earlier release left it.
    has_bare_records = scenario.starts_parked and not scenario.kinds and dice.random() < 0.5
    for name in scenario.pools:
        _add_pool(world, scenario, name, parked=has_bare_records)
    rivals_pool = _draw_rivals_pool(world, scenario) if with_rival else None
    if rivals_pool == "grey":
        _add_pool(world, scenario, "grey")
    if not world.store.all("Node"):
        _add_spare(world, size=3)
    _add_workloads(world, scenario)
    if scenario.has_spare and "spare" not in world.box.pools():
        _add_spare(world, size=dice.choice([2, 3, 3, 4]))
    world.cordon_as_someone_else(dice.choice(world.store.all("Node")).name)
    scenario.prepare(world, world.pools_of(scenario))
    if scenario.starts_parked and not has_bare_records:
        names = [pool.name for pool in world.pools_of(scenario)]
        world.box.open_cluster().scale_to_zero(names, allow=NO_ROOM, timeout=7200, progress=False)
    # A slow start outlasts the credentials for Kubernetes.
    start = dice.choices([2, 40, 500], [24, 16, 0 if world.is_real else 1])[0]
    world.kubernetes.pod_start_seconds = world.seconds(start)
    world.replacements = FailingReplacements(world)
    world.autoscaler = Autoscaler(world, world.seconds(dice.choice([60, 600, math.inf])))
    return rivals_pool and _draw_rival(world, scenario, rivals_pool)


def _add_pool(world, scenario, name, *, parked=False):
    size, bounds = world.dice.choice([2, 3]), world.dice.choice([None, BOUNDS])
    if parked:
        pool = world.add_named(name, 0, None)
        pool.tags.update(with_record({}, ParkedRecord(size, bounds)))
        world.original[name], world.sizes_seen[name] = Sizing(size, bounds), {size}
    else:
        kind = scenario.kinds.get(name, MANAGED)
        world.add_named(name, size, bounds, kind, **draw_options(world.dice, kind, scenario))


def _add_spare(world, size):
    world.add_bystander(
        "spare", size, autoscaling=world.dice.choice([None, None, Autoscaling(1, 6)])
    )


def _add_workloads(world, scenario):
    weights = dict(workloads.WEIGHTS)
    if not scenario.has_spare:  # The stand-in for Karpenter would not know what to launch for them.
        weights |= dict.fromkeys(workloads.BY_TOPOLOGY, 0)
    drawn = world.dice.choices([*weights], weights.values(), k=world.dice.choice([1, 2, 2, 3]))
    for add in dict.fromkeys((workloads.web, *drawn)):
        add(world)
        world.happened.append(f"workload {add.__name__}")


def _draw_rivals_pool(world, scenario):
    if scenario.takes_cluster or not scenario.has_spare:
        return None
    own = scenario.pools[:1] * 3 * scenario.shares_pools
    return world.dice.choice(["grey", "grey", *["spare"] * (not scenario.by_name), *own])


def _draw_rival(world, scenario, name):
    if name == "spare":
        world.name_pool(name, world.emulator.pools[name])
    pool = world.named[name]
    verbs = [each for each in _RIVAL_VERBS if each not in _REFUSED.get(kind_of(pool), ())]
    if not pool.active or pool.name in world.first_nodes:
        verbs = [each for each in verbs if not each.endswith("_nodes")]
    if "Launch" in world.first_settings[pool.name].get("suspended", ()):
        verbs = ["drain", "delete", "uncordon"]
    verb = world.dice.choice(verbs)
    rival = replace(SCENARIOS[verb], pools=(name,))
    if rival.prepare is name_a_node:
        name_a_node(world, [pool])
    if name in scenario.pools:
        world.shared_pool = name
        _share(world, pool, scenario, rival)
    world.tell(f"a second caller will {verb} {pool.name}")
    world.happened.append(f"rival on {'the same' if name in scenario.pools else 'another'} pool")
    return rival


def _share(world, pool, *scenarios):
    """Either caller may find the pool as the other has left it."""
    for scenario in scenarios:
        if scenario.resizes:
            world.sizes_seen[pool.name] |= set(map(scenario.resizes, world.sizes_seen[pool.name]))
    if all(each.resizes or each.parks or each.deletes for each in scenarios):

        def give(**_):
            world.given_to_rival.update(machine.node for machine in pool.machines)

        give()
        world.watchers.append(give)  # Either may also remove the machines that the other adds.
