"""Taking machines away, each only once it is empty."""

from collections.abc import Callable

from nodepools._engine import changes
from nodepools._engine.pool_drain import PoolDrain
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.reconcile import NextChange
from nodepools._model.errors import OperationFailedError
from nodepools._model.values import counted
from nodepools._runtime import Wait
from nodepools.provider import Change, Sizing

_REGROWTHS = 3
_JUST_NOW = 1.0


async def reconcile_drained(
    drain: PoolDrain, next_change: NextChange, *, even_if_busy: bool = False
) -> None:
    """Reconcile towards a goal that removes machines, draining again before every write."""
    pool, is_first = drain.pool, True

    async def precondition() -> None:
        nonlocal is_first
        emptied_at, is_first = drain.emptied_at if is_first else None, False
        if emptied_at is None or pool.ctx.clock.monotonic() - emptied_at > _JUST_NOW:
            await drain.until_empty()

    async def next_change_unless_news() -> Change | Wait | None:
        change = await next_change()
        if isinstance(change, Change) and drain.has_news():  # It came during the cloud's answers.
            return Wait(0, until=lambda: True)
        return change

    await pool.reconcile(
        next_change_unless_news, precondition=precondition, even_if_busy=even_if_busy
    )


async def remove_all_machines(drain: PoolDrain) -> None:
    """Take the pool to size zero, and return once its machines are gone."""
    pool = drain.pool

    async def next_change() -> Change | None:
        return await changes.stop_growth(pool) or await changes.resize(pool, Sizing(0))

    for _ in range(1 + _REGROWTHS):
        await reconcile_drained(drain, next_change)
        await _until_launches_have_shown(pool)
        await until_shut_down(pool, lambda: not pool.machines or pool.state.sizing.size > 0)
        if not pool.state.sizing.size:
            return
        drain.emptied_at = None  # However recent, that was before it grew.
    raise OperationFailedError(
        f"{pool.id} was emptied {1 + _REGROWTHS} times, and something grew it again each time. "
        "Stop the autoscaler, or the pending pods that it is making room for."
    )


async def _until_launches_have_shown(pool: PoolScope) -> None:
    lag = pool.capabilities.launch_lag
    # Another machine's clock may have told the time of the pause.
    while abs(age := pool.ctx.clock.time() - pool.state.paused_at) < lag:
        await Wait(lag - age, f"any machine that {pool.cloud} was about to start in {pool.id}")


async def until_shut_down(pool: PoolScope, settled: Callable[[], bool] | None = None) -> None:
    """Return once no machine is on its way out, or else once `settled` holds."""
    polling = pool.cluster.polling()
    while True:
        await pool.refresh()
        if settled() if settled else pool.machines == pool.active:
            return
        pool.raise_if_stalled()
        going = len(pool.machines) - pool.state.sizing.size
        reason = f"{counted(max(going, 1), 'machine')} of {pool.id} to shut down"
        await polling.wait(reason, explain=pool.problems)
