"""What commands print: tables on a terminal, plain lines in a pipe, or JSON."""

import json
import re
import sys
from dataclasses import replace

import click
from rich.console import Console

from nodepools import Finding, NodePoolError
from nodepools._display import terminal, views
from nodepools._display.cards import Block, Card, Findings, Remark, Status, Table, Tone
from nodepools._model.values import plain

_VERBS = "drain|uncordon|scale_to_zero|scale|restore|delete_pools|delete|wait_until_\\w+"
_FLAGS = {
    "drain=False": "--no-drain",
    "record=False": "--no-record",
    "wait=False": "--no-wait",
    "missing_ok=False": "--no-missing-ok",
    "stop_growth=True": "--stop-growth",
    "delete_volumes=True": "--delete-volumes",
    "restore(to=...)": "`nodepools restore --to`",
    "scale(n)": "scale()",
}


def show(card: Card, *, err: bool = False) -> None:
    card = replace(card, blocks=[_reworded(block) for block in card.blocks])
    if (sys.stderr if err else sys.stdout).isatty():
        Console(stderr=err).print(terminal.draw(card))
    else:
        click.echo(terminal.as_text(card), err=err)


def show_json(value: object) -> None:
    click.echo(json.dumps(plain(value), indent=2))


def show_value(value: object, *, as_json: bool) -> None:
    if as_json:
        show_json(value)
    else:
        show(views.card(value))


def show_error(error: NodePoolError, *, as_json: bool) -> None:
    """Explain on standard error. With `as_json`, standard output gets the error as data too."""
    if as_json:
        show_json(error)
    _, changes = views.split_subject(error.changes)
    blocks: list[Block] = [Findings(error.findings)] if error.findings else []
    if changes:
        blocks.append(Table(views.labelled("Changed so far", changes)))
    if len(error.results) > 1:
        blocks += views.by_pool(error.results)
    if error.advice:
        blocks.append(Remark(error.advice))
    show(Card(in_shell_terms(f"Error: {error.message}"), blocks=blocks), err=True)


def warn(message: str) -> None:
    show(Card("", Status(message, Tone.BUSY)), err=True)


def in_shell_terms(message: str) -> str:
    """Respell the Python that a message recommends as options and commands."""
    for python, shell in _FLAGS.items():
        message = message.replace(python, shell)
    message = re.sub(r"allow=\{([^{}]*)\}", _allow_option, message)
    message = re.sub(r'\ballow "([^"\s]+)"', r"pass --allow \1", message)
    message = re.sub(r"DrainPolicy\((\w+)=(?:True|\.\.\.)\)", _policy_flag, message)
    message = re.sub(rf"(?<![\w.])({_VERBS})\(\)", _command, message)
    return message.replace("Call `nodepools", "Run `nodepools").replace("call `node", "run `node")


def _allow_option(codes: re.Match[str]) -> str:
    return "--allow " + re.sub(r"['\"\s]", "", codes[1])


def _policy_flag(field: re.Match[str]) -> str:
    return f"--{field[1].replace('_', '-')}"


def _command(verb: re.Match[str]) -> str:
    return f"`nodepools {verb[1].removesuffix('_pools').replace('_', '-')}`"


def _reworded(block: Block) -> Block:
    def finding(each: Finding) -> Finding:
        return replace(each, message=in_shell_terms(each.message), fix=in_shell_terms(each.fix))

    if isinstance(block, Findings):
        return Findings([finding(each) for each in block.findings])
    return Remark(in_shell_terms(block.text)) if isinstance(block, Remark) else block
