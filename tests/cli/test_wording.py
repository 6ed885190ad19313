"""Advice is data, so that the shell can give it in commands and flags that the program takes."""

import ast
import inspect
import re
import shlex
from dataclasses import fields
from functools import cache
from pathlib import Path

import click
import pytest

import nodepools
from nodepools import Cluster, DrainPolicy, FindingCode, NodePool, Nodes
from nodepools._cli.program import program
from nodepools._cli.wording import HANDLE, WITHOUT_A_COMMAND, for_shell
from nodepools._model.wording import Advice, Option, Verb, allow
from tests.inside import inside

ROOT = Path(__file__).parents[2]
NOT_THE_LIBRARY = {"_cli", "_display", "cdk", "pulumi", "testing", "emulator"}
HANDLES = (NodePool, Cluster, Nodes)
FUNCTIONS = [
    (name, function)
    for owner in (*HANDLES, nodepools)
    for name, function in inspect.getmembers(owner, inspect.isfunction)
    if not name.startswith("_")
]
CALLS = {name for name, _ in FUNCTIONS}
OPTIONS = {name for _, function in FUNCTIONS for name in inspect.signature(function).parameters}
OPTIONS |= {field.name for field in fields(DrainPolicy)}
PYTHON = re.compile(
    rf"\b({'|'.join(CALLS)}|DrainPolicy)\("
    rf"|(?<![\w.-])({'|'.join(OPTIONS)})=(True|False|None|\.\.\.|[\d{{\[\"'A-Z]|$)"
    r"|\ballow [\"']"
)
# Slips that only a Python program can make, by the words that they are told in.
PYTHON_ONLY = ("Give the spec size=0", "Write size=0")
# A field of DrainPolicy, a mark or a node's state has the same name as these codes.
HOMONYMS = {
    FindingCode.GATE,
    FindingCode.NOT_READY,
    FindingCode.PUT_BACK,
    FindingCode.RETIRED,
    FindingCode.SURGE,
}


@cache
def nodes_of_the_library():
    """Return each node of the source's syntax, less the docstrings, with its place."""
    found = []
    for path in sorted([*ROOT.glob("src/**/*.py"), *ROOT.glob("providers/**/*.py")]):
        if NOT_THE_LIBRARY.isdisjoint((name := path.relative_to(ROOT)).parts):
            nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
            unused = {node.value for node in nodes if isinstance(node, ast.Expr)}
            docstrings = {node for node in unused if isinstance(node, ast.Constant)}
            found += [(name, node) for node in nodes if node not in docstrings]
    return found


def literals(*, but):
    for path, node in nodes_of_the_library():
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and path != Path(but):
            yield f"{path}:{node.lineno}", node.value


def test_no_text_spells_a_call_or_an_option_in_python():
    spelt = [
        f"{place}: {text}"
        for place, text in literals(but="src/nodepools/_model/wording.py")
        if PYTHON.search(text) and not any(slip in text for slip in PYTHON_ONLY)
    ]
    assert not spelt, "Use Advice, with Verb, Option or allow:\n" + "\n".join(spelt)


def test_no_finding_code_is_a_bare_string():
    codes = set(FindingCode) - HOMONYMS
    bare = [
        f"{place}: {text}"
        for place, text in literals(but="src/nodepools/_model/codes.py")
        if text.partition(":")[0] in codes
    ]
    for name in ("Finding", "Hold", "allow", "finding", "waives"):
        given = [each for call in calls_of(name) for each in call.args[:1]]
        bare += [ast.unparse(each) for each in given if isinstance(each, ast.Constant)]
    assert not bare, "Use FindingCode:\n" + "\n".join(bare)


def possible(node):
    """Return the values that an argument may have. One that is computed is left open."""
    match node:
        case ast.Constant(value):
            return [value]
        case ast.IfExp():
            return possible(node.body) + possible(node.orelse)
    return [...]


def calls_of(name):
    nodes = (node for _, node in nodes_of_the_library() if isinstance(node, ast.Call))
    return [node for node in nodes if ast.unparse(node.func).rpartition(".")[2] == name]


def options_in(call):
    (name,), values = map(possible, call.args)
    return [Option(name, "1" if value is ... else value) for value in values]


def verbs_in(call):
    """A computed name is that of the verb that is running, which may be any."""
    keywords = {each.arg: each.value for each in call.keywords}
    arguments = (1,) * len(call.args[1].elts) if call.args[1:] else ()
    given = keywords["options"].elts if "options" in keywords else ()
    options = tuple(option for each in given for option in options_in(each))
    on = keywords["on"].value if "on" in keywords else ""
    running = [name for handle in HANDLES for name in handle._operations]
    names = running if possible(call.args[0]) == [...] else possible(call.args[0])
    return [Verb(name, arguments, options, on=on) for name in names]


@pytest.fixture
def shell():
    with click.Context(program) as context:
        yield context


def takes(command, words):
    """Whether the command knows each flag, and has a place for each other word."""
    try:
        _, surplus, _ = command.make_parser(click.Context(command)).parse_args(list(words))
    except click.UsageError:
        return False
    return not surplus


def test_every_verb_in_the_source_is_a_command(shell):
    verbs = {verb for call in calls_of("Verb") for verb in verbs_in(call)}
    assert Verb("restore") in verbs
    for verb in verbs:
        assert verb.name in CALLS
        if verb.name not in WITHOUT_A_COMMAND:
            _, name, *words = shlex.split(for_shell(Advice(verb)).strip("`"))
            # A flag that the sentence goes on to give a value for may end the command.
            assert any(takes(program.commands[name], words + rest) for rest in ([], ["1"])), verb


def test_every_option_in_the_source_is_a_flag(shell):
    options = {option for call in calls_of("Option") for option in options_in(call)}
    assert Option("drain", False) in options
    options.discard(Option("credentials", "1"))  # Its sentences name the shell's ways first.
    for option in options:
        spelling = for_shell(Advice(option))
        words = shlex.split(spelling.removesuffix(" left out"))
        assert words[0].startswith("--"), option
        command = next(each for each in program.commands.values() if takes(each, words))
        if isinstance(option.value, bool):
            given = [] if spelling.endswith(" left out") else words
            parsed = command.make_context("", given, resilient_parsing=True).params
            assert parsed[option.name] is option.value, option


@pytest.mark.parametrize(
    ("part", "spelling"),
    [
        (Option("drain", False), "--no-drain"),
        (Option("stop_growth", True), "--stop-growth"),
        (Option("credentials", ...), "credentials=... in Python"),
        (Option("wait", True), "--no-wait left out"),
        (Option("surge", True, in_policy=True), "--surge"),
        (Option("surge", False, in_policy=True), "--no-surge"),
        (Option("max_unavailable", ..., in_policy=True), "--max-unavailable N|N%"),
        (Option("gate", ..., in_policy=True), "DrainPolicy(gate=...) in Python"),
        (allow("a:b/c", FindingCode.LOCAL_DATA), "--allow a:b/c,local-data"),
        (allow("*:ci"), "--allow '*:ci'"),
        (Verb("scale_to_zero"), "`nodepools scale-to-zero`"),
        (Verb("delete_pools"), "`nodepools delete`"),
        (Verb("delete", on="cluster"), "`nodepools delete-cluster`"),
        (Verb("scale", (3,)), "`nodepools scale ID 3`"),
        (Verb("ensure_pool", on="cluster"), "the cloud's own console or command line"),
    ],
    ids=str,
)
def test_spelling(shell, part, spelling):
    assert for_shell(Advice("Use ", part, ".")) == f"Use {spelling}."


def test_words_that_only_look_like_python_stay(shell):
    quoted = 'The webhook said: allow "x", drain=False, restore().'
    assert for_shell(Advice(quoted, " ", Option("drain", False))) == f"{quoted} --no-drain"


def test_a_pools_delete_is_not_taken_for_its_clusters(shell, box):
    shell.meta[HANDLE] = box.open_cluster()
    assert for_shell(Advice(Verb("delete"))) == "`nodepools delete-cluster`"
    assert for_shell(Advice(Verb("delete", on="pool"))) == "`nodepools delete`"


def test_a_command_with_a_record_runs_as_pasted(shell, cli, box, blue):
    shell.meta[HANDLE] = pool = box.open_pool(blue)
    record = pool.scale_to_zero(record=False).record
    line = for_shell(Advice(Verb("restore", options=(Option("to", record),))))
    assert cli(*shlex.split(line.strip("`"))[1:]).code == 0
    assert len(box.machines("blue")) == 3


def test_json_and_progress_speak_the_shells_words_too(cli, box, blue):
    (finding,) = cli("plan", "scale", blue, 60, "--json").json["findings"]
    assert "console or command line" in finding["fix"]

    inside(box).kubernetes.pod_stop_seconds = 25
    late = cli("drain", blue, "--timeout", "20s", "--progress", "--json")
    assert "`nodepools uncordon` to go back" in late.json["advice"]
    (warning,) = [line for line in late.err.splitlines() if "[may-regrow]" in line]
    assert warning.startswith("drain blue [")
    assert warning.endswith("Pass --stop-growth.")
