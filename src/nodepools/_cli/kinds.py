"""`--all --kind`: the pools to name, less those that `ALL` would pass over too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from nodepools import Cluster, Finding, FindingCode, NodePool
from nodepools._engine.call import READ_TIMEOUT
from nodepools.provider import Impossible


def pools_for(
    cluster: Cluster, kind: str, verb: str, options: dict[str, Any]
) -> tuple[list[NodePool], list[Finding]]:
    """Return the pools, and a note on each that is left out.

    A blocked pool that is named blocks the call. One that can never take part, such as an AKS
    System pool, would so keep its cluster from ever sleeping or waking.
    """
    timeout = options.get("timeout", READ_TIMEOUT)
    pools = list(cluster.pools(kind=kind, timeout=timeout))
    reasons = [*_retired(cluster, kind, timeout)] if verb == "restore" else []
    if verb != "drain":
        plan = cluster.plan(verb, _without(pools, reasons), **options)  # type: ignore[call-overload]
        reasons += (each for each in plan.findings if each.blocking and _is_lasting(verb, each))
    notes = [
        replace(each, message=f"Skipped {pool.name}. " + each.message, blocking=False)
        for each in reasons
        for pool in pools
        if pool.id in each.objects
    ]
    return _without(pools, reasons), notes


def _retired(cluster: Cluster, kind: str, timeout: float) -> Iterator[Finding]:
    for info in cluster.describe_pools(kind=kind, timeout=timeout):
        if info.retired:
            message = f"{info.id} has been replaced by another pool."
            fix = "Restore it by name to go back."
            yield Finding(FindingCode.RETIRED, message, (info.id,), fix)


def _is_lasting(verb: str, finding: Finding) -> bool:
    if finding.code == FindingCode.BEING_DELETED:
        return True
    if verb == "restore":  # A park leaves no record on a pool that was empty already.
        return finding.code == FindingCode.NO_RECORD
    return isinstance(finding, Impossible)


def _without(pools: Sequence[NodePool], reasons: Sequence[Finding]) -> list[NodePool]:
    ids = {id for each in reasons for id in each.objects}
    return [pool for pool in pools if pool.id not in ids]
