"""`pool_of`."""

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.machine_names import checked_name, names_of, pool_with
from nodepools._engine.nodes import checked_nodes
from nodepools._engine.reading import machines_with_nodes, needing_kubernetes, read_every_pool
from nodepools._engine.refs import PoolRef
from nodepools._model.errors import InvalidInputError, NotFoundError
from nodepools._model.values import listed


async def pool_of(cluster: ClusterScope, given: object) -> PoolRef:
    name, pools = checked_name(given), await read_every_pool(cluster)
    if pool := pool_with(name, pools, ()):  # An id needs no Kubernetes, nor a node.
        return pool.ref
    with needing_kubernetes(cluster):
        nodes = await checked_nodes(cluster, pools)
    named = [node for node in nodes if node.name == name]
    if not (named := named or [node for node in nodes if name in names_of(None, node)]):
        raise NotFoundError(f"{cluster.id} has no node or machine named {name}.")
    if len(named) > 1:
        raise InvalidInputError(f"{name} fits {listed(n.name for n in named)}. Give one in full.")
    for pool in pools:
        if any(node for _, node in machines_with_nodes(pool, named)):
            return pool.ref
    raise InvalidInputError(
        f"The node {named[0].name} is of no pool of {cluster.id} that can be listed: "
        f"none has a machine with its providerID, {named[0].provider_id or 'which is empty'}."
    )
