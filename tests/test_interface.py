"""What programs rely on: a light import, and names and signatures that only ever grow.

After adding to the public interface, run `python tests/test_interface.py` to extend the snapshot.
"""

import dataclasses
import enum
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import click

from nodepools._cli.program import program

SNAPSHOT = Path(__file__).with_name("interface.txt")
MODULES = ("nodepools", "nodepools.events", "nodepools.testing", "nodepools.pulumi")
HEAVY = {"alibabacloud_cs20151215", "azure", "boto3", "botocore", "google", "pulumi"}
HEAVY |= {"click", "kubernetes", "requests", "rich", "urllib3", "yaml"}


def printed_by(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_importing_loads_no_dependency():
    loaded = printed_by("import sys; from nodepools import *; print(*sys.modules)")
    assert HEAVY.isdisjoint(name.partition(".")[0] for name in loaded)


def test_the_engine_is_listed_before_it_is_loaded():
    names = printed_by("import sys, nodepools; print(*dir(nodepools), *sys.modules)")
    assert "open_pool" in names
    assert {"nodepools._drain", "nodepools._verbs", "nodepools._engine"}.isdisjoint(names)


def test_draining_nodes_loads_none_of_the_verbs_for_pools():
    loaded = printed_by("import sys; from nodepools import open_nodes; print(*sys.modules)")
    verbs = {name for name in loaded if name.startswith("nodepools._verbs.")}
    assert verbs == {"nodepools._verbs.drain_nodes"}


def test_nothing_that_was_public_has_gone_or_changed():
    assert sorted(set(SNAPSHOT.read_text().splitlines()) - set(promises())) == []


def test_the_snapshot_is_complete():
    assert sorted(set(promises()) - set(SNAPSHOT.read_text().splitlines())) == []


def promises():
    """Yield a line for each thing that a program may rely on. A compatible change only adds."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from promises_of(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in program.commands.items():
        yield f"$ nodepools {name}"
        options = [each for each in command.params if isinstance(each, click.Option)]
        for option in options:
            for flag in (*option.opts, *option.secondary_opts):
                yield f"$ nodepools {name} {flag}"


def promises_of(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
    elif isinstance(thing, enum.EnumType):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in thing)
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("nodepools")]
        if issubclass(thing, Exception):
            yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-3])
        if dataclasses.is_dataclass(thing):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        if thing.__name__ not in ("NodePool", "Cluster", "Nodes"):
            yield from parameters(name, thing.__init__)
        for member in {key for base in ours for key in vars(base) if not key.startswith("_")}:
            found = getattr(thing, member)
            yield from promises_of(f"{name}.{member}", getattr(found, "__func__", found))


def parameters(name, function):
    listed = inspect.signature(function).parameters.values()
    public = [each for each in listed if each.name not in ("self", "cls") and each.name[0] != "_"]
    public = [each for each in public if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = [each.name for each in public if each.default is each.empty]
    yield f"{name}() requires {', '.join(required) or 'nothing'}"
    for position, each in enumerate(public):
        where = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {position}"
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({each.name}{default}) {where}"


if __name__ == "__main__":
    lines = {*SNAPSHOT.read_text().splitlines(), *promises()}
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)))
