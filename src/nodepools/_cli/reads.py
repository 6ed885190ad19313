"""`list` and `describe`."""

import time
from typing import Any

import click

import nodepools
from nodepools._cli import options, output
from nodepools._cli.targets import is_scope, open_either
from nodepools._cli.wording import for_shell
from nodepools._display import inventory


@click.command("list")
@click.argument("id")
@options.reading
def list_(id: str, timeout: float, as_json: bool, endpoint: str | None) -> None:
    """List a cluster's pools, or an account's clusters.

    ID is a cluster's, or its beginning: eks://ACCOUNT/REGION, gke://PROJECT, aks://SUBSCRIPTION
    or ack://REGION.
    """
    started = time.monotonic()
    handles: list[Any]
    if is_scope(id):
        handles = nodepools.clusters(id, endpoint=endpoint, timeout=timeout)
    else:
        handles = nodepools.open_cluster(id, endpoint=endpoint).pools(timeout=timeout)
    infos = []
    for _, found in inventory.describe_each(handles, timeout - (time.monotonic() - started)):
        if not isinstance(found, nodepools.NodePoolError):
            infos.append(for_shell(found))
        elif not isinstance(found, nodepools.NotFoundError):  # Or it has gone since the listing.
            raise found
    if as_json:
        output.show_json(infos)
    else:
        output.show(inventory.inventory(infos))


@click.command()
@click.argument("id")
@options.reading
def describe(id: str, timeout: float, as_json: bool, endpoint: str | None) -> None:
    """Show a pool or a cluster as it is now."""
    info = open_either(id, {"endpoint": endpoint}).describe(timeout=timeout)
    output.show_value(info, as_json=as_json)
