"""How a cloud behaves, as data."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Where a cloud or a kind of pool differs from the defaults. No verb goes by their names."""

    title: str
    """The cloud's name in messages, such as "EKS"."""
    operations_at_once: int | None = None
    """How many pools of one cluster can be changed at the same time. None for any number."""
    request_quota: tuple[int, float] = (100, 10.0)
    """The burst, and the rate per second, at which drivers on pools may be called."""
    polls_by_listing: bool = False
    """Whether listing all pools is cheaper than reading a few of them."""
    autoscaler_switch: bool = True
    """Whether autoscaling can be turned off. If not, "off" means bounds pinned to the size."""
    resizes_while_autoscaling: bool = False
    """Whether a pool can be grown without turning its autoscaling off first."""
    chooses_zone: bool = False
    """Whether we can say in which zone a machine is added. If not, the emptiest gets it."""
    rebalances_zones: bool = False
    """Whether the cloud replaces machines of its own choice once zones differ by more than one."""
    empty_before_delete: bool = False
    """Whether a pool must have no machines when it is deleted."""
    pools_before_cluster: bool = False
    """Whether a cluster must have no pools when it is deleted."""
    in_place: frozenset[str] = frozenset()
    """The fields of a spec, besides sizing, that change without recreating nodes.

    A dotted path such as `native.management` covers all that lies below it.
    """
    has_side_effects: bool = False
    """Whether deleting a pool can harm other nodes, so that `side_effects` is worth asking."""
    ids_name_account: bool = True
    """If not, another account's cluster looks absent."""
    fills_gaps: bool = False
    """Whether the credentials can tell a segment of an id, so that `fill_gaps` is worth asking."""
    tag_keys_ignore_case: bool = False
    """Whether `Env` and `env` are the same tag."""
    requests_per_listing: int = 1
    """How much of the quota it takes to list the pools."""
    requests_per_listed_pool: int = 0
    """How much more it takes for each pool that is listed."""
    secrets: frozenset[str] = frozenset()
    """The dotted paths, within `native` and `raw`, of fields that the core must never show."""
    provisions_with: str = ""
    """The kind of pool, if any, in which the nodes of `ClusterState.provisions_nodes` are made."""

    # For the pools that a cloud does not manage

    pauses: bool = False
    """Whether pools start or end machines by themselves, so that each is paused for a removal."""
    removes_empty_nodes: bool = False
    """Whether they end a drained machine and start another, so that a drain pauses them too."""
    launch_lag: float = 0
    """For how many seconds after a pause a machine may still appear."""
    in_cluster: bool = False
    """Whether they are Kubernetes objects, and a controller starts and ends their machines."""
    outlives_cluster: bool = False
    """Whether a pool stays, with its machines, when its cluster is deleted."""
