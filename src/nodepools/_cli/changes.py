"""The commands that change something or wait, and `plan`, which rehearses any of them."""

from typing import Any

import click

import nodepools
from nodepools._cli import options
from nodepools._cli.exits import Exit
from nodepools._cli.request import PLANNING, carry_out
from nodepools._cli.targets import (
    open_either,
    open_pool_or_nodes,
    open_pools,
    open_selected,
    take_access,
)


@click.group()
@click.pass_context
def plan(context: click.Context) -> None:
    """Say what a command would do, and change nothing.

    Put `plan` before the command and leave the rest as it is. It exits with 3 if it is blocked.
    """
    context.meta[PLANNING] = True


# Each is a command of the program too.
@plan.command()
@options.pool_or_nodes
@options.pools_of_cluster
@click.option("--stop-growth", is_flag=True, help="Turn autoscaling off first, until restore.")
@click.option("--missing-ok", is_flag=True, help="Pass if the pool is gone, but not its cluster.")
@options.eviction
@options.running
def drain(id: str | None, selector: str | None, **given: Any) -> Exit:
    """Cordon the nodes and evict their pods. The machines stay.

    ID is a pool's, or a cluster's followed by pool names or --all.
    """
    if id is not None and selector is None:
        handle, pools = open_pools(id, given)
        return carry_out(handle, "drain", *pools, **given)
    nodes = open_selected(id, selector, take_access(given))
    del given["names"]  # The first would have been taken for an ID.
    for flag, name in (("all", "every"), ("kind", "kind")):
        if given.pop(name):
            raise click.UsageError(f"--{flag} needs a cluster's ID: --selector reaches no cloud.")
    for flag in ("stop-growth", "missing-ok"):
        if given.pop(flag.replace("-", "_")):
            raise click.UsageError(f"--{flag} needs a pool's ID: --selector reaches no cloud.")
    return carry_out(nodes, "drain", **given)


@plan.command()
@options.pool
@click.option(
    "--from",
    "patterns",
    metavar="PATTERN",
    multiple=True,
    required=True,
    callback=options.split_commas,
    help="The pools to drain, such as 'web-*'. Repeat it, or separate with commas.",
)
@options.eviction
@options.running
def take_over(id: str, patterns: list[str], **given: Any) -> Exit:
    """Wait until a new pool is Ready, and drain those that it replaces.

    Their growth is stopped, and their machines stay for the tool that owns them to delete.
    """
    return carry_out(nodepools.open_pool(id, **take_access(given)), "take_over", patterns, **given)


@plan.command()
@options.pool_or_nodes
@options.running
def uncordon(id: str | None, selector: str | None, **given: Any) -> Exit:
    """Lift the cordons that nodepools placed, and no others."""
    return carry_out(open_pool_or_nodes(id, selector, take_access(given)), "uncordon", **given)


@plan.command()
@options.pool
@click.argument("size", type=int)
@options.shrinking
def scale(id: str, size: int, **given: Any) -> Exit:
    """Bring a pool to SIZE machines, draining those that go."""
    return carry_out(nodepools.open_pool(id, **take_access(given)), "scale", size, **given)


@plan.command()
@options.nodes_of_pool
def replace_nodes(id: str, nodes: list[str], **given: Any) -> Exit:
    """Add a machine for each NODE, drain it, and remove exactly that one.

    NODE is a node's name or an instance id. They go one at a time, or --max-nodes at a time.
    """
    return carry_out(nodepools.open_pool(id, **take_access(given)), "replace_nodes", nodes, **given)


@plan.command()
@options.nodes_of_pool
def remove_nodes(id: str, nodes: list[str], **given: Any) -> Exit:
    """Drain each NODE and remove exactly those machines, with no successor.

    NODE is a node's name or an instance id.
    """
    return carry_out(nodepools.open_pool(id, **take_access(given)), "remove_nodes", nodes, **given)


@plan.command()
@options.pools
@options.shrinking
def scale_to_zero(id: str, **given: Any) -> Exit:
    """Drain pools and remove their machines, until restore.

    ID is a pool's, or a cluster's followed by pool names or --all.
    """
    handle, pools = open_pools(id, given)
    return carry_out(handle, "scale_to_zero", *pools, **given)


@plan.command()
@options.pools
@click.option(
    "--to",
    type=options.json_object,
    metavar="JSON|FILE",
    help="A record, or what scale-to-zero or describe printed for this pool with --json.",
)
@options.no_drain
@options.allow
@options.running
def restore(id: str, to: Any, **given: Any) -> Exit:
    """Bring back the size and autoscaling that pools had.

    ID is a pool's, or a cluster's followed by pool names or --all.
    """
    handle, pools = open_pools(id, given)
    if to is not None and pools:
        raise click.UsageError("--to holds one pool's record, so it needs a pool's ID.")
    return carry_out(handle, "restore", *pools, to=to, **given)


@plan.command()
@options.pools
@options.yes
@options.no_missing_ok
@options.shrinking
def delete(id: str, **given: Any) -> Exit:
    """Drain pools, delete them, and wait until they are gone.

    ID is a pool's, or a cluster's followed by pool names or --all. It shows the plan and asks.
    """
    handle, pools = open_pools(id, given)
    return carry_out(handle, "delete_pools" if pools else "delete", *pools, **given)


@plan.command()
@click.argument("id")
@options.yes
@click.option("--delete-volumes", is_flag=True, help="Delete its volumes too.")
@options.no_missing_ok
@options.no_drain
@options.allow
@options.running
def delete_cluster(id: str, **given: Any) -> Exit:
    """Delete a cluster, with its load balancers and pools.

    It shows the plan and asks.
    """
    return carry_out(nodepools.open_cluster(id, **take_access(given)), "delete", **given)


@plan.command()
@click.argument("id")
@options.running
def wait_until_gone(id: str, **given: Any) -> Exit:
    """Wait until the cloud calls a pool or a cluster gone."""
    return carry_out(open_either(id, take_access(given)), "wait_until_gone", **given)


@plan.command()
@options.pool
@options.no_drain
@options.running
def wait_until_ready(id: str, **given: Any) -> Exit:
    """Wait until a pool is at rest, with its nodes Ready."""
    return carry_out(nodepools.open_pool(id, **take_access(given)), "wait_until_ready", **given)
