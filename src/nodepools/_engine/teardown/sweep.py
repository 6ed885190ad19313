"""Deleting objects, and waiting while their controllers clean up after them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nodepools._engine import objects
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.objects import Item
from nodepools._model.errors import OperationFailedError
from nodepools._model.values import listed
from nodepools._runtime import Polling, Task

COMEBACKS = 3


@dataclass
class Sweep:
    doomed: Sequence[Item]
    """What is to be deleted, in this order."""
    awaited: Sequence[Item]
    """What must be gone before the cluster may go."""
    in_the_way: Sequence[Item] = ()
    """What is deleted too, and may come back."""


async def sweep(cluster: ClusterScope, survey: Callable[[], Task[Sweep]]) -> None:
    """Delete what `survey` finds until it finds nothing. Only controllers remove finalizers."""
    polling = Polling(cluster.ctx.clock)
    deletions: Counter[str] = Counter()
    while (found := await survey()).awaited:
        for item in found.doomed:
            if not item.terminating:
                deletions[str(item)] += 1
                if deletions[str(item)] > COMEBACKS:
                    raise keeps_returning(str(item))
                await objects.delete(cluster, item)
        for item in found.in_the_way:
            if not item.terminating:
                await objects.delete(cluster, item)
        causes = [item.why_it_remains() for item in found.awaited]
        await polling.wait(
            f"{listed(map(str, found.awaited), most=2)} to be gone", explain=causes.copy
        )


def keeps_returning(name: str) -> OperationFailedError:
    return OperationFailedError(
        f"{name} was deleted {COMEBACKS} times, and something created it again each time. "
        "Stop the operator or the GitOps controller that owns it."
    )
