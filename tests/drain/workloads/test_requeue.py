"""The scheduler can miss that a Node or a pod has gone. What waited for that must still run."""

from collections import Counter

import pytest

from nodepools import BlockedError, DeadlineError, DrainPolicy
from nodepools.events import Changed
from tests.drain.workloads.conftest import HOST, Stage, hard_spread, step_by_step
from tests.inside import CLOUDS, inside

WEB = {"tier": "web"}


class SchedulerThatLooksOnce:
    """Lifts the gate of each pod of `web` that its spread admits on arrival, and of no other.

    The real one misses a Node's deletion too rarely for a test to count on it.
    """

    def __init__(self, stage):
        self._stage = stage
        self.has_room = True
        stage.keep(self._look)

    def admit(self, name):
        self._stage.patch("Pod", name, spec={"schedulingGates": None})

    def _look(self):
        nodes, pods = self._stage.nodes(), self._stage.pods("web")
        homes = Counter(pod["spec"].get("nodeName") for pod in pods.values())
        gated = [name for name, pod in pods.items() if pod["spec"].get("schedulingGates")]
        new = [name for name in gated if "Unschedulable" not in str(pods[name]["status"])]
        if not new or homes[None] > len(gated):
            return
        suited = [name for name in nodes if "tier" in nodes[name]["metadata"]["labels"]]
        emptiest = (name for name in suited if homes[name] == min(homes[n] for n in suited))
        if self.has_room and any(not nodes[name]["spec"].get("unschedulable") for name in emptiest):
            self.admit(new[0])
            return
        why = "2 node(s) didn't match pod topology spread constraints"
        verdict = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": f"0/{len(nodes)} nodes are available: {why}.",
            "lastTransitionTime": pods[new[0]]["metadata"]["creationTimestamp"],
        }
        self._stage.patch("Pod", new[0], status={"conditions": [verdict]})


def spread_web(stage, replicas):
    blue, scheduler = stage.pool("blue", 2, labels=WEB), SchedulerThatLooksOnce(stage)
    spec = {"nodeSelector": WEB, "schedulingGates": [{"name": "scheduler.test/gate"}]}
    stage.app("web", replicas, pod_spec=hard_spread("web") | spec, max_unavailable=1)
    stage.pool("green", 2, labels=WEB)
    return blue, scheduler


def requeued(events):
    return [each for each in events if isinstance(each, Changed) and "scheduler" in str(each)]


def only_running_pods(stage):
    running = {f"default/{name}" for name in stage.pods("web")}
    return DrainPolicy(gate=running.__contains__)


def pending(stage):
    return [name for name, pod in stage.pods("web").items() if not pod["spec"].get("nodeName")]


def assert_made_anew(stage):
    """Once while the other node still drains, and once after the last has gone."""
    (blue, _), events = spread_web(stage, 4), []
    blue.delete(timeout=900, on_event=events.append)
    stage.assert_retired(web=4)
    assert (stage.box.fewest_ready("web"), len(requeued(events))) == (3, 2)


@pytest.mark.parametrize("stage", CLOUDS, indirect=True)
def test_a_pod_that_the_scheduler_overlooks_is_made_anew(stage):
    assert_made_anew(stage)


def test_on_the_real_control_plane_too(real):
    assert_made_anew(real)


def test_step_by_step(stage):
    spread_web(stage, 4)
    step_by_step(stage, lambda **how: stage.box.open_pool("blue").delete(**how))
    stage.assert_retired(web=4)
    assert stage.box.fewest_ready("web") == 3


def test_nodes_that_join_another_pool_do_not_hide_it(stage):
    blue, _ = spread_web(stage, 3)
    stage.pool("builds", 1)
    stage.keep(lambda: pending(stage) and stage.box.resize_pool("builds", 3))
    blue.delete(timeout=900)
    assert (stage.box.ready_pods("web"), len(stage.box.machines("builds"))) == (3, 3)


def assert_waits_for_the_scheduler(stage, scheduler, blue, **options):
    def retry_five_minutes_after_the_nodes():
        if len(stage.nodes()) == 2 and (names := pending(stage)):
            stage.box.after(300, lambda: scheduler.admit(names[0]))

    events = []
    stage.keep(retry_five_minutes_after_the_nodes)
    blue.delete(timeout=900, on_event=events.append, **options)
    stage.assert_retired(web=3)
    assert requeued(events) == []


def test_behind_a_closed_gate_the_scheduler_is_waited_for(stage):
    blue, scheduler = spread_web(stage, 3)
    assert_waits_for_the_scheduler(stage, scheduler, blue, policy=only_running_pods(stage))


def test_and_by_a_user_who_may_not_evict_after_another_has_drained():
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "patch"]}]
    stage = Stage("eks", with_users=True)
    with stage.box:
        blue, scheduler = spread_web(stage, 3)
        blue.drain()
        kubeconfig = inside(stage.box).kubernetes.kubeconfig_for("remover", rules)
        blue = stage.box.open_pool("blue", kubeconfig=kubeconfig)
        assert_waits_for_the_scheduler(stage, scheduler, blue)


def test_a_timeout_says_that_waiting_helps(stage):
    blue, _ = spread_web(stage, 3)
    with pytest.raises(DeadlineError, match=r"counted a Node that has gone.*Allow more time"):
        blue.delete(timeout=300, policy=only_running_pods(stage))


def test_a_pod_with_no_place_fails_the_call_while_another_pool_shrinks(stage):
    (blue, scheduler), events, sizes = spread_web(stage, 2), [], iter(range(13, 0, -1))
    stage.pool("builds", 14)
    scheduler.has_room = False
    stage.keep(lambda: stage.box.resize_pool("builds", next(sizes, 1)), 45)
    stage.box.advance(130)
    with pytest.raises(BlockedError, match="workload-unhealthy"):
        blue.delete(timeout=500, on_event=events.append)
    assert requeued(events) == []


@pytest.mark.parametrize("replicas", [2, 3])
def test_a_pod_that_the_call_does_not_wait_for_is_left(stage, replicas):
    """With two it was added after the drain, and with three its place was waived."""
    (blue, _), events = spread_web(stage, replicas), []
    stage.pool("builds", 2)
    allow = {"no-capacity"} if replicas == 3 else ()
    blue.drain(allow=allow)
    stage.patch("Deployment", "web", spec={"replicas": 3})
    stage.box.advance(20)
    stage.box.resize_pool("builds", 1)
    stage.box.advance(200)
    before = pending(stage)
    blue.drain(allow=allow, timeout=60, on_event=events.append)
    assert (len(before), pending(stage), requeued(events)) == (1, before, [])


@pytest.mark.parametrize(
    ("kind", "terms"),
    [("podAntiAffinity", {"web": "rack", "db": HOST}), ("podAffinity", {"web": HOST})],
)
def test_a_pod_that_its_predecessor_kept_off_a_node_is_made_anew(real, kind, terms):
    """The scheduler refuses it while the old one stops, and sleeps through that one's end."""
    required = [
        {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
        for app, key in terms.items()
    ]
    affinity = {kind: {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    blue, events = real.pool("blue", labels={"rack": "r1"}), []
    real.app("web", pace={"stop": 2}, pod_spec={"affinity": affinity})
    real.pool("green", labels={"rack": "r1"})
    blue.drain(timeout=90, on_event=events.append)
    assert (real.box.ready_pods("web"), len(requeued(events))) == (1, 1)
