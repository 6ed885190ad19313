"""`conformance`: the adapters' own test suite, on a real cluster."""

import time
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import nodepools
from nodepools._cli import options, output
from nodepools._cli.exits import Exit
from nodepools._cli.request import confirm, require_terminal
from nodepools._cli.targets import take_access
from nodepools._cli.wording import for_shell
from nodepools._display.cards import Card, Status, Tone
from nodepools._display.text import duration
from nodepools._model.values import Value, counted

if TYPE_CHECKING:
    from nodepools.testing.conformance import Scene


@dataclass
class Verdict(Value):
    check: str
    passed: bool = False
    failure: str | None = None
    seconds: float = 0.0
    leftovers: tuple[str, ...] = ()
    """The pools that it could not delete, and that may still be billed."""


def _list_checks(context: click.Context, _parameter: object, wanted: bool) -> None:
    if wanted:
        click.echo("\n".join(_chosen([])))
        context.exit()


@click.command()
@click.argument("id", metavar="CLUSTER_ID")
@click.option(
    "--check",
    "checks",
    metavar="NAME",
    multiple=True,
    callback=options.split_commas,
    help="Run only the checks whose names contain this. May be repeated.",
)
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_checks,
    help="Name the checks, and run none.",
)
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
def conformance(id: str, checks: list[str], yes: bool, as_json: bool, **given: Any) -> Exit:
    """Test nodepools on a real cluster. It creates billable pools.

    Each check creates tainted pools under new names, and deletes them afterwards. It changes no
    other pool. Use a cluster that is meant for tests.
    """
    from nodepools.testing.conformance import Scene

    open_cluster = partial(nodepools.open_cluster, id, **take_access(given))
    cluster, names = open_cluster(), _chosen(checks)
    template = {field: value for field, value in given.items() if value not in (None, [])}
    nodepools.PoolSpec("template", **template)
    if not yes:
        require_terminal("create billable pools without being asked")
    cluster.describe()
    output.warn(
        f"{counted(len(names), 'check')} will create and delete pools in {cluster.id}, with up to "
        "four machines at a time. The cloud will bill you for them."
    )
    if not yes:
        confirm("Create billable pools?")

    verdicts = []
    for name in names:
        verdicts.append(verdict := _run(name, Scene(open_cluster, time.sleep, template)))
        output.show(_card(verdict), err=as_json)
        if verdict.leftovers:
            break
    passed = sum(verdict.passed for verdict in verdicts)
    output.show(Card(f"{passed} of {counted(len(names), 'check')} passed."), err=as_json)
    if as_json:
        output.show_json(verdicts)
    return Exit.DONE if passed == len(names) else Exit.FAILED


def _chosen(parts: list[str]) -> list[str]:
    from nodepools.testing.conformance import CHECKS, Feature

    names = [name for name, check in CHECKS.items() if check.applies(Feature.ALL)]
    parts = [part.lower().replace("-", "_").replace(" ", "_") for part in parts]
    for part in parts:
        if not any(part in name for name in names):
            raise click.UsageError(f"No check has {part!r} in its name. --list names them.")
    return [name for name in names if not parts or any(part in name for part in parts)]


def _run(name: str, scene: "Scene") -> Verdict:
    verdict, started = Verdict(name), time.monotonic()
    try:
        with scene:
            verdict.failure = _failure(name, scene)
    except nodepools.NodePoolError as error:
        verdict.leftovers = tuple(scene.names)
        verdict.failure = f"{verdict.failure or ''} Cleaning up failed: {for_shell(error)}".strip()
        if scene.names:
            pools = f"{scene.open_cluster().id} {' '.join(scene.names)}"
            output.warn(f"Pools may be left, and billed. Run: nodepools delete {pools} --no-drain")
    except KeyboardInterrupt:
        if scene.names:
            output.warn(f"Make sure that these pools are gone: {', '.join(scene.names)}")
        raise
    verdict.passed, verdict.seconds = verdict.failure is None, time.monotonic() - started
    return verdict


def _failure(name: str, scene: "Scene") -> str | None:
    from nodepools.testing.conformance import CHECKS, Nonconformance

    try:
        CHECKS[name](scene)
    except (Nonconformance, nodepools.NodePoolError) as error:
        return f"{type(error).__name__}: {for_shell(error)}"
    except KeyboardInterrupt:
        output.warn(f"Stopping once its pools are deleted: {', '.join(scene.names) or 'none'}")
        raise
    return None


def _card(verdict: Verdict) -> Card:
    status = Status("passed", Tone.GOOD) if verdict.passed else Status("failed", Tone.BAD)
    blocks = [verdict.failure] if verdict.failure else []
    return Card(verdict.check, status, duration(verdict.seconds), blocks)
