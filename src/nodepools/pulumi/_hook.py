"""The `before_delete` hook."""

from collections.abc import Iterable
from functools import partial

import pulumi

from nodepools import (
    BlockedError,
    DrainPolicy,
    InvalidInputError,
    NodePool,
    NodePoolError,
    NotFoundError,
    RecreatedError,
    State,
    open_pool,
    run_async,
)
from nodepools._api.checks import checked_drain_arguments
from nodepools._engine.call import CHANGE_TIMEOUT
from nodepools._model.access import Kubeconfig, check_context, checked_endpoint
from nodepools._model.durations import Duration, checked_seconds
from nodepools._model.info import checked_flag
from nodepools._model.values import redacted
from nodepools.events import Event, Noticed
from nodepools.pulumi._resources import alicloud_region, outlives_delete, pool_id


def drain_before_delete(
    name: str = "nodepools-drain",
    *,
    drain: bool = True,
    allow: Iterable[str] = (),
    policy: DrainPolicy | None = None,
    timeout: Duration = CHANGE_TIMEOUT,
    credentials: object = None,
    endpoint: str | None = None,
    kubeconfig: Kubeconfig | None = None,
    context: str | None = None,
    region: str | None = None,
) -> pulumi.ResourceHookBinding:
    """Register a hook, and return the value for `ResourceOptions(hooks=...)` of any pools.

    The hook stops a pool's growth and drains it. If that fails, Pulumi does not delete the pool.
    `allow`, `policy` and `timeout` are as for `NodePool.drain`, and `credentials`, `endpoint`,
    `kubeconfig` and `context` as for `open_pool`.

    Args:
        name: Pulumi stores it with each pool, and looks the hook up by it. Once per program.
        drain: False lets every delete through undrained, as when a whole stack is destroyed.
        region: The region of alicloud pools, if not the default alicloud provider's.
    """
    # A slip should fail today's preview, and not a delete months from now.
    if not (isinstance(name, str) and name.strip()):
        raise InvalidInputError(f"name takes a name for the hook, not {name!r}.")
    if not isinstance(region, str | None):
        raise InvalidInputError(f"region takes a plain string, not {type(region).__name__}.")
    if not checked_seconds("timeout", timeout):
        raise InvalidInputError("timeout=0 leaves no time to drain. Did you mean drain=False?")
    checked_flag("drain", drain)
    allow = checked_drain_arguments(allow, policy)
    endpoint = None if endpoint is None else checked_endpoint(endpoint)
    check_context(context, kubeconfig)
    region = region or alicloud_region()

    def empty(id: str) -> None:
        pool = open_pool(
            id, credentials=credentials, endpoint=endpoint, kubeconfig=kubeconfig, context=context
        )
        _drain(pool, allow, policy, timeout)

    async def before_delete(resource: pulumi.ResourceHookArgs) -> None:
        try:
            if not drain:
                pulumi.log.warn(f"{resource.name} is not drained, since the hook has drain=False.")
            elif await outlives_delete(resource):
                pulumi.log.info(f"{resource.name} is not drained: its deletionPolicy keeps it.")
            else:
                await run_async(empty, await pool_id(resource, region))
        except Exception as error:
            # Pulumi takes an error with no text for success, and deletes the pool.
            raise NodePoolError(f"Could not drain {resource.name}. {_explained(error)}") from error

    return pulumi.ResourceHookBinding(before_delete=[pulumi.ResourceHook(name, before_delete)])


def _drain(pool: NodePool, allow: list[str], policy: DrainPolicy | None, timeout: Duration) -> None:
    log = partial(_log, pool)
    try:
        result = pool.drain(
            stop_growth=True, allow=allow, policy=policy, timeout=timeout, on_event=log
        )
    except NodePoolError as error:
        if not _is_gone_or_going(pool, error):
            raise
        pulumi.log.info(f"{pool.id} is gone or being deleted, so there is nothing to drain.")
    else:
        pulumi.log.info(f"Drained {pool.id}: {'; '.join(result.changes) or 'it was empty'}.")


def _is_gone_or_going(pool: NodePool, error: NodePoolError) -> bool:
    if isinstance(error, BlockedError):
        try:
            return pool.describe().state is State.DELETING
        except NodePoolError:
            return False
    if isinstance(error, NotFoundError) and not pool.cluster.exists():
        # Our credentials are not the provider's, which may well find the pool and delete it.
        raise NotFoundError(
            f"{error.message} Check that the hook's credentials and region match the provider's. "
            "If the cluster really is gone, run `pulumi refresh`."
        ) from error
    return isinstance(error, NotFoundError)


def _explained(error: Exception) -> str:
    if isinstance(error, RecreatedError):
        return f"{error.message}\nPulumi would delete that one. Run `pulumi refresh` first."
    if isinstance(error, BlockedError):
        return f"{error}\nTo destroy the whole cluster, give drain_before_delete drain=False."
    return str(error) if isinstance(error, NodePoolError) else redacted(repr(error))


def _log(pool: NodePool, event: Event) -> None:
    if isinstance(event, Noticed):
        pulumi.log.warn(f"{pool.name}: {event}")
    else:
        pulumi.log.info(f"{pool.name}: {event}", ephemeral=True)
