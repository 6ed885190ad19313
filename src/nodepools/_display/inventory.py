"""What is shown of pools and clusters."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nodepools._display import contents
from nodepools._display.cards import Block, Card, Cell, Faint, Status, Table, Tone, labelled
from nodepools._display.handles import describe_each as describe_each
from nodepools._display.handles import info_class
from nodepools._display.text import short_name, sizing, split_id
from nodepools._model.contents import NodeInfo, WorkloadInfo
from nodepools._model.display import Listing
from nodepools._model.errors import NodePoolError
from nodepools._model.info import ClusterInfo, Phase, PoolInfo, State
from nodepools._model.values import counted, listed

_PATIENCE = 30.0
_ON_DEMAND = "on demand"
_TONES: dict[str, Tone] = {
    State.READY: Tone.GOOD,
    State.DEGRADED: Tone.BAD,
    State.FAILED: Tone.BAD,
    State.STOPPED: Tone.QUIET,
    Phase.PARKED: Tone.QUIET,
    "retired": Tone.QUIET,
}


def card(shown: Any) -> Card:
    match shown:
        case PoolInfo():
            return _pool(shown)
        case ClusterInfo():
            version = Table(labelled("Kubernetes", [shown.version or "unknown"]))
            return Card(shown.name, _status(shown), shown.id, [version])
        case NodeInfo() | WorkloadInfo():
            return contents.card(Listing([shown]), None)
        case Listing() if info_class(shown) in (NodeInfo, WorkloadInfo):
            return contents.card(shown)
        case list() if all(isinstance(each, PoolInfo | ClusterInfo) for each in shown):
            return inventory(shown)
        case list():
            return _handles(shown)
        case _:
            return _handle(shown)


def inventory(infos: Sequence[PoolInfo | ClusterInfo]) -> Card:
    pools = [info for info in infos if isinstance(info, PoolInfo)]
    clusters = [info for info in infos if isinstance(info, ClusterInfo)]
    homes = {pool.cluster_id for pool in pools}
    blocks: list[Block] = []
    if clusters:
        rows = [(each.name, _status(each), each.version or "", each.id) for each in clusters]
        blocks.append(Table(rows, ("Cluster", "State", "Version", "Id")))
    if pools:
        blocks += contents.table([_pool_row(pool, with_cluster=len(homes) > 1) for pool in pools])
        for pool in pools:
            blocks += [f"{pool.id if len(homes) > 1 else pool.name}: {p}" for p in pool.problems]
    if unknown := sorted({pool.cluster_id for pool in pools if pool.cordoned is None}):
        blocks.append(
            Faint(f"Kubernetes did not tell which nodes of {listed(unknown)} are cordoned.")
        )
    counts = [counted(len(them), n) for them, n in ((clusters, "cluster"), (pools, "pool")) if them]
    subject = f"in {counted(len(homes), 'cluster')}" if len(homes) > 1 else "".join(homes)
    return Card(", ".join(counts) or "Nothing here", None, subject, blocks)


def _handle(handle: Any) -> Card:
    try:
        return card(handle.describe(timeout=_PATIENCE))
    except NodePoolError as error:
        status = Status(type(error).__name__, Tone.BAD)
        return Card(short_name(handle.id), status, handle.id, [error.message])


def _handles(handles: Sequence[Any]) -> Card:
    infos, failed = [], defaultdict(list)
    for id, found in describe_each(handles, _PATIENCE):
        if isinstance(found, NodePoolError):
            failed[split_id(id)[0], found.message].append(short_name(id))
        else:
            infos.append(found)
    trouble = [f"{listed(names)} of {home}: {why}" for (home, why), names in failed.items()]
    table = inventory(infos)
    title = table.title if infos or not trouble else "Could not describe them"
    return Card(title, None, table.subject, [*table.blocks, *trouble])


def _status(info: PoolInfo | ClusterInfo) -> Status:
    word = info.status if isinstance(info, PoolInfo) else info.state
    return Status(word, _TONES.get(word, Tone.BUSY))


def _pool_row(pool: PoolInfo, *, with_cluster: bool) -> dict[str, Cell]:
    return {
        "Pool": pool.name,
        "Status": _status(pool),
        "Size": _size(pool),
        "Machines": _machines(pool),
        "Autoscaling": _autoscaling(pool),
        "Machine type": _machine_type(pool),
        "Version": pool.version or "",
        "Cluster": pool.cluster_id if with_cluster else "",
    }


def _size(pool: PoolInfo) -> str:
    usual = _ON_DEMAND if pool.on_demand else str((pool.parked or pool).size)
    return f"{pool.size} (was {usual})" if pool.parked else usual


def _autoscaling(pool: PoolInfo) -> str:
    """A pool that grows on demand has no bounds, and "off" would say that it cannot grow."""
    return "" if pool.on_demand else str(pool.autoscaling or "off")


def _machines(pool: PoolInfo) -> str:
    return f"{pool.machines} ({pool.cordoned} cordoned)" if pool.cordoned else str(pool.machines)


def _machine_type(pool: PoolInfo) -> str:
    return " ".join(filter(None, (pool.machine_type, "(spot)" if pool.spot else "")))


def _pool(pool: PoolInfo) -> Card:
    facts = {
        "Size": [_ON_DEMAND if pool.on_demand and not pool.parked else str(pool.size)],
        "Machines": [_machines(pool)],
        "Cordoned": ["unknown: Kubernetes did not tell" if pool.cordoned is None else ""],
        "Autoscaling": [_autoscaling(pool)],
        "Machine type": [_machine_type(pool)],
        "Version": [pool.version or ""],
        "Image": [pool.image or ""],
        "Zones": [", ".join(pool.zones)],
        "Restores to": [sizing(pool.parked, on_demand=pool.on_demand)] if pool.parked else [],
        "Labels": [f"{key}={value}" for key, value in sorted(pool.labels.items())],
        "Taints": [str(taint) for taint in pool.taints],
        "Tags": [f"{key}={value}" for key, value in sorted(pool.tags.items())],
        "Problems": list(pool.problems),
    }
    rows = [
        row for label, values in facts.items() if any(values) for row in labelled(label, values)
    ]
    return Card(pool.name, _status(pool), pool.id, [Table(rows)])
