"""`conformance`: the adapters' own test suite, on a real cluster."""

from pathlib import Path
from typing import Any

import click

from nodepools._cli import options
from nodepools._cli.exits import Exit


@click.command()
@click.argument("id", metavar="CLUSTER_ID", required=False)
@click.option(
    "--check",
    "parts",
    metavar="NAME",
    multiple=True,
    callback=options.split_commas,
    help="Run only the checks and probes whose names contain this. May be repeated.",
)
@click.option("--no-probes", is_flag=True, help="Run only checks. For only probes: --check probe.")
@click.option("--list", "lists", is_flag=True, help="Name the checks, and a cluster's probes.")
@click.option(
    "--report",
    "path",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="FILE",
    help="Write the report here.  [default: nodepools-conformance-TIME.json]",
)
@click.option("--image", metavar="IMAGE", help="A pause image for the test app's pods.")
@click.option("--machine-type", metavar="TYPE", help="The new pools' machine type.")
@click.option(
    "--subnet", "subnets", multiple=True, callback=options.split_commas, help="May be repeated."
)
@click.option(
    "--zone", "zones", multiple=True, callback=options.split_commas, help="May be repeated."
)
@click.option(
    "--native",
    type=options.json_object,
    metavar="JSON|FILE",
    help="More fields for the new pools, as in the cloud's REST API.",
)
@options.yes
@options.as_json
@options.access
def conformance(
    id: str | None, parts: list[str], no_probes: bool, lists: bool, **given: Any
) -> Exit:
    """Test nodepools on a real cluster. It creates billable pools.

    Checks run the verbs, and probes ask the cloud whether it behaves as nodepools assumes. Each
    creates tainted pools under new names, and deletes them afterwards. It changes no other pool.
    Use a cluster that is meant for tests.
    """
    from nodepools._cli import conformance_run  # It loads the whole engine.

    if id is None and not lists:
        raise click.UsageError("Missing argument 'CLUSTER_ID'.")
    verdicts = conformance_run.chosen(parts, None if no_probes else id)
    if id is None or lists:
        click.echo("\n".join(verdict.name for verdict in verdicts))
        return Exit.DONE
    return conformance_run.carry_out(id, verdicts, **given)
