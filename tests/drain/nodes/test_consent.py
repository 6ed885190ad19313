"""What is refused before the first change, and what a waiver then lets happen."""

import pytest

from nodepools import BlockedError, InvalidInputError
from nodepools.events import NodeCordoned, PodEvicted

DATA = {"volumes": [{"name": "data", "emptyDir": {}}]}
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
KARPENTER = "karpenter.sh/do-not-disrupt"


def second_budget(scene, app):
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}
    scene.create("PodDisruptionBudget", f"{app}-again", spec=spec)


def test_every_blocker_is_named_at_once_and_each_waiver_lifts_its_own(scene):
    scene.app("lone", min_available=1, spec={"strategy": {"type": "Recreate"}})
    scene.app("twice", 2, max_unavailable=1)
    second_budget(scene, "twice")
    scene.app("pinned", 2, node_selector={"pool": "blue"})
    scene.app("db", 3, max_unavailable=1, node_selector={"pool": "blue"})
    scene.app("bare", kind="Pod")
    scene.app("store", namespace="ci", pod_spec=DATA)
    scene.app("marked", annotations={KARPENTER: "true"})
    with pytest.raises(BlockedError) as caught:
        scene.drain(timeout=5)
    assert scene.blockers(caught.value) == {
        ("budget-never", "deployment/default/lone"),
        ("budget-overlap", "deployment/default/twice"),
        ("no-capacity", "deployment/default/pinned"),
        ("no-capacity", "deployment/default/db"),
        ("budget-starved", "deployment/default/db"),
        ("no-controller", "pod/default/bare"),
        ("local-data", "deployment/ci/store"),
        ("do-not-disrupt", "deployment/default/marked"),
    }
    assert "default/twice, default/twice-again" in str(caught.value)
    assert not caught.value.changed
    assert {verb for verb, what in scene.kube.requests_by("admin") if "review" not in what} <= {
        "get",
        "list",
    }

    options = (finding.fix.parts[-2] for finding in caught.value.findings)
    allow = {waiver for option in options for waiver in option.value}
    result = scene.drain(allow=allow)
    assert scene.on_blue() == set()
    assert scene.codes(caught.value) | {"budget-bypassed"} <= scene.codes(result)
    assert not scene.blockers(result)
    assert scene.kube.fewest_ready("twice") == 1
    assert scene.asked("delete", "pods") == 1 + 2 + 2  # The first pod of db fits its budget.


@pytest.mark.parametrize(
    ("waiver", "still_blocked"),
    [
        ("local-data", set()),
        ("local-data:ci", {"default/a"}),
        ("local-data:ci/a", {"default/a", "ci/b"}),
        (" Local_Data : ci / b ", {"default/a", "ci/a"}),
        ("no-controller", {"default/a", "ci/a", "ci/b"}),
    ],
)
def test_a_waiver_reaches_no_further_than_its_scope(virtual, waiver, still_blocked):
    for namespace, name in (("default", "a"), ("ci", "a"), ("ci", "b")):
        virtual.app(name, namespace=namespace, pod_spec=DATA)
    blocked = virtual.blockers(virtual.plan(allow={waiver}))
    assert blocked == {("local-data", f"deployment/{each}") for each in still_blocked}


def test_a_budget_can_be_waived_by_its_own_name(virtual):
    virtual.app("dns")
    spec = {"selector": {"matchLabels": {"app": "dns"}}, "maxUnavailable": 0}
    virtual.create("PodDisruptionBudget", "dns-pdb", spec=spec)
    assert virtual.plan().blocked
    assert not virtual.plan(allow={"budget-never:default/dns-pdb"}).blocked


def test_budgets_that_can_never_open_are_told_from_those_that_can(scene):
    shut = {
        "zero": {"max_unavailable": 0},
        "nought": {"max_unavailable": "0%"},
        "all": {"min_available": 2},
        "rounded": {"min_available": "51%"},
        "batch": {"max_unavailable": 1, "kind": "Job"},
    }
    can_open = {"one": {"min_available": 1}, "tiny": {"max_unavailable": "1%"}}
    for name, options in (shut | can_open).items():
        scene.app(name, 2, **options)
    plan = scene.plan()
    assert {(code, ref.split("/")[2]) for code, ref in scene.blockers(plan)} == {
        ("budget-never", name) for name in shut
    }
    for name in shut | can_open:  # The control plane agrees.
        allowed = scene.get("PodDisruptionBudget", name)["status"]["disruptionsAllowed"]
        assert bool(allowed) == (name in can_open)


def test_an_empty_budget_selector_takes_every_pod_and_an_absent_one_none(scene):
    scene.app("web", 2)
    scene.create("PodDisruptionBudget", "nobody", spec={"maxUnavailable": 0})
    assert not scene.plan().blocked
    scene.create("PodDisruptionBudget", "all", spec={"maxUnavailable": 0, "selector": {}})
    assert scene.blockers(scene.plan()) == {("budget-never", "deployment/default/web")}


def test_only_data_that_would_be_missed_needs_consent(scene):
    two = {"volumes": [{"name": "a-data", "emptyDir": {}}, {"name": "b-data", "emptyDir": {}}]}
    scene.app("memory", pod_spec={"volumes": [{"name": "m", "emptyDir": {"medium": "Memory"}}]})
    scene.app("safe", kind="Pod", pod_spec=DATA, annotations={SAFE: "true"})
    scene.app("listed", pod_spec=two, annotations={f"{SAFE}-local-volumes": "a-data, b-data"})
    scene.app("half", pod_spec=two, annotations={f"{SAFE}-local-volumes": "a-data"})
    scene.disk("ledger", only_on=("kubernetes.io/hostname", "blue-1"))
    scene.disk("elsewhere", only_on=("kubernetes.io/hostname", "green-1"))
    assert scene.blockers(scene.plan()) == {
        ("local-data", "deployment/default/half"),
        ("local-data", "persistentvolume/ledger"),
    }
    assert not scene.plan(allow={"local-data:default/half", "local-data:default/ledger"}).blocked


@pytest.mark.parametrize(
    ("marks", "blocks"),
    [
        ({KARPENTER: "true"}, True),
        ({KARPENTER: " True"}, True),
        ({"karpenter.sh/do-not-evict": "true"}, True),
        ({SAFE: "false"}, True),
        ({"pod.alpha.kubernetes.io/drain": "never"}, True),
        ({KARPENTER: "1h"}, False),
        ({KARPENTER: "false"}, False),
        ({KARPENTER: "soon"}, False),
    ],
)
def test_a_mark_blocks_only_with_no_end_in_sight(virtual, marks, blocks):
    virtual.app("web", 2, annotations=marks)
    assert virtual.plan().blocked == blocks


def test_protected_pods_are_waited_for_and_skipped_ones_stay(scene):
    seconds = 20 if scene.is_virtual else 4
    began = scene.now()
    scene.app("timed", annotations={KARPENTER: f"{seconds}s"})
    scene.app("batch", kind="Job", run=seconds - 1, annotations={KARPENTER: "true"})
    scene.app("fixture", labels={"cluster.x-k8s.io/drain": "skip"})
    evicted_at = []
    result = scene.drain(on={PodEvicted: lambda: evicted_at.append(scene.now())})
    assert evicted_at[0] - began >= seconds - 1
    assert [pod["status"]["phase"] for pod in scene.pods("batch")] == ["Succeeded"]
    assert ("evicted", "batch") not in scene.story()
    assert scene.on_blue() == {"batch", "fixture"}
    assert {"protected", "runs-to-end", "pod-stays"} <= scene.codes(result)


def test_a_pod_that_arrives_after_the_plan_needs_consent_too(scene):
    scene.app("web", 2)
    with pytest.raises(BlockedError) as caught:
        scene.drain(on={NodeCordoned: lambda: scene.bare_pod("late", "blue-1")})
    assert scene.blockers(caught.value) == {("no-controller", "pod/default/late")}
    assert scene.on_blue() == {"late"}
    assert caught.value.changed


def test_a_waived_newcomer_is_reported(virtual):
    arrive = {NodeCordoned: lambda: virtual.bare_pod("late", "blue-1")}
    result = virtual.drain(allow={"no-controller"}, on=arrive)
    assert virtual.finding(result, "no-controller").objects == ("pod/default/late",)
    assert virtual.on_blue() == set()


def test_a_node_that_joins_with_local_data_is_not_cordoned(virtual):
    def join():
        virtual.disk("ledger", only_on=("kubernetes.io/hostname", "blue-3"))
        virtual.add_node("blue-3")

    virtual.app("web", 4)
    with pytest.raises(BlockedError, match="default/ledger"):
        virtual.drain(on={PodEvicted: join})
    assert virtual.cordoned() == {"blue-1", "blue-2"}


def test_a_selector_that_matches_no_node_is_an_error(scene):
    with pytest.raises(InvalidInputError, match="pool=blue, pool=green"):
        scene.nodes("pool=bleu").drain()
