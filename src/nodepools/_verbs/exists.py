"""`exists`: only the cloud's own "no such pool" is a no."""

from nodepools._engine.lookalikes import confirmed_absence
from nodepools._engine.pool_scope import PoolScope
from nodepools._model.errors import NodePoolError


async def pool_exists(pool: PoolScope) -> bool:
    try:
        await pool.refresh()
    except NodePoolError:
        if not pool.absence:
            raise
        await confirmed_absence(pool)
    return not pool.absence
