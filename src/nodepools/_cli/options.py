"""The options that commands share, and how their text is read."""

import functools
import json
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import click

from nodepools._model.durations import checked_seconds
from nodepools._model.info import MANAGED

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Decorator: TypeAlias = Callable[[F], F]


def option_type(read: Callable[[str], T]) -> Callable[[str], T]:
    """Have a `ValueError` say why. Click 8.2 would only repeat the value."""

    @functools.wraps(read)
    def convert(given: str) -> T:
        try:
            return read(given)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return convert


@option_type
def duration(given: str) -> float:
    return checked_seconds("The value", given)


@option_type
def json_object(given: str) -> dict[str, Any]:
    """Read JSON that is given in place, as the path of a file, or as `-` for standard input."""
    try:
        if given.lstrip().startswith(("{", "[")):
            value = json.loads(given)
        else:  # As bytes, so that the UTF-16 or byte order mark of a PowerShell `>` is read.
            value = json.load(click.File("rb")(given, ctx=click.get_current_context()))
    except ValueError as error:
        raise ValueError(f"It is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ValueError("It must be a JSON object.")
    return value


def share(given: str) -> int | str:
    return int(given) if given.strip().isdecimal() else given.strip()


def comma_separated(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def split_commas(_context: object, _parameter: object, given: tuple[str, ...]) -> list[str]:
    """Let a repeated option or argument take lists too. An empty one adds nothing."""
    return [item for text in given for item in comma_separated(text)]


def together(*decorators: Decorator[Any]) -> Decorator[Any]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _timeout(shown: str, **settings: Any) -> Decorator[Any]:
    help_ = f"Give up after this long, such as 90s or 10m.  [default: {shown}]"
    return click.option("--timeout", type=duration, metavar="DURATION", help=help_, **settings)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, errors included.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask. Required without a terminal.")
endpoint = click.option("--endpoint", metavar="URL", help="Send the cloud's API calls here.")

read_timeout = _timeout("1m", default="1m")
reading = together(read_timeout, as_json, endpoint)

kubernetes = together(
    click.option("--kubeconfig", metavar="FILE", help="Reach Kubernetes with this file."),
    click.option("--context", metavar="NAME", help="Use this context of the kubeconfig."),
)
access = together(kubernetes, endpoint)

pool = click.argument("id")


def kind(help_: str) -> Decorator[Any]:
    """The library checks it, since the kinds depend on the cloud."""
    help_ += f": managed, karpenter, asg on EKS, or any.  [default: {MANAGED}]"
    return click.option("--kind", metavar="KIND", help=help_)


pools_of_cluster = together(
    click.argument("names", metavar="[POOL]...", nargs=-1),
    click.option(
        "--all", "every", is_flag=True, help="Every managed pool of the cluster, or see --kind."
    ),
    kind("Which pools --all means"),
)
pools = together(pool, pools_of_cluster)

pool_or_nodes = together(
    click.argument("id", required=False),
    click.option("--selector", "-l", help="Nodes by label, on any cluster, in place of ID."),
)

allow = click.option(
    "--allow",
    metavar="CODE[:NAMESPACE[/NAME]]",
    multiple=True,
    callback=split_commas,
    help="Go on despite this blocker. Repeat it, or separate with commas.",
)

eviction = together(
    allow,
    click.option(
        "--max-unavailable",
        type=share,
        metavar="N|N%",
        help="How many pods of one workload may be down at once.",
    ),
    click.option("--max-nodes", type=int, metavar="N", help="How many nodes lose pods at once."),
    click.option(
        "--grace-period",
        type=duration,
        metavar="DURATION",
        help="How long a pod gets to shut down, in place of its own period.",
    ),
    click.option("--wait-for-jobs", is_flag=True, help="Let the pods of Jobs run to their end."),
    click.option(
        "--load-balancer-delay",
        type=duration,
        metavar="DURATION",
        help="Take emptied nodes out of load balancers, then wait this long.",
    ),
    click.option(
        "--surge/--no-surge",
        default=None,
        help="Give a lone replica a twin before it leaves.  [default: where that is safe]",
    ),
)


def _switch_off(name: str, help_: str) -> Decorator[Any]:
    flag = f"--no-{name.replace('_', '-')}"
    return click.option(flag, name, flag_value=False, default=True, type=bool, help=help_)


no_drain = _switch_off("drain", "Do not touch Kubernetes.")
no_missing_ok = _switch_off("missing_ok", "Fail if it is gone already.")

running = together(
    _timeout("1h, or 1m to plan"),
    _switch_off("wait", "Do what takes no waiting. Exit with 8 if more remains."),
    click.option(
        "--progress/--no-progress",
        default=None,
        help="Report progress on standard error.  [default: on a terminal]",
    ),
    as_json,
    access,
)

shrinking = together(
    no_drain,
    _switch_off("record", "Store no record on the pool. Keep the output for restore --to."),
    eviction,
    running,
)
nodes_of_pool = together(
    pool,
    click.argument("nodes", metavar="NODE...", nargs=-1, required=True, callback=split_commas),
    click.option(
        "--missing-ok", is_flag=True, help="Pass over a name that the pool has never had."
    ),
    eviction,
    running,
)
