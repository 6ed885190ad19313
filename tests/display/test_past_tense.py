"""A result says what was done, and no more than is known."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

import nodepools
from nodepools import Result
from nodepools._model.wording import PAST_TENSE, Step
from tests.inside import inside

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / "src/nodepools", *sorted(ROOT.glob("providers/nodepools_*"))]
POOL = "gke://p/l/c/blue"
NAMES = ("description", "words")


def texts(node):
    """Yield the strings that an expression may be, with a mark for each part that is filled in."""
    match node:
        case ast.Constant(str(text)):
            yield text
        case ast.JoinedStr(parts):
            yield "".join(each.value if isinstance(each, ast.Constant) else "{}" for each in parts)
        case ast.IfExp(_, one, other) | ast.BinOp(one, _, other):
            yield from texts(one)
            yield from texts(other) if isinstance(node, ast.IfExp) else ()


def descriptions(package):
    """Yield each text that is assigned to a description, or passed as one."""
    aside = {"emulator", "testing", "conformance.py"}
    paths = (p for p in package.rglob("*.py") if not aside & {*p.parts[-4:]})
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    places = defaultdict(set, Change={0}, Changed={1})
    for function in (n for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)):
        names = [each.arg for each in function.args.args if each.arg != "self"]
        places[function.name] |= {index for index, name in enumerate(names) if name in NAMES}
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, keywords):
                found = [each for index, each in enumerate(arguments) if index in places[name]]
                found += [each.value for each in keywords if places[name] and each.arg in NAMES]
            case ast.Assign([ast.Name(name)], value) if name in NAMES:
                found = [value]
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
                found = [value for target, value in pairs if getattr(target, "id", "") in NAMES]
            case _:
                found = []
        yield from (text for each in found for text in texts(each) if not text.startswith("{}"))


@pytest.mark.parametrize("package", PACKAGES, ids=lambda each: each.name)
def test_every_change_can_be_put_in_the_past(package):
    found = set(descriptions(package))
    assert len(found) >= 5
    unknown = [each for each in found if each.split()[0] not in PAST_TENSE]
    assert not unknown, "Begin with a verb, and add that to PAST_TENSE."
    twofold = [each for each in found for verb in PAST_TENSE if f" and {verb} " in f"{each} "]
    assert not twofold, "Only the first verb would be in the past."


def test_a_result_names_its_pool_and_its_time_and_speaks_in_the_past(box, blue):
    began = inside(box).timeline.time()
    result = blue.delete()
    assert (result.verb, result.to_dict()["elapsed"]) == ("delete", result.elapsed)
    assert result.elapsed == pytest.approx(inside(box).timeline.time() - began, abs=1)
    shown = str(result)
    assert shown.startswith(f"Result for {blue.id.rpartition('/')[2]}: delete  done in ")
    assert "deleted the pool" in shown
    assert f"{blue.id}: delete the pool" in result.changes
    assert str(blue.delete()).split("  ")[1].startswith("nothing changed")


def test_each_of_several_pools_has_its_own_time(gke):
    gke.add_pool("quick", size=0)
    gke.add_pool("slow", size=1)
    gke.add_workload("web", annotations={"sandbox.nodepools.dev/stop-seconds": "30"})
    result = gke.open_cluster().scale_to_zero(nodepools.ALL)
    quick, slow = result.results["quick"], result.results["slow"]
    assert quick.elapsed + 30 < slow.elapsed <= result.elapsed
    assert slow.verb == "scale_to_zero"


def test_what_the_cloud_has_only_accepted_is_not_called_done():
    changes = (Step("write its record", POOL), Step("delete the pool", POOL))
    assert str(Result(True, done=False, changes=changes)).splitlines()[1:] == [
        "  Changes  wrote its record",
        "           asked to delete the pool",
    ]
    lost = Step("evict it (sent, but not answered)", "pod/a/b")
    assert lost.in_the_past() == "pod/a/b: asked to evict it (sent, but not answered)"


def test_a_verb_of_another_adapter_is_left_as_it_is():
    assert Step("zap it", POOL).in_the_past() == f"{POOL}: zap it"


def test_the_same_change_to_many_objects_is_one_line():
    changes = tuple(Step("add a replica", f"deployment/a/{name}") for name in "bcdef")
    assert str(Result(True, True, changes=changes)).splitlines()[1:] == [
        "  Changes  deployment/a/b, deployment/a/c, deployment/a/d and 2 more: added a replica"
    ]
