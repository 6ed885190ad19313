"""Advice as the shell spells it: a command for each verb, and a flag for each option."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, cast

import click

from nodepools import Cluster, NodePool, NodePoolError
from nodepools._model.values import Value
from nodepools._model.wording import EVERY_KIND, Advice, Option, Part, Verb

HANDLE = "nodepools.handle"
"""The key in click's `meta` of the handle that the command calls."""

_COMMANDS = {"delete_pools": "delete", "open_nodes": "drain --selector"}
WITHOUT_A_COMMAND = {
    "delete_object": "`kubectl delete`",
    "ensure_pool": "the cloud's own console or command line",
}


def for_shell(value: Any) -> Any:
    """Respell all advice in a text or a value. An error is changed in place."""
    match value:
        case Advice():
            return "".join(map(_spelling, value.parts))
        case list() | tuple():
            return type(value)(map(for_shell, value))
        case Mapping():
            return {key: for_shell(item) for key, item in value.items()}
        case NodePoolError():
            vars(value).update(for_shell(vars(value)))
        case Value():
            data: Any = value  # Each is a dataclass.
            return replace(data, **{f.name: for_shell(getattr(data, f.name)) for f in fields(data)})
    return value


def _spelling(part: Part) -> str:
    if isinstance(part, Verb):
        return WITHOUT_A_COMMAND.get(part.name) or f"`{command_line(part)}`"
    return _flag(part) if isinstance(part, Option) else part


def command_line(verb: Verb, id: str = "ID") -> str:
    """Return the command's name, or the whole line if the verb has arguments."""
    handle = None if verb.on else click.get_current_context().meta.get(HANDLE)
    name = _COMMANDS.get(verb.name, verb.name.replace("_", "-"))
    if verb.name == "delete" and (verb.on == "cluster" or isinstance(handle, Cluster)):
        name = "delete-cluster"
    given = [*(_argument(each, "...") for each in verb.arguments), *map(_flag, verb.options)]
    target = [shlex.quote(handle.id if isinstance(handle, NodePool) else id)] if given else []
    return " ".join(["nodepools", name, *target, *given])


def _flag(option: Option) -> str:
    if option == EVERY_KIND:
        return "--all --kind any"
    program = cast(click.Group, click.get_current_context().find_root().command)
    for flag in (each for command in program.commands.values() for each in command.params):
        if isinstance(flag, click.Option) and flag.name == option.name:
            if not flag.is_flag:
                return f"{flag.opts[0]} {_argument(option.value, flag.metavar or '...')}"
            if option.value == (flag.flag_value is not False):
                return flag.opts[0]
            return flag.secondary_opts[0] if flag.secondary_opts else f"{flag.opts[0]} left out"
    return f"{option} in Python"


def _argument(value: object, placeholder: str) -> str:
    if isinstance(value, tuple):
        value = ",".join(value)
    elif isinstance(value, Value):
        value = json.dumps(value.to_dict())
    return placeholder if value is ... else shlex.quote(str(value))
