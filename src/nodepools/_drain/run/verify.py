"""Before machines go: whether what the watch has told of the pods that matter is still true.

A watch can lag, or die in silence. So those pods are listed again, and the lists are compared with
the snapshot. That costs a few small requests, where a list of all pods can take many seconds.
Where they would add up to most of the cluster, all pods' metadata is listed at once.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain

from nodepools._drain.plan import daemons
from nodepools._drain.plan.budgets import members
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.run.recovery import moved_off
from nodepools._drain.run.state import DrainState
from nodepools._kube import Informer, KubeClient, Object, Pod
from nodepools._kube.listing import METADATA, PODS, ObjectList, fetch_all, read_pages
from nodepools._runtime import Context, Wait

_VALUES_IN_A_SELECTOR = 50
_FEW_NODES = 4
_LONGEST_LAG = 1.0
_TICK = 0.05


async def pods_are_current(
    ctx: Context, client: KubeClient, informer: Informer, state: DrainState, nodes: Collection[str]
) -> bool:
    """Whether the snapshot has, or soon gets, all that bears on the removal of these nodes."""
    store, give_up = state.snapshot.pods, math.inf
    queries = [(PODS, {"fieldSelector": f"spec.nodeName={name}"}) for name in nodes]
    listings: list[ObjectList[tuple[str, int]]] = []
    asked: set[str] = set()
    pods = _counted_on(state.sim, nodes)
    # The server may search all pods for each node's.
    lists_all = len(nodes) > _FEW_NODES and 2 * len(pods) >= len(store.items)
    if lists_all:
        queries = [(PODS, {})]
    while ctx.elapsed < give_up:
        # More may come to count meanwhile, as the nodes of other pools go.
        if not lists_all and (unasked := [pod for pod in pods if pod.uid not in asked]):
            queries += _queries_for(unasked, store.items.values())
            asked.update(pod.uid for pod in unasked)
        reads = [partial(read_pages, client, path, _version, q, METADATA) for path, q in queries]
        await Wait(0 if reads else _TICK, is_request=True)
        listings += await fetch_all(ctx, reads)
        queries, give_up = [], min(give_up, ctx.elapsed + _LONGEST_LAG)
        informer.apply_events()
        pods = _counted_on(state.sim, nodes)
        if _agree(listings, store.version, chain(pods, *map(state.snapshot.pods_on, nodes))):
            return True
    return False


def _agree(listings: list[ObjectList[tuple[str, int]]], version: int, known: Iterable[Pod]) -> bool:
    """Whether a store at this version has each change that the lists show, deletions too."""
    listed = dict(sorted(pair for listing in listings for pair in listing.items))
    is_later = 0 < min((listing.version for listing in listings), default=0) <= version
    none_is_gone = is_later or all(pod.uid in listed for pod in known)
    return none_is_gone and max(listed.values(), default=0) <= version


def _counted_on(sim: Simulation, nodes: Collection[str]) -> list[Pod]:
    """Return the pods of workloads that left these nodes or came back, and of daemons' budgets."""
    snapshot = sim.snapshot
    owners = moved_off(sim, nodes, sim.baseline.ready)
    owners += (p.owner for name in nodes for p in snapshot.pods_on(name) if sim.has_returned(p))
    budgets = {b.key for pod in daemons.left_on_nodes(sim) for b in snapshot.budgets_of(pod)}
    owners += (owner for key in budgets for owner in members(sim)[key])
    return [pod for owner in set(owners) for pod in snapshot.pods_of(owner)]


def _queries_for(pods: Iterable[Pod], every: Iterable[Pod]) -> Iterator[tuple[str, dict[str, str]]]:
    """Select each pod by its rarest label, and with one query those that use the same key."""
    uses = Counter(chain.from_iterable(pod.labels.items() for pod in every))
    selected: dict[tuple[str, str], set[str]] = defaultdict(set)
    for pod in pods:
        path = f"/api/v1/namespaces/{pod.namespace}/pods"
        if labels := [label for label in pod.labels.items() if label[1]]:
            key, value = min(labels, key=uses.__getitem__)
            selected[path, key].add(value)
        else:
            yield path, {"fieldSelector": f"metadata.name={pod.name}"}
    for (path, key), found in selected.items():
        values = sorted(found)
        for start in range(0, len(values), _VALUES_IN_A_SELECTOR):
            some = ",".join(values[start : start + _VALUES_IN_A_SELECTOR])
            yield path, {"labelSelector": f"{key} in ({some})"}


def _version(raw: Object) -> tuple[str, int]:
    return raw["metadata"]["uid"], int(raw["metadata"]["resourceVersion"])
