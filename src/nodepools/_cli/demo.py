"""`demo`: a pool's retirement from start to end, in a sandbox."""

import os
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.text import Text

from nodepools import Autoscaling, MissingExtraError, Result
from nodepools._display import terminal, views
from nodepools._display.terminal import indented, side_by_side, text
from nodepools._display.text import duration, short_name
from nodepools._model.values import counted

if TYPE_CHECKING:
    from nodepools.testing import Sandbox

_CLOUDS = ("eks", "gke", "aks", "ack")
_REPLICAS = 6
_STEPS = (
    ("drain", "Move the pods off, as fast as the budget lets them go."),
    ("scale_to_zero", "Remove the machines, and remember how the pool was."),
    ("restore", "Bring it back from the record on the pool."),
    ("delete", "Drain, delete, and return only once it is gone."),
    ("delete", "Any call can be repeated."),
    ("wait_until_gone", "Only the cloud's own word counts as gone."),
)


@click.command()
@click.argument("cloud", type=click.Choice(_CLOUDS, case_sensitive=False), required=False)
@click.option("--real", is_flag=True, help="Run a real Kubernetes control plane, fetched once.")
def demo(cloud: str | None, real: bool) -> None:
    """Retire a pool in an emulated cloud. It needs no account.

    The default is the first cloud whose SDK is installed.
    """
    from nodepools.testing import Sandbox

    console = Console(highlight=False)
    try:
        cloud = _installed(cloud)
        kubernetes = "a real Kubernetes control plane" if real else "a small built-in Kubernetes"
        console.print(text(f"nodepools on an emulated {cloud.upper()}", "bold"))
        console.print(text(f"The real SDK, {kubernetes}, and no account.", "dim"))
        with console.status("Starting it. The first run downloads it." if real else "Starting"):
            box = Sandbox(cloud, kubernetes="real" if real else "embedded")
    except MissingExtraError as error:
        raise MissingExtraError(
            f"The demo lacks a package ({error.__cause__}). Install nodepools with the extras "
            f"[{cloud or _CLOUDS[0]},testing]."
            if error.__cause__
            else error.message
        ) from error
    with box:
        # Or the environment might name a proxy, or another sandbox with another blue.
        os.environ.update(box.env, no_proxy="127.0.0.1")
        tour(box, console)


def _installed(wanted: str | None) -> str:
    errors = []
    for cloud in [wanted] if wanted else _CLOUDS:
        try:
            entry_points(group="nodepools.providers")[cloud].load().load()
        except MissingExtraError as error:
            errors.append(error)
        else:
            return cloud
    raise errors[0]


def tour(box: "Sandbox", console: Console) -> None:
    """Take a pool through every step. Each figure is read from the sandbox, not from a result."""
    with console.status("Adding two pools and an app"):
        blue = box.add_pool("blue", size=3, autoscaling=Autoscaling(3, 6))
        box.add_workload("web", replicas=_REPLICAS, max_unavailable=1)
        box.add_pool("green", size=3)
    console.print(f"\nThe app web has {_REPLICAS} pods on blue. Its budget lets one be down.")
    console.print(indented(_state(box), 4))
    console.print(indented(text("● a machine   ○ a cordoned one", "dim"), 4))

    for verb, purpose in _STEPS:
        call = text(">>> ", "dim") + text(f"blue.{verb}()", "bold cyan")
        console.print(Text(), call + text(f"  # {purpose}", "dim"), sep="\n")
        _report(getattr(blue, verb)(), console)
        console.print(indented(_state(box), 4))

    console.print(Text(), text("What the sandbox saw", "bold"), sep="\n")
    console.print(f"    Fewest ready pods of web: {box.fewest_ready('web')} of {_REPLICAS}")
    console.print(f"    Pods lost with a machine: {len(box.casualties())}")
    console.print(f"    Pools left: {', '.join(box.pools())}")
    console.print("\nOn a pool of your own, this changes nothing:")
    console.print(text("    nodepools plan delete POOL_ID", "bold cyan"))


def _report(result: Result, console: Console) -> None:
    _, changes = views.by_subject(views.recounted(result.changes, result.done))
    summary = ", ".join(changes) or "nothing to change"
    rows = [(text(f"✓ {duration(result.elapsed or 0)}", "green"), text(summary))]
    for finding in result.findings:
        note = finding.message.replace(result.subject, short_name(result.subject))
        rows.append((text("  note", "dim"), text(note, "dim")))
    console.print(indented(side_by_side(*rows), 4))
    for block in views.timeline(result.moves):
        console.print(indented(terminal.draw_block(block), 4))


def _state(box: "Sandbox") -> Text:
    cordoned = box.cordoned()

    def machines(pool: str) -> Text:
        if pool not in box.pools():
            return text("gone", "dim")
        dots = [("○", "yellow") if n in cordoned else ("●", pool) for n in box.machines(pool)]
        return Text(" ").join(text(*dot) for dot in dots) or text("empty", "dim")

    line = Text()
    for pool in ("blue", "green"):
        dots = machines(pool)
        dots.align("left", 8)
        line += text(f"{pool} ", "bold") + dots
    return line + text("web ", "bold") + text(f"{counted(box.ready_pods('web'), 'pod')} ready")
