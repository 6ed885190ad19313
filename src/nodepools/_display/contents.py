"""What is shown of nodes and workloads."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from nodepools._display import text
from nodepools._display.cards import Bar, Block, Card, Cell, Faint, Status, Strong, Table, Tone
from nodepools._display.handles import info_class
from nodepools._model.contents import NodeInfo, NodeState, Outlook, WorkloadInfo
from nodepools._model.display import Listing
from nodepools._model.usage import Usage
from nodepools._model.values import counted

MOST_ROWS = 30
_MOST_BLOCKERS = 5
_TONES = {NodeState.READY: Tone.GOOD, NodeState.NOT_READY: Tone.BAD, NodeState.STOPPED: Tone.QUIET}


def card(
    rows: Listing[Any],
    most: int | None = MOST_ROWS,
    way_to_more: str = "Slice the table, or use to_pandas().",
) -> Card:
    """Show at most `most` rows, and count the rest."""
    is_of_nodes = info_class(rows) is NodeInfo
    title, subject, blocks, rest = (_nodes if is_of_nodes else _workloads)(rows, most)
    if rest:
        blocks.insert(1, Faint(f"{rest}. {way_to_more}"))
    return Card(title, None, subject, [*blocks, *map(str, rows.findings)])


def table(rows: Sequence[Mapping[str, Cell]]) -> list[Block]:
    """Leave out each column that is blank in all rows."""
    if not rows:
        return []
    columns = [name for name in rows[0] if any(row.get(name) for row in rows)]
    return [Table([[row.get(name, "") for name in columns] for row in rows], columns)]


def _tally(words: Iterator[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


# Nodes


def _nodes(nodes: Sequence[NodeInfo], most: int | None) -> tuple[str, str, list[Block], str]:
    shown, hidden = nodes, nodes[:0]
    if most and len(nodes) > most:
        ranked = sorted(nodes, key=_trouble, reverse=True)
        shown, hidden = ranked[:most], ranked[most:]
    pools = {node.pool for node in nodes}
    rows = [_node_row(node, with_pool=len(pools) > 1) for node in shown]
    if len(nodes) > 1:
        rows.append({"Node": Strong("Total"), **_fullness(nodes)})
    rest = f"{counted(len(hidden), 'more node')}: {_tally(node.state for node in hidden)}"
    subject = "" if len(pools) != 1 else pools.pop() or ""
    return counted(len(nodes), "node"), subject, table(rows), rest if hidden else ""


def _trouble(node: NodeInfo) -> tuple[object, ...]:
    fullest = max(node.cpu.share, node.memory.share, node.gpus.share)
    is_sick = node.state in (NodeState.NOT_READY, NodeState.NOT_JOINED)
    return is_sick, node.state is not NodeState.READY, fullest


def _node_row(node: NodeInfo, *, with_pool: bool) -> dict[str, Cell]:
    instance = node.id.rpartition("/")[2]
    is_news = instance != node.name and not instance.isdecimal()
    return {
        "Node": node.name,
        "Pool": node.pool or Faint("none") if with_pool else "",
        "State": _state(node),
        **_fullness([node]),
        "Age": "" if node.age is None else text.age(node.age),
        "Zone": node.zone or "",
        "Type": node.machine_type or "",
        "Version": node.version or "",
        "Instance": Faint(instance if is_news else ""),
    }


def _state(node: NodeInfo) -> Cell:
    status = Status(node.state, _TONES.get(node.state, Tone.BUSY))
    words = ["cordoned"] * (node.cordoned and node.state is not NodeState.CORDONED)
    words += [f"for {node.cordoned_for}"] * bool(node.cordoned_for)
    return (status, " ".join(words)) if words else status


def _fullness(nodes: Sequence[NodeInfo]) -> dict[str, Cell]:
    pods, room = sum(node.pods for node in nodes), sum(node.max_pods for node in nodes)
    return {
        "Pods": f"{pods}/{room}" if room else "",
        "CPU": _meter([node.cpu for node in nodes], text.number),
        "Memory": _meter([node.memory for node in nodes], text.memory),
        "GPUs": _meter([node.gpus for node in nodes], text.number),
    }


def _meter(parts: Sequence[Usage], spell: Callable[[float], str]) -> Cell:
    usage = Usage(sum(each.requested for each in parts), sum(each.allocatable for each in parts))
    if not (usage.requested or usage.allocatable):
        return ""
    amounts = Faint(f"{spell(usage.requested)}/{spell(usage.allocatable)}")
    # A device plugin that has died leaves requests, and nothing allocatable.
    return (Bar(usage.share), f"{usage.share:4.0%}", amounts) if usage.allocatable else amounts


# Workloads


def _workloads(
    workloads: Sequence[WorkloadInfo], most: int | None
) -> tuple[str, str, list[Block], str]:
    shown, hidden = workloads[:most], workloads[most or len(workloads) :]
    pools = {pool for each in workloads for pool in each.pools}
    blocks = table([_workload_row(each, with_pools=len(pools) > 1) for each in shown])
    blocks += _blockers(shown, most and _MOST_BLOCKERS)
    rest = f"{_size(hidden, 'more workload')}: {_tally(each.outlook for each in hidden)}"
    subject = "" if len(pools) != 1 else pools.pop()
    return _size(workloads, "workload"), subject, blocks, rest if hidden else ""


def _size(workloads: Sequence[WorkloadInfo], noun: str) -> str:
    pods = sum(each.replicas_here for each in workloads)
    return counted(len(workloads), noun) + (f" with {counted(pods, 'pod')}" if pods else "")


def _workload_row(workload: WorkloadInfo, *, with_pools: bool) -> dict[str, Cell]:
    ready = f"{workload.ready}/{workload.replicas}"
    allowed = Faint(f"({workload.disruptions_allowed} allowed)")
    return {
        "Workload": f"{workload.namespace}/{workload.name}",
        "Kind": workload.kind,
        "Pools": ", ".join(workload.pools) if with_pools else "",
        "Here": str(workload.replicas_here),
        "Ready": Status(ready, Tone.BUSY) if workload.ready < workload.replicas else ready,
        "CPU": text.cores(workload.cpu),
        "Memory": text.memory(workload.memory),
        "GPUs": text.number(workload.gpus) if workload.gpus else "",
        "Budget": (workload.budget, allowed) if workload.budget else "",
        "Outlook": _outlook(workload),
    }


def _outlook(workload: WorkloadInfo) -> Cell:
    if workload.blockers:
        codes = dict.fromkeys(finding.code for finding in workload.blockers)
        return Status(workload.outlook, Tone.BAD), ", ".join(codes)
    tones = {Outlook.MOVES: Tone.GOOD, Outlook.STAYS: Tone.QUIET}
    return Status(workload.outlook, tones.get(workload.outlook, Tone.BUSY))


def _blockers(workloads: Sequence[WorkloadInfo], most: int | None) -> Iterator[Block]:
    findings = list(dict.fromkeys(finding for each in workloads for finding in each.blockers))
    rows: list[tuple[Cell, Cell]] = []
    for finding in findings[:most]:
        rows.append((Strong(f"[{finding.code}]"), finding.message))
        rows += [("", Faint(f"Fix: {finding.fix}"))] * bool(finding.fix)
    if most and len(findings) > most:
        rows.append(("", Faint(f"and {counted(len(findings) - most, 'more blocker')}")))
    if rows:
        yield Table(rows)
