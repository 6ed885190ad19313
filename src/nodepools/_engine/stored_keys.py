"""Which keys of our ConfigMaps are a pool's: its own, and those that go on after a dot."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.unmanaged import unmanaged_by_kind
from nodepools._model.info import MANAGED
from nodepools.provider import PoolState, kind_of, name_in


def own_key(pool: PoolState) -> str:
    """A key takes few characters. No managed pool's name begins with an underscore."""
    if (kind := kind_of(pool.key)) == MANAGED:
        return pool.key
    legible = re.sub(r"[^A-Za-z0-9-]", "-", name_in(pool.key))[:63]
    return f"_{kind}_{legible}_{hashlib.sha256(pool.key.encode()).hexdigest()[:8]}"


def owner_of(key: str) -> str:
    return key.partition(".")[0]


async def of_gone_pools(
    cluster: ClusterScope, keys: Iterable[str], managed: Sequence[PoolState]
) -> list[str]:
    """Return the keys whose pools are known to be gone."""
    kinds = {key: key.split("_")[1] if key.startswith("_") else MANAGED for key in keys}
    others = [kind for kind in cluster.ref.connector.other_kinds if kind in kinds.values()]
    listed = {MANAGED: managed, **await unmanaged_by_kind(cluster, others)}
    owners = {own_key(pool) for pools in listed.values() for pool in pools}
    return [key for key, kind in kinds.items() if kind in listed and owner_of(key) not in owners]
