"""Tables say what the values hold, keep text as text, and cost requests only when drawn."""

import io
import logging
import math
import re
import subprocess
import sys
from html.parser import HTMLParser

import pandas
import pytest
from rich.console import Console

import nodepools
from nodepools import Autoscaling, Finding, Hold, Plan, PodMove, PoolInfo, Result, State, Taint
from nodepools._display.text import duration
from nodepools._model.wording import Step

MARKUP = '<img src=x onerror="go()">[bold]&amp;[/nope]:smile:\x1b[2J\u202e'
AS_TEXT = '<img src=x onerror="go()">[bold]&amp;[/nope]:smile:\\x1b[2J\\u202e'


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.attributes, self.words = set(), [], []
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.words.append(data)


def in_notebook(shown):
    return " ".join(Page(shown).words)


def on_terminal(shown, width=400):
    page = io.StringIO()
    Console(file=page, width=width).print(shown)
    return page.getvalue()


def moved(pod, *stretches):
    return PodMove(pod, "node", tuple(Hold(code, f"its {code}", *t) for code, *t in stretches))


@pytest.fixture
def box(nodepools_sandbox):
    box = nodepools_sandbox("gke", clock="virtual")
    box.add_pool("blue", autoscaling=Autoscaling(3, 6), labels={"team": "data"})
    box.add_pool("green", size=6)
    return box


@pytest.mark.parametrize("draw", [in_notebook, on_terminal])
def test_handles_and_their_lists_show_what_is_there_now(box, draw):
    cluster = box.open_cluster()
    pools = cluster.pools()
    assert re.search(r"blue +ready +3 +3 +3-6.*green +ready +6 +6 +off", draw(pools), re.DOTALL)
    assert "team=data" in draw(pools[0])
    assert cluster.describe().version in draw(cluster)
    assert box.cluster_id in draw(nodepools.clusters("gke://sandbox-project"))

    box.remove_pool("blue")
    assert "NotFoundError" in draw(pools[0])
    assert re.search(r"green +ready.*no pool", draw(pools), re.DOTALL)

    box.inject("denied", times=math.inf)
    assert "AccessDeniedError" in draw(cluster)


def test_a_list_of_pools_is_a_list(box):
    cluster = box.open_cluster()
    assert isinstance(cluster.pools(), list)
    assert cluster.pools() == [cluster.pool("blue"), cluster.pool("green")]


def test_logging_makes_no_request(box, caplog):
    cluster = box.open_cluster()
    pools = cluster.pools()
    requests = len(box.requests())
    for handle in (cluster, pools, pools[0]):
        logging.warning("%s %r", handle, handle)
    assert pools[0].id in caplog.text
    assert len(box.requests()) == requests


def test_pandas_gets_numbers_and_plain_strings(box):
    frame = pandas.DataFrame(pool.describe().to_dict() for pool in box.open_cluster().pools())
    assert frame["size"].sum() == 9
    assert frame.query("state == 'ready' and machines > 3")["name"].tolist() == ["green"]
    assert "blue,ready,3,3" in frame.to_csv()


def with_markup_everywhere():
    text = MARKUP
    findings = (Finding(text, text, (f"{text}.",), text),)
    moves = (PodMove(text, text, (Hold(text, text, 0, 1),)),)
    failed = Result(False, False, error=nodepools.NodePoolError(text))
    labels, taints = {text: text}, (Taint(text, text),)
    return [
        Plan((text,), findings, moves),
        Result(True, True, findings, (text,), moves, results={text: failed}),
        failed,
        PoolInfo(text, text, State.READY, 1, 1, None, text, labels, taints, None, (text,), {}),
        nodepools.ClusterInfo(text, text, State.READY, text, {}),
        nodepools.NodeInfo(name=text, id="i", pool=text, state="ready", zone=text, version=text),
        nodepools.WorkloadInfo(
            **dict.fromkeys(("id", "kind", "namespace", "name", "budget"), text),
            **dict.fromkeys(("replicas_here", "replicas", "ready"), 1),
            pools=(text,),
            outlook="blocked",
            blockers=findings,
        ),
    ]


@pytest.mark.parametrize("value", with_markup_everywhere(), ids=lambda each: type(each).__name__)
def test_markup_stays_text(value):
    for drawn in (in_notebook(value), on_terminal(value), str(value)):
        assert drawn.count(AS_TEXT) == drawn.count("onerror") > 0
        assert "\x1b" not in drawn
    page = Page(value)
    assert "img" not in page.tags
    assert {name for name, _ in page.attributes} <= {"style", "class", "title"}


def test_a_plan_as_text():
    pool = "gke://p/l/c/blue"
    findings = (
        Finding("doubt", "Perhaps."),
        Finding("local-data", "It has data.", ("pod/ci/a",), "Allow it.", blocking=True),
    )
    plan = Plan((Step("record it", pool), "evict 1 pod"), findings, (PodMove("ci/a", "n1"),))
    assert str(plan).splitlines() == [
        f"Plan  blocked  {pool}",
        "  1.  record it",
        "  2.  evict 1 pod",
        "",
        "  1 pod leaves n1.",
        "",
        "  blocks  [local-data] It has data.",
        "          pod/ci/a",
        "          Fix: Allow it.",
        "  note    [doubt] Perhaps.",
    ]


def test_steps_on_several_pools_name_each():
    plan = Plan((Step("delete it", "gke://p/l/c/a"), Step("delete it", "gke://p/l/c/b")))
    assert str(plan) == "Plan  gke://p/l/c\n  1.  a: delete it\n  2.  b: delete it"


def test_steps_that_are_plain_strings_are_shown_whole():
    assert str(Plan(("gke://p/l/c/a: mine",))) == "Plan\n  1.  gke://p/l/c/a: mine"


def test_a_narrow_terminal_loses_nothing():
    name = "namespace/" + "q" * 90
    for value in (Plan(moves=(PodMove("p", name),)), Result(True, True, changes=(name,))):
        assert on_terminal(value, width=40).count("q") == 90


def test_the_timeline_is_to_scale():
    moves = (moved("late", ("budget", 10, 31), ("stop", 31, 38)), moved("soon", ("stop", 10, 17)))
    result = Result(True, True, moves=moves)
    assert str(result).splitlines()[1:4] == [
        f"  soon  {'█' * 7}{' ' * 21}   7.0 s",
        f"  late  {'░' * 21}{'█' * 7}  28.0 s",
        "  █ stop  ░ budget",
    ]
    places = re.findall(r"left:([\d.]+)%;width:([\d.]+)%", result._repr_html_())
    assert places == [("0.00", "25.00"), ("0.00", "75.00"), ("75.00", "25.00")]


def test_a_real_drain_has_a_timeline(box):
    box.add_workload("web", replicas=3, max_unavailable=1, node_selector={"team": "data"})
    box.add_pool("spare", labels={"team": "data"})
    shown = str(box.open_pool("blue").drain())
    assert len(re.findall(r"default/web-\S+ .*█", shown)) == 3
    assert "█ shutdown" in shown


def test_a_large_drain_shows_the_pods_that_left_last():
    moves = tuple(moved(f"ns/pod-{n}", ("stop", 0, n)) for n in range(5000))
    shown = str(Result(True, True, moves=moves))
    assert re.findall(r"pod-(\d+)", shown) == [str(n) for n in range(4970, 5000)]
    assert "4970 more pods" in shown


def test_a_drain_that_took_no_time():
    assert "█" in str(Result(True, True, moves=(moved("a", ("stop", 3, 3)),)))


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(2.54, "2.5 s"), (9.99, "10.0 s"), (59.97, "0:01:00"), (4800, "1:20:00")],
)
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_importing_loads_nothing_that_draws():
    script = "import sys, nodepools._engine; sys.exit(bool({'rich', 'click'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", script], check=True)
