"""`list`, `find` and `describe`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

import nodepools
from nodepools._api.find import handles_of, refuse_partial, search
from nodepools._api.open import id_to_read
from nodepools._cli import options, output
from nodepools._cli.targets import is_scope, open_either, take_access
from nodepools._cli.wording import for_shell
from nodepools._display import inventory
from nodepools._display.cards import Block, Card, Faint, Table
from nodepools._engine.call import CallOptions
from nodepools._engine.cluster_scope import ClusterScope
from nodepools._engine.unmanaged import unmanaged_pools
from nodepools._model.info import MANAGED
from nodepools._model.values import counted, listed
from nodepools._verbs.describe import describe_pools

_PATIENCE = 3.0


class _Time:
    """One timeout for the calls of a command."""

    def __init__(self, timeout: float) -> None:
        CallOptions(timeout)  # It refuses a timeout of 0.
        self._end = time.monotonic() + timeout

    def left(self) -> float:
        return max(round(self._end - time.monotonic(), 1), 0.001)


@click.command("list")
@click.argument("id", required=False)
@click.option("--kubeconfig", metavar="FILE", help="Use this file in place of kubectl's.")
@click.option("--context", metavar="NAME", help="Use this context in place of the current one.")
@options.kind("Which pools to list")
@options.reading
def list_(id: str | None, kind: str | None, timeout: float, as_json: bool, **given: Any) -> None:
    """List a cluster's pools, or an account's clusters.

    ID is a cluster's, or its beginning: eks://ACCOUNT/REGION, gke://PROJECT, aks://SUBSCRIPTION
    or ack://REGION. Without one, the cluster is that of kubectl's context.
    """
    access, clock = take_access(given), _Time(timeout)
    if id is None:
        cluster = nodepools.open_cluster(**access, timeout=clock.left())
        if as_json:
            click.echo(f"The context leads to {cluster.id}.", err=True)
    elif is_scope(id := id_to_read(id, access["endpoint"], clock.left())):
        if access["kubeconfig"] is not None or access["context"] is not None:
            raise click.UsageError(
                "--kubeconfig and --context lead to one cluster, not to several."
            )
        if kind is not None:
            raise click.UsageError("--kind needs a cluster's ID. To search several, use find.")
        _list_clusters(id, access["endpoint"], clock, as_json=as_json)
        return
    else:
        cluster = nodepools.open_cluster(id, **access)
    pools: Sequence[nodepools.PoolInfo]
    others: Sequence[str] = ()
    if kind is None and not as_json:
        pools, others = cluster._read(clock.left(), None, _managed_and_others)
    else:
        pools = cluster.describe_pools(kind=MANAGED if kind is None else kind, timeout=clock.left())
    if as_json:
        output.show_json(for_shell(pools))
        return
    card = inventory.inventory(for_shell(pools))
    if others:
        note = Faint(f"Not shown: {listed(others)}. Pass --kind any for pools of every kind.")
        title = counted(len(pools), "managed pool")
        card = replace(card, title=title, blocks=[*card.blocks, note])
    output.show(replace(card, subject=cluster.id))


async def _managed_and_others(cluster: ClusterScope) -> tuple[list[nodepools.PoolInfo], list[str]]:
    """The names of the other pools are a courtesy, which must not delay or fail the listing."""
    pools = await describe_pools(cluster, [MANAGED])
    others: list[str] = []

    async def look() -> None:
        others.extend(sorted(each.key for each in await unmanaged_pools(cluster)))

    await cluster.ctx.within(min(_PATIENCE, cluster.ctx.deadline.remaining / 2), look())
    return pools, others


def _list_clusters(scope: str, endpoint: str | None, clock: _Time, *, as_json: bool) -> None:
    handles: Sequence[Any]
    try:
        handles, gap = nodepools.clusters(scope, endpoint=endpoint, timeout=clock.left()), None
    except nodepools.PartialFailureError as error:
        if as_json:
            raise
        handles, gap = error.found, error
    infos = []
    for _, found in inventory.describe_each(handles, clock.left()):
        if not isinstance(found, nodepools.NodePoolError):
            infos.append(for_shell(found))
        elif not isinstance(found, nodepools.NotFoundError):  # Or it has gone since the listing.
            raise found
    if as_json:
        output.show_json(infos)
    else:
        output.show(inventory.inventory(infos))
    if gap:
        raise gap


def _tags(_context: object, _parameter: object, given: tuple[str, ...]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for text in given:
        key, separator, value = map(str.strip, text.partition("="))
        if not (key and separator):
            raise click.BadParameter(f"Write KEY=VALUE, not {text!r}.")
        if "," in value and "=" in value.partition(",")[2]:
            raise click.BadParameter(f"{text!r} looks like several. Repeat --tag for each.")
        if tags.setdefault(key, value) != value:
            raise click.BadParameter(f"No pool can have two values for {key}.")
    return tags


@click.command()
@click.argument("scopes", metavar="SCOPE...", nargs=-1, required=True)
@click.option(
    "--tag",
    "tags",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_tags,
    help="Only pools with this tag, or whose cluster has it. Repeat it to require several.",
)
@click.option("--name", metavar="GLOB", help="Only pools whose name matches, such as 'dev-*'.")
@options.kind("Which pools to find")
@options.reading
def find(
    scopes: tuple[str, ...],
    tags: dict[str, str],
    name: str | None,
    kind: str | None,
    timeout: float,
    as_json: bool,
    endpoint: str | None,
) -> None:
    """Find pools in several accounts and clouds.

    A SCOPE is eks://ACCOUNT/REGION, gke://PROJECT, aks://SUBSCRIPTION, ack://REGION, or more of a
    cluster's id. If one cannot be searched in full, the exit code is 9.
    """
    kind = MANAGED if kind is None else kind
    matches, failures = search(scopes, tags, name, kind, None, endpoint, CallOptions(timeout))
    if not as_json:
        rows = [(each.pool.name, each.cluster_name, str(each.pool.id)) for each in matches]
        table: list[Block] = [Table(rows, ("Pool", "Cluster", "Id"))] if rows else []
        output.show(
            Card(counted(len(rows), "pool") + (" so far" if failures else ""), None, "", table)
        )
    refuse_partial(handles_of(matches), "pool", failures)
    if as_json:
        output.show_json(matches)


@click.command()
@click.argument("id")
@options.kubernetes
@options.reading
def describe(id: str, timeout: float, as_json: bool, **given: Any) -> None:
    """Show a pool or a cluster as it is now."""
    access, clock = take_access(given), _Time(timeout)
    handle = open_either(id_to_read(id, access["endpoint"], clock.left()), access)
    output.show_value(handle.describe(timeout=clock.left()), as_json=as_json)
