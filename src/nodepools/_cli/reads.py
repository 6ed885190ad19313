"""`list` and `describe`."""

import time
from contextlib import suppress
from typing import Any

import click

import nodepools
from nodepools._cli import options, output
from nodepools._cli.targets import is_scope, open_either
from nodepools._display import views
from nodepools._engine.call import READ_TIMEOUT


@click.command("list")
@click.argument("id")
@options.timeout("1m")
@options.as_json
@options.endpoint
def list_(id: str, timeout: float | None, as_json: bool, endpoint: str | None) -> None:
    """List a cluster's pools, or an account's clusters.

    ID is a cluster's, or its beginning: eks://ACCOUNT/REGION, gke://PROJECT, aks://SUBSCRIPTION
    or ack://REGION.
    """
    seconds = READ_TIMEOUT if timeout is None else timeout
    end = time.monotonic() + seconds
    handles: list[Any]
    if is_scope(id):
        handles = nodepools.clusters(id, endpoint=endpoint, timeout=seconds)
    else:
        handles = nodepools.open_cluster(id, endpoint=endpoint).pools(timeout=seconds)
    infos = []
    for handle in handles:
        if (remaining := end - time.monotonic()) <= 0:
            raise nodepools.DeadlineError(f"Timed out after {seconds:g} s, before {handle.id}.")
        with suppress(nodepools.NotFoundError):  # It has gone since the listing.
            infos.append(handle.describe(timeout=remaining))
    if as_json:
        output.show_json(infos)
    else:
        output.show(views.inventory(infos))


@click.command()
@click.argument("id")
@options.timeout("1m")
@options.as_json
@options.endpoint
def describe(id: str, timeout: float | None, as_json: bool, endpoint: str | None) -> None:
    """Show a pool or a cluster as it is now."""
    handle = open_either(id, {"endpoint": endpoint})
    info = handle.describe(timeout=READ_TIMEOUT if timeout is None else timeout)
    output.show_value(info, as_json=as_json)


COMMANDS = (list_, describe)
