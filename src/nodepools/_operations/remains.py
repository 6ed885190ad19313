"""What a pool has in Kubernetes besides its running machines: stopped ones, and our surges."""

from collections.abc import Collection, Sequence

from nodepools._drain import Consent, take_back_surges, volumes_lost_with
from nodepools._kube import PEER, Node
from nodepools._kube.listing import NODES, read_pages
from nodepools._kube.selectors import equal_to, matches
from nodepools._model.errors import InvalidInputError, NodePoolError
from nodepools._model.findings import Finding
from nodepools._model.info import State
from nodepools._model.values import listed
from nodepools._operations.nodes import is_right_cluster, nodes_of
from nodepools._operations.session import Session
from nodepools._operations.target import Target
from nodepools._runtime import RetryableError


def has_stopped_machines(target: Target) -> bool:
    """A cloud may list none for a pool that is stopped as a whole."""
    return bool(target.stopped) or target.state.state is State.STOPPED


async def nodes_if_reachable(session: Session) -> list[Node] | None:
    """Ask once: a pool with no machine at all needs no access to Kubernetes."""
    if not session.state.serves_kubernetes:
        return None
    try:
        listing = await session.ctx.request(
            PEER, lambda: read_pages(session.kube, NODES, Node.parse, {})
        )
    except (NodePoolError, RetryableError):
        return None
    try:
        await is_right_cluster(session, listing.items)
    except InvalidInputError:
        return None
    return listing.items


def stopped_nodes(target: Target, nodes: Collection[Node]) -> list[Node]:
    """Where a cloud does not list a stopped machine, only its Node's labels tell whose it is."""
    known = {node.name for node in nodes_of(target.stopped, nodes)}
    running = {node.name for node in nodes_of(target.machines, nodes)}
    identity = equal_to(target.state.identity_labels)
    down = (node for node in nodes if not node.ready and node.name not in running)
    known.update(node.name for node in down if identity and matches(identity, node.labels))
    return [node for node in nodes if node.name in known]


async def stopped_data(
    session: Session, targets: Sequence[Target], nodes: Collection[Node], consent: Consent
) -> list[Finding]:
    """Object to the volumes that would go with these pools' stopped machines."""
    stopped = {node.name for target in targets for node in stopped_nodes(target, nodes)}
    running = {node.name for target in targets for node in nodes_of(target.machines, nodes)}
    pools = listed(target.id for target in targets if _lacks_nodes(target, nodes))
    if not (stopped or pools):
        return []
    unlisted = pools and f"a stopped machine of {pools}"
    ctx, client = session.ctx, session.kube
    return await volumes_lost_with(ctx, client, consent, stopped, running, unlisted)


async def end_surges(target: Target, nodes: Collection[Node]) -> None:
    """Take back the replicas that were added for nodes which have stopped or gone since."""
    await take_back_surges(target.session.ctx, target.session.kube, stopped_nodes(target, nodes))


def _lacks_nodes(target: Target, nodes: Collection[Node]) -> bool:
    if target.stopped:
        return len(nodes_of(target.stopped, nodes)) < len(target.stopped)
    count = max(target.state.sizing.size, 1)
    return has_stopped_machines(target) and len(stopped_nodes(target, nodes)) < count
