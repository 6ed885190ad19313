"""The command `replace`."""

import re
from dataclasses import fields
from typing import Any, Literal, get_args

import click

import nodepools
from nodepools import Autoscaling, PoolSpec
from nodepools._cli import options
from nodepools._cli.exits import Exit
from nodepools._cli.request import carry_out
from nodepools._cli.targets import take_access
from nodepools._model.spec import LATEST, Fate
from nodepools._model.versions import checked_version


@options.option_type
def _version(given: str) -> str:
    return checked_version("The value", given)


@options.option_type
def _bounds(given: str) -> Autoscaling | Literal[False]:
    if given.strip().lower() == "off":
        return False
    if not (ends := re.fullmatch(r"\s*([0-9]+)\s*(?:[-:,]|\.\.)\s*([0-9]+)\s*", given)):
        raise ValueError(f"Give MIN-MAX, such as 1-5, or off, not {given!r}.")
    return Autoscaling(int(ends[1]), int(ends[2]))


def _list_option(flag: str, name: str, help_: str) -> options.Decorator[Any]:
    help_ += " Repeat it, or separate with commas."
    return click.option(flag, name, multiple=True, callback=options.split_commas, help=help_)


@click.command()
@options.pool
@click.option("--name", help="The new pool's name.  [default: blue-2 for blue, then blue-3]")
@click.option("--version", type=_version, metavar="VERSION", help="Its Kubernetes version.")
@click.option("--image", default=LATEST, show_default=True, help="Its image, or a type of image.")
@click.option("--machine-type", help="Its machine type.")
@click.option("--size", type=click.IntRange(min=0), metavar="N", help="Its number of machines.")
@click.option("--autoscaling", type=_bounds, metavar="MIN-MAX|off", help="Its bounds.")
@click.option("--disk-gb", type=click.IntRange(min=1), metavar="N", help="Its boot disks' size.")
@click.option("--spot/--no-spot", default=None, help="Whether it has spot machines.")
@_list_option("--zone", "zones", "A zone for it.")
@_list_option("--subnet", "subnets", "A subnet for it.")
@click.option(
    "--native", type=options.json_object, metavar="JSON|FILE", help="The cloud's own fields."
)
@click.option(
    "--old",
    type=click.Choice(get_args(Fate), case_sensitive=False),
    default="park",
    show_default=True,
    help="What becomes of this pool.",
)
@options.yes
@options.eviction
@options.running
def replace(id: str, yes: bool, **given: Any) -> Exit:
    """Move the pods to a copy of a pool, on the newest image.

    What no option sets is as in this pool. With --old delete it shows the plan and asks.
    """
    settings = {each.name: given.pop(each.name, None) for each in fields(PoolSpec)}
    spec = PoolSpec(**{name: value for name, value in settings.items() if value not in (None, [])})
    handle = nodepools.open_pool(id, **take_access(given))
    return carry_out(handle, "replace", spec, yes=yes or given["old"] != "delete", **given)
