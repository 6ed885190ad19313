"""Changes to nodes and Deployments. Each holds what is needed to take it back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nodepools._kube import ApiError, KubeClient, Node, Object, list_nodes, list_objects
from nodepools._kube.client import answer_or_refusal, if_permitted
from nodepools._kube.listing import fetch_each
from nodepools._kube.nodes import uncordon_patch, unreadable_record
from nodepools._kube.workloads import (
    DEPLOYMENTS,
    SURGE_LABEL,
    Workload,
    unreadable_surge,
    unsurge_patch,
)
from nodepools._kube.writes import Patched, patch_if_unchanged
from nodepools._model.errors import refuse_blockers
from nodepools._model.wording import UNANSWERED
from nodepools._runtime import Context
from nodepools.events import Changed, NodeCordoned, NodeUncordoned


class Patch(NamedTuple):
    target: Node | Workload
    body: Object
    event: Changed | NodeCordoned | NodeUncordoned | None
    optional: bool = False
    """Whether the call can do without it, should the server refuse."""


async def apply(
    ctx: Context,
    client: KubeClient,
    patches: Sequence[Patch],
    keep: Callable[[Any, Object | None], object],
) -> dict[Any, str]:
    """Make each patch unless its target has changed. `keep` gets the target, and its new state.

    Return the server's words for each optional patch that it refused, by the target's key.
    """
    refusals = {}

    def send(patch: Patch) -> Patched | ApiError:
        target = patch.target
        request = partial(patch_if_unchanged, client, target.path, target.version, patch.body)
        return answer_or_refusal(request) if patch.optional else request()

    def has_landed(index: int, outcome: Patched | ApiError) -> bool:
        """A conflict may be with our own first attempt, whose answer was lost."""
        if isinstance(outcome, ApiError) or not outcome.current:
            return False
        return outcome.applied or _shows(outcome.current, patches[index].body)

    def take(index: int, outcome: Patched | ApiError) -> None:
        target, _, event, _ = patches[index]
        if isinstance(outcome, ApiError):
            refusals[target.key] = outcome.said
            return
        if event and has_landed(index, outcome):
            ctx.emit(event)
        keep(target, outcome.current)

    def in_doubt(index: int) -> None:
        target, _, event, _ = patches[index]
        if isinstance(event, Changed):
            ctx.emit(unanswered(event.subject, event.description))
        elif event:
            verb = "cordon" if isinstance(event, NodeCordoned) else "uncordon"
            ctx.emit(unanswered(target.ref, f"{verb} it"))

    await fetch_each(ctx, [partial(send, patch) for patch in patches], take, in_doubt, has_landed)
    return refusals


def unanswered(subject: str, description: str) -> Changed:
    return Changed(subject, description + UNANSWERED)


def unsurge(workload: Workload) -> Patch:
    event = Changed(workload.ref, "take back the added replica")
    return Patch(workload, unsurge_patch(workload), event)


async def uncordon(ctx: Context, client: KubeClient, nodes: Iterable[Node]) -> None:
    """Lift our own cordons from `nodes`, and take back the replicas added for their sake."""
    nodes = list(nodes)
    refuse_blockers("uncordon", (unreadable_record(node) for node in nodes if node.unreadable))
    # Replicas first: once its cordon is lifted, no later call would look at a node again.
    await take_back_surges(ctx, client, nodes)
    while any(node.cordon for node in nodes):
        await _insist(ctx, client, nodes, Node.parse, _undo_cordon)
        # A drain may have been halfway through its cordons. It stops, and leaves the last ones.
        rest = {node.uid for node in nodes if not node.cordon}
        nodes = [node for node in await list_nodes(ctx, client) if node.uid in rest] if rest else []


async def take_back_surges(ctx: Context, client: KubeClient, nodes: Iterable[Node]) -> None:
    """Take back the replicas that were added for these nodes, or for one that is gone."""
    surged = await _surged_for(ctx, client, {node.uid for node in nodes})
    await _insist(ctx, client, surged, partial(Workload.parse, "Deployment"), _undo_surge)


def _undo_surge(workload: Workload) -> Patch | None:
    return unsurge(workload) if workload.surge else None


def _undo_cordon(node: Node) -> Patch | None:
    return node.cordon and Patch(node, uncordon_patch(node.cordon), NodeUncordoned(node.name))


async def _insist(
    ctx: Context,
    client: KubeClient,
    targets: Sequence[Any],
    parse: Callable[[Object], Any],
    patch_for: Callable[[Any], Patch | None],
) -> None:
    states = {target.key: target for target in targets}

    def keep(target: Any, current: Object | None) -> None:
        states[target.key] = current and parse(current)

    while patchs := [patch for each in states.values() if each and (patch := patch_for(each))]:
        await apply(ctx, client, patchs, keep)


async def surged_deployments(ctx: Context, client: KubeClient) -> list[Workload]:
    found = []
    with if_permitted():  # If not, this user cannot have drained, either.
        found = await list_objects(ctx, client, DEPLOYMENTS, labelSelector=SURGE_LABEL)
    return [Workload.parse("Deployment", raw) for raw in found]


async def _surged_for(ctx: Context, client: KubeClient, uids: set[str]) -> list[Workload]:
    if not (workloads := await surged_deployments(ctx, client)):
        return []
    others = {node.uid for node in await list_nodes(ctx, client)} - uids
    unreadable = (unreadable_surge(each) for each in workloads if each.unreadable)
    refuse_blockers("take back the added replicas", unreadable)
    return [each for each in workloads if each.surge and each.surge.node_uid not in others]


def _shows(current: object, patch: object) -> bool:
    if not isinstance(patch, dict):
        return current == patch
    fields = current if isinstance(current, dict) else {}
    return all(_shows(fields.get(key), value) for key, value in patch.items())
