"""`list-nodes` and `list-workloads`."""

import shutil
import sys
from typing import Any

import click

from nodepools import Listing
from nodepools._cli import options, output
from nodepools._cli.targets import open_either, take_access
from nodepools._cli.wording import for_shell
from nodepools._display import contents, terminal
from nodepools._display.fitting import fitted

_listing = options.together(
    options.pool,
    click.option(
        "--all", "every", is_flag=True, help="Show every row and column, as a pipe gets them."
    ),
    options.read_timeout,
    options.as_json,
    options.access,
)


@click.command("list-nodes")
@_listing
def list_nodes(id: str, timeout: float, as_json: bool, every: bool, **access: Any) -> None:
    """List a pool's machines, and how full each is.

    ID is a pool's, or a cluster's for all of its nodes.
    """
    rows = open_either(id, take_access(access)).list_nodes(timeout=timeout)
    _show(rows, as_json=as_json, every=every)


@click.command("list-workloads")
@_listing
def list_workloads(id: str, timeout: float, as_json: bool, every: bool, **access: Any) -> None:
    """List what runs on a pool, and what would block its move.

    ID is a pool's, or a cluster's for all of its pools.
    """
    rows = open_either(id, take_access(access)).list_workloads(timeout=timeout)
    _show(rows, as_json=as_json, every=every)


def _show(rows: Listing[Any], *, as_json: bool, every: bool) -> None:
    rows[:] = map(for_shell, rows)
    if as_json:
        for finding in rows.findings:
            output.warn(str(finding))
        output.show_json(rows)
    elif every or not sys.stdout.isatty():  # A pipe gets every row, or grep would miss some.
        click.echo(terminal.as_text(contents.card(rows, None)))
    else:
        card = contents.card(rows, way_to_more="Pass --all.")
        output.show(fitted(card, shutil.get_terminal_size().columns, "--all"))
