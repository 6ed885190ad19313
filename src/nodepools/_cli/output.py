"""What commands print: tables on a terminal, plain lines in a pipe, or JSON."""

import json
import sys

import click
from rich.console import Console

from nodepools._cli.wording import for_shell
from nodepools._display import terminal, views
from nodepools._display.cards import Card, Status, Tone
from nodepools._model.values import plain


def show(card: Card, *, err: bool = False) -> None:
    if (sys.stderr if err else sys.stdout).isatty():
        Console(stderr=err).print(terminal.draw(card))
    else:
        click.echo(terminal.as_text(card), err=err)


def show_json(value: object) -> None:
    click.echo(json.dumps(plain(value), indent=2))


def show_value(value: object, *, as_json: bool = False, err: bool = False) -> None:
    if as_json:
        show_json(for_shell(value))
    else:
        show(views.card(for_shell(value)), err=err)


def warn(message: str) -> None:
    show(Card("", Status(message, Tone.BUSY)), err=True)
