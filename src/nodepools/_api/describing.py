"""Describing any number of handles in one call, for a table of them."""

from collections import defaultdict
from collections.abc import Sequence

from nodepools._engine.call import CallOptions, Timeout, read
from nodepools._engine.refs import ClusterRef, PoolRef
from nodepools._model.errors import DeadlineError
from nodepools._runtime import Runtime
from nodepools._verbs.describe import Descriptions, describe_many


def describe_all(refs: Sequence[PoolRef | ClusterRef], timeout: Timeout) -> Descriptions:
    """Return the info or the error of each. One that is slow costs no other its answer."""
    options, found = CallOptions(timeout), Descriptions()
    # Only sandboxes on virtual time cannot share a call with any other handle.
    by_clock: dict[Runtime | None, list[PoolRef | ClusterRef]] = defaultdict(list)
    for ref in refs:
        runtime = _runtime(ref)
        by_clock[None if runtime.executor.concurrent else runtime].append(ref)
    for together in by_clock.values():
        ctx = options.context(_runtime(together[0]), writes=False)
        try:
            read(ctx, describe_many(ctx, together, found))
        except DeadlineError as error:
            found |= {ref: error for ref in together if ref not in found}
    return found


def _runtime(ref: PoolRef | ClusterRef) -> Runtime:
    cluster = ref.cluster if isinstance(ref, PoolRef) else ref
    return cluster.connector.access.runtime
