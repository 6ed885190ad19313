"""How a plan is drawn."""

import io
import re
from contextlib import redirect_stdout

import pytest
from rich.console import Console

from nodepools import Estimate, Finding, Plan, PodMove, PoolForecast, Usage, WorkloadForecast
from nodepools._model.display import Listing
from nodepools._model.wording import Step

CLUSTER = "gke://p/l/c"
POOL = f"{CLUSTER}/blue"


def plan_of(*workloads, pools=(), **rest):
    return Plan(workloads=Listing(workloads), pools=Listing(pools), **rest)


def about(name, code="single-replica", **rest):
    message = f"Deployment shop/{name} has one replica."
    return Finding(code, message, (f"deployment/shop/{name}",), **rest)


def test_a_plan_answers_where_and_how_long():
    usage = [Usage(3, 12), Usage(15, 16), Usage(1, 8), Usage(2, 8)]
    plan = plan_of(
        WorkloadForecast("web", "shop", "Deployment", 6, 8, 3, "budget", 20, {"green": 6}),
        WorkloadForecast("db", "shop", "StatefulSet", 3, 3, 3, "default", 45, {}, {"green": 2}, 1),
        WorkloadForecast("shell", "ci", "Pod", 1),
        pools=[PoolForecast("green", 3, 4, *usage)],
        steps=(Step("evict 10 pods"), Step("delete it", POOL)),
        moves=(PodMove("shop/web", "n1"),) * 10,
        estimate=Estimate(135, 225, ("new nodes starting",)),
        verb="scale_to_zero",
        subject=POOL,
    )
    assert str(plan).splitlines() == [
        f"Plan for blue: scale to zero  {POOL}",
        "  1.  evict 10 pods",
        "  2.  delete it",
        "",
        "  10 pods leave n1.",
        "",
        "  Workload             Pods  Rounds     Startup  Expected on",
        "  shop/db StatefulSet  3/3   3 default  45 s     new node of green (2) nowhere (1)",
        "  shop/web             6/8   3 budget   20 s     green",
        "  ci/shell Pod         1/1   1                   no new pod",
        "",
        "  Pool   Nodes  CPU requested    Memory",
        "  green  3→4    ██▒▒▒▒▒▒ 25→94%  █▒······ 12→25%",
        "",
        "  Estimate  The drain takes about 2 min, or up to 4 min if pods are slow to stop.",
        "            Not counted: new nodes starting, the cloud's own steps.",
    ]


def test_a_call_on_the_cluster_names_the_pool_of_each_step():
    plan = Plan((Step("delete it", POOL),), verb="delete_pools", subject=CLUSTER)
    assert str(plan) == f"Plan for c: delete pools  {CLUSTER}\n  1.  blue: delete it"


def test_a_large_plan_shows_the_trouble_and_sums_up_the_rest():
    rows = [WorkloadForecast(f"app{n}", "a", "Deployment", 2, 2, to={"x": 2}) for n in range(999)]
    plan = plan_of(*rows, WorkloadForecast("stuck", "z", "Deployment", 1, 1, None, "budget"))
    lines = str(plan).splitlines()
    assert len(lines) == 28
    assert re.match(r" +z/stuck +1/1 +never budget", lines[2])
    assert re.match(r" +975 more, in workloads +1950 +up to 1 +x$", lines[-1])
    assert plan.workloads._repr_html_().count("<tr") == 1001


def test_notes_that_differ_only_in_their_names_are_folded():
    other = Finding("single-replica", "Job shop/d is unlike them.", ("job/shop/d",))
    notes = (about("a", fix="Surge."), other, about("b", fix="Surge."), about("c", fix="Surge."))
    assert str(Plan(("evict",), notes)).splitlines()[3:] == [
        "  4 notes  [single-replica] Deployment shop/a has one replica.",
        "           Fix: Surge.",
        "           Likewise shop/b, shop/c.",
        "           Job shop/d is unlike them.",
    ]


def test_notes_with_another_fix_are_not_called_alike():
    shown = str(Plan(("evict",), (about("a", fix="Surge."), about("b", fix="Wait."))))
    assert "Wait." in shown
    assert "Likewise" not in shown


def test_blockers_lose_no_name_and_no_fix():
    many = Finding("gone", "Volumes go.", tuple(f"pv/v{n}" for n in range(50)), blocking=True)
    blockers = [about(f"app{n}", fix=f"Allow app{n}.", blocking=True) for n in range(50)]
    shown = str(Plan(findings=(many, *blockers)))
    for n in range(50):
        assert all(each in shown for each in (f"shop/app{n} ", f"Allow app{n}.", f"pv/v{n}"))


@pytest.mark.parametrize("width", [60, 80])
def test_a_narrow_terminal_cuts_no_name(width):
    usage = [Usage(1, 2)] * 6
    row = WorkloadForecast("q" * 63, "q" * 30, "StatefulSet", 1, to={"z" * 40: 1})
    page = io.StringIO()
    Console(file=page, width=width).print(
        plan_of(row, pools=[PoolForecast("z" * 40, 1, 1, *usage)])
    )
    assert (page.getvalue().count("q"), page.getvalue().count("z")) == (93 + 1, 80)  # "requested"


def test_a_plan_can_be_printed_where_there_is_no_unicode():
    out = io.TextIOWrapper(io.BytesIO(), "cp1252")
    pool = PoolForecast("green", 1, 2, *[Usage(1, 4), Usage(2, 4)] * 2)
    with redirect_stdout(out):
        print(plan_of(WorkloadForecast("a", "b", "Pod", 1), pools=[pool]), flush=True)
    assert b"1>2    @@::.... 25>50%" in out.buffer.getvalue()


def test_names_stay_text():
    name = "<img src=x>[bold]\x1b[2J"
    row = WorkloadForecast(name, name, name, 2, to={name: 1}, to_new_nodes={name: 1})
    pool = PoolForecast(name, 1, 1, *[Usage(1, 2)] * 4)
    plan = plan_of(row, pools=[pool], verb=name, subject=name, estimate=Estimate(1, 1, (name,)))
    assert str(plan).count("<img src=x>[bold]\\x1b[2J") == 9
    assert "<img" not in plan._repr_html_()
