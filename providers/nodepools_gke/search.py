"""A cluster's pools, for a search. Its description has them all, but not which groups they have."""

from dataclasses import replace
from functools import partial

from nodepools.provider import Json, PoolState, Read, ResourceId, Wanted, at, well_formed
from nodepools_gke.client import GkeClient, named
from nodepools_gke.groups import listed_managers, read_managers
from nodepools_gke.states import is_autopilot, pool_state


def find_pools(client: GkeClient, id: ResourceId, cluster: Json, wanted: Wanted) -> Read:
    def identify() -> list[PoolState | Read]:
        found: list[PoolState | Read] = []
        # Autopilot lets nobody else act on its pools.
        for pool in () if is_autopilot(cluster) else cluster.get("nodePools", ()):
            with well_formed(id):
                tags = at(pool, "config.resourceLabels") or {}
                if not wanted(named(pool, id)["name"], tags):
                    continue
            if managers := listed_managers(client, pool):
                # Reading a whole spec takes milliseconds, and a fleet has hundreds.
                brief = {"name": pool["name"], "status": pool.get("status")}
                state = pool_state(brief, managers, client.now())
                found.append(replace(state, tags=tags))
            else:
                found.append(Read(partial(_afresh, client, replace(id, pool=pool["name"]))))
        return found

    return Read(identify, cost=0)


def _afresh(client: GkeClient, id: ResourceId) -> list[PoolState]:
    """Its groups may not be listed, or it has gone since its cluster was."""
    if not (pool := client.pool(id)):
        return []
    return [pool_state(pool, read_managers(client, [pool])[0], client.now())]
