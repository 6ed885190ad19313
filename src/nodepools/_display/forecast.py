"""What a plan shows of its drain: the workloads, the pools that stay, and the time."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodepools._display.cards import Bar, Block, Cell, Faint, Status, Table, Tone
from nodepools._model.forecast import UNKNOWN_POOL, Estimate, PoolForecast, WorkloadForecast
from nodepools._model.results import Plan
from nodepools._model.usage import Usage
from nodepools._model.values import counted, listed
from nodepools._model.wording import Step

_MOST_WORKLOADS = 25
_MOST_POOLS = 15


def blocks(plan: Plan) -> Iterator[Block]:
    if plan.moves:
        nodes = sorted({move.node for move in plan.moves})
        leave = "leaves" if len(plan.moves) == 1 else "leave"
        yield f"{counted(len(plan.moves), 'pod')} {leave} {listed(nodes, most=3)}."
    if plan.workloads:
        yield by_workload(plan.workloads, _MOST_WORKLOADS)
    if plan.pools and plan.workloads:
        yield by_pool(plan.pools, _MOST_POOLS)
    if plan.estimate:
        has_cloud_steps = any("://" in Step.of(step).subject for step in plan.steps)
        yield Table([*_time(plan.estimate, has_cloud_steps)])


def by_workload(workloads: Sequence[WorkloadForecast], most: int | None = None) -> Table:
    """Those in trouble come first, and then the slowest. The last row sums up any others."""

    def urgency(each: WorkloadForecast) -> tuple[float, ...]:
        rounds = each.rounds or 0
        trouble = (each.rounds is None, bool(each.unplaced), bool(each.to_new_nodes))
        return *trouble, rounds * ((each.startup_seconds or 0) + 1), each.pods

    ordered = sorted(workloads, key=urgency, reverse=True)
    shown = len(ordered) if most is None or len(ordered) <= most + 1 else most
    rows = [_workload(each) for each in ordered[:shown]]
    if rest := ordered[shown:]:
        pods, rounds = sum(e.pods for e in rest), max(e.rounds or 0 for e in rest)
        title = Faint(f"{len(rest)} more, in workloads")
        rows.append((title, str(pods), f"up to {rounds}" if rounds else "", "", _places(rest)))
    return Table(rows, ("Workload", "Pods", "Rounds", "Startup", "Expected on"))


def _workload(each: WorkloadForecast) -> Sequence[Cell]:
    name: Cell = f"{each.namespace}/{each.name}"
    if each.kind != "Deployment":
        name = (name, Faint(each.kind))
    rounds = Status("never", Tone.BAD) if each.rounds is None else str(each.rounds)
    return (
        name,
        f"{each.pods}/{max(each.replicas, each.pods)}",
        (rounds, Faint(each.paced_by)) if each.paced_by else rounds,
        "" if each.startup_seconds is None else _roughly(each.startup_seconds),
        _places([each]),
    )


def _places(workloads: Sequence[WorkloadForecast]) -> Cell:
    to: Counter[str] = Counter()
    new: Counter[str] = Counter()
    for each in workloads:
        to.update(each.to)
        new.update(each.to_new_nodes)
    pods, unplaced = sum(each.pods for each in workloads), sum(each.unplaced for each in workloads)

    def share(place: str, count: int) -> str:
        return place if count == pods else f"{place} ({count})"

    places: list[Cell] = []
    if to:
        places.append(listed((share(_pool(name), n) for name, n in to.most_common()), most=3))
    for name, count in new.most_common():
        node = "new node" if name == UNKNOWN_POOL else f"new node of {name}"
        places.append(Status(share(node, count), Tone.BUSY))
    if unplaced:
        places.append(Status(share("nowhere", unplaced), Tone.BAD))
    if (ended := pods - to.total() - new.total() - unplaced) > 0:
        places.append(Faint(share("no new pod", ended)))
    return tuple(places)


def _pool(name: str) -> str:
    return "other nodes" if name == UNKNOWN_POOL else name


def by_pool(pools: Sequence[PoolForecast], most: int | None = None) -> Table:
    """Of too many pools, those are shown that gain the most."""
    has_gpus = any(each.gpus_after.allocatable or each.gpus_after.requested for each in pools)
    ordered = sorted(pools, key=lambda each: each.cpu_before.requested - each.cpu_after.requested)
    rows: list[Sequence[Cell]] = []
    for each in ordered[:most]:
        meters = [
            _meter(each.cpu_before, each.cpu_after),
            _meter(each.memory_before, each.memory_after),
            *([_meter(each.gpus_before, each.gpus_after)] if has_gpus else []),
        ]
        nodes = _change(str(each.nodes_before), str(each.nodes_after))
        rows.append((_pool(each.name), nodes, *meters))
    columns = ("Pool", "Nodes", "CPU requested", "Memory", *(["GPUs"] if has_gpus else []))
    if hidden := len(pools) - len(rows):
        rows.append((Faint(f"{hidden} more, in pools"), *[""] * (len(columns) - 1)))
    return Table(rows, columns)


def _meter(before: Usage, after: Usage) -> Cell:
    if not after.allocatable:
        return Faint("size unknown" if after.requested else "")
    was = f"{before.share * 100:.0f}" if before.allocatable else ""
    return Bar(after.share, before.share), _change(was, f"{after.share * 100:.0f}") + "%"


def _change(before: str, after: str) -> str:
    return after if before in (after, "") else f"{before}→{after}"


def _time(estimate: Estimate, has_cloud_steps: bool) -> Iterator[tuple[Cell, Cell]]:
    low, high = _roughly(estimate.low), _roughly(estimate.high)
    longer = "" if low == high else f", or up to {high} if pods are slow to stop"
    yield Faint("Estimate"), f"The drain takes about {low}{longer}."
    if excludes := (*estimate.excludes, *["the cloud's own steps"] * has_cloud_steps):
        yield "", Faint(f"Not counted: {', '.join(excludes)}.")


def _roughly(seconds: float) -> str:
    if seconds < 1:
        return "<1 s"
    if seconds < 115:
        return f"{seconds if seconds < 20 else round(seconds / 5) * 5:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
