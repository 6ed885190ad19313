"""A call succeeds only if what it moved runs again, and stops moving what does not."""

import pytest

from nodepools import Autoscaling, BlockedError, DeadlineError, DrainPolicy, PoolSpec
from nodepools.events import NodeCordoned, PodEvicted

WEB = "deployment/default/web"
SIX = ("ant", "bee", "cat", "dog", "eel", "fox")
VERBS = {
    "delete": lambda pool, **options: pool.delete(**options),
    "drain": lambda pool, **options: pool.drain(**options),
    "scale": lambda pool, **options: pool.scale(1, **options),
    "scale_to_zero": lambda pool, **options: pool.scale_to_zero(**options),
    "replace": lambda pool, **options: pool.replace(PoolSpec("teal"), old="delete", **options),
}
each_verb = pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)


@pytest.fixture
def blue(stage):
    """Two nodes with four pods of web, of which one may be down. Green has room for them."""
    blue = stage.pool("blue", 2)
    stage.fragile_app("web", 4, max_unavailable=1)
    stage.pool("green", 2)
    return blue


def assert_stopped_for_web(stage, error, reason="CrashLoopBackOff"):
    finding = stage.unhealthy(error)[WEB]
    assert finding.blocking
    assert reason in finding.message
    assert len(stage.box.machines("blue")) == 2
    assert stage.box.fewest_ready("web") == 3


def in_steps(stage, verb):
    """Make each step with a fresh handle, as separate processes would."""
    for _ in range(80):
        if verb(stage.box.open_pool("blue"), wait=False).done:
            return True
        stage.box.advance(20)
    return False


def interrupt():
    raise KeyboardInterrupt


@each_verb
def test_a_replacement_that_crashes_stops_the_call(stage, blue, verb):
    stage.spoil("web", "crashes")
    with pytest.raises(BlockedError) as caught:
        verb(blue, timeout=900)
    assert_stopped_for_web(stage, caught.value)


@each_verb
def test_machines_stay_and_the_call_waits_until_the_replacements_are_ready(stage, verb):
    blue = stage.pool("blue", 2)
    stage.app("web", 2, pace={"start": 280}, wait=False)
    stage.until_ready("web", 2)
    stage.pool("green", 2)
    old = set(stage.box.machines("blue"))
    seen = stage.record(lambda: (stage.box.ready_pods("web"), len(old & stage.nodes().keys())))
    verb(blue)
    assert stage.box.ready_pods("web") == 2
    assert all(nodes == 2 for ready, nodes in seen if ready < 2)


@each_verb
def test_healthy_replacements_stop_nothing(stage, blue, verb):
    assert verb(blue).done
    assert stage.box.fewest_ready("web") == 3
    assert stage.box.casualties() == []


@pytest.mark.parametrize(
    ("symptom", "reason"),
    [("crashed once", "CrashLoopBackOff"), ("has no image", "ImagePullBackOff")],
)
def test_a_back_off_that_lasts_stops_the_call(stage, blue, symptom, reason):
    stage.spoil("web", symptom)
    with pytest.raises(BlockedError) as caught:
        blue.delete(timeout=400)
    assert_stopped_for_web(stage, caught.value, reason)


@pytest.mark.parametrize("symptom", ["crashed once", "has no image"])
def test_a_back_off_that_passes_does_not(stage, blue, symptom):
    stage.spoil("web", symptom)
    mend_soon = stage.at_first_eviction(lambda: stage.box.after(45, lambda: stage.mend("web")))
    blue.delete(on_event=mend_soon)
    stage.assert_retired(web=4)


def test_the_last_pod_to_move_is_verified_too(stage):
    blue = stage.pool("blue")
    stage.fragile_app("db", kind="StatefulSet")
    stage.pool("green")
    stage.spoil("db", "crashes")
    with pytest.raises(BlockedError) as caught:
        blue.delete()
    assert list(stage.unhealthy(caught.value)) == ["statefulset/default/db"]
    assert len(stage.box.machines("blue")) == 1


def test_a_replacement_that_only_hangs_is_awaited_to_the_deadline(stage, blue):
    stage.spoil("web", "hangs")
    with pytest.raises(DeadlineError) as caught:
        blue.delete(timeout=400)
    assert WEB in stage.unhealthy(caught.value)
    assert len(stage.box.machines("blue")) == 2


def strand_db(stage, verb):
    """Green is taken for something else just as db is evicted. Return the call's error."""
    blue = stage.pool("blue")
    stage.app("db", kind="StatefulSet")
    stage.pool("green")
    (node,) = stage.box.machines("green")
    reserved = {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}
    reserve = stage.at_first_eviction(lambda: stage.patch("Node", node, spec=reserved))
    with pytest.raises(BlockedError) as caught:
        getattr(blue, verb)(timeout=400, on_event=reserve)
    return caught.value


def test_a_replacement_that_finds_no_node_stops_the_call(stage):
    finding = stage.unhealthy(strand_db(stage, "delete"))["statefulset/default/db"]
    assert finding.blocking
    assert "untolerated taint" in finding.message
    assert len(stage.box.machines("blue")) == 1


@pytest.mark.parametrize(("verb", "way_back"), [("delete", "restore"), ("drain", "uncordon")])
def test_the_way_back_brings_a_stranded_pod_home(stage, verb, way_back):
    assert way_back in strand_db(stage, verb).advice
    getattr(stage.box.open_pool("blue"), way_back)()
    stage.box.advance(10)
    assert stage.box.cordoned() == []
    assert stage.box.ready_pods("db") == 1


@pytest.fixture
def counting_on_growth(stage):
    blue = stage.pool("blue")
    stage.app("db", kind="StatefulSet")
    stage.pool("green", 0, autoscaling=Autoscaling(0, 2))
    return blue


def test_an_autoscaler_that_never_delivers_stops_the_call(stage, counting_on_growth):
    with pytest.raises(BlockedError) as caught:
        counting_on_growth.delete(timeout=900)
    assert stage.unhealthy(caught.value)["statefulset/default/db"].blocking
    assert len(stage.box.machines("blue")) == 1


def test_a_slow_autoscaler_is_waited_for(stage, counting_on_growth):
    stage.box.after(300, lambda: stage.box.resize_pool("green", 1))
    counting_on_growth.delete()
    assert "blue" not in stage.box.pools()
    stage.box.advance(400)
    stage.assert_retired(db=1)


def test_a_failing_workload_loses_no_more_pods_while_the_others_move(stage, blue):
    with stage.closed("green"):
        stage.app("api", 3, pace={"start": 40})
    stage.spoil("web", "crashes")

    def loosen_the_budget_once_it_has_crashed():
        if any("containerStatuses" in pod["status"] for pod in stage.pods("web").values()):
            loose = {"maxUnavailable": 3}
            stage.box.after(10, lambda: stage.patch("PodDisruptionBudget", "web", spec=loose))

    stage.keep(loosen_the_budget_once_it_has_crashed)
    with pytest.raises(BlockedError) as caught:
        blue.delete(timeout=400)
    assert_stopped_for_web(stage, caught.value)
    assert list(stage.unhealthy(caught.value)) == [WEB]
    assert stage.homes("api") <= set(stage.box.machines("green"))


@pytest.mark.parametrize("verb", ["delete", "drain", "scale", "scale_to_zero"])
def test_steps_that_do_not_wait_stop_too(stage, blue, verb):
    stage.spoil("web", "crashed once")
    with pytest.raises(BlockedError) as caught:
        in_steps(stage, VERBS[verb])
    assert_stopped_for_web(stage, caught.value)


def test_steps_that_do_not_wait_finish_a_healthy_move(stage, blue):
    assert in_steps(stage, VERBS["delete"])
    stage.assert_retired(web=4)


@pytest.fixture
def interrupted(stage):
    """The only pod of db has been evicted, and the caller is gone."""
    blue = stage.pool("blue")
    stage.fragile_app("db", kind="StatefulSet")
    stage.pool("green")
    stage.spoil("db", "crashes")
    with pytest.raises(KeyboardInterrupt):
        blue.delete(on_event=stage.at_first_eviction(interrupt))
    stage.box.advance(30)
    return stage.box.open_pool("blue")


def test_a_later_call_knows_what_an_interrupted_one_moved(stage, interrupted):
    with pytest.raises(BlockedError) as caught:
        interrupted.delete()
    assert "statefulset/default/db" in stage.unhealthy(caught.value)
    assert len(stage.box.machines("blue")) == 1


def test_a_later_call_finishes_once_the_workload_is_mended(stage, interrupted):
    stage.mend("db")
    interrupted.delete()
    stage.assert_retired(db=1)


def test_a_waiver_gives_up_on_the_workload_that_it_names(stage, interrupted):
    with pytest.raises(BlockedError):
        interrupted.delete(allow={"workload-unhealthy:default/another"})
    interrupted.delete(allow={"workload-unhealthy:default/db"})
    stage.assert_retired(db=0)


@pytest.fixture
def six_lone_pods(stage):
    blue = stage.pool("blue", 2)
    for app in SIX:
        stage.fragile_app(app, kind="StatefulSet")
    stage.pool("green", 2)
    return blue


def test_a_pool_on_which_nothing_runs_takes_down_two_apps_at_most(stage, six_lone_pods):
    for app in SIX:
        stage.spoil(app, "crashes")
    with pytest.raises(BlockedError) as caught:
        six_lone_pods.delete()
    down = {f"statefulset/default/{app}" for app in SIX if not stage.box.fewest_ready(app)}
    assert len(down) in (1, 2)
    assert down <= stage.unhealthy(caught.value).keys()


def test_a_healthy_web_server_is_no_licence_to_take_down_the_databases(stage, six_lone_pods):
    with stage.closed("green"):
        for name in ("api", "www", "docs"):
            stage.app(name, 2)
    for app in SIX:
        stage.spoil(app, "crashes")
    with pytest.raises(BlockedError):
        six_lone_pods.delete()
    assert sum(not stage.box.fewest_ready(app) for app in SIX) == 2


@pytest.mark.parametrize("bad", [SIX[0], SIX[-1]])
def test_one_bad_app_does_not_hold_back_five_good_ones(stage, six_lone_pods, bad):
    stage.spoil(bad, "crashes")
    with pytest.raises(BlockedError) as caught:
        six_lone_pods.delete()
    assert list(stage.unhealthy(caught.value)) == [f"statefulset/default/{bad}"]
    assert stage.homes(None) <= set(stage.box.machines("green"))


def test_six_good_apps_all_move(stage, six_lone_pods):
    six_lone_pods.delete()
    stage.assert_retired(**dict.fromkeys(SIX, 1))


@pytest.mark.parametrize("policy", [None, DrainPolicy(surge=True)], ids=["default", "asked for"])
def test_a_surge_that_fails_is_taken_back(stage, policy):
    blue = stage.pool("blue")
    stage.fragile_app("web")
    stage.pool("green")
    stage.spoil("web", "crashes")
    with pytest.raises(BlockedError) as caught:
        blue.delete(policy=policy, timeout=400)
    assert WEB in stage.unhealthy(caught.value)
    assert stage.get("Deployment", "web")["spec"]["replicas"] == 1
    stage.box.advance(10)
    assert stage.box.fewest_ready("web") == 1


def six_apps_under_pod_security(real, level):
    blue = real.pool("blue", 2)
    for app in SIX:
        real.app(app, namespace="zoo")
    real.pool("green", 2)
    labels = {"pod-security.kubernetes.io/enforce": level}
    real.patch("Namespace", "zoo", metadata={"labels": labels})
    probe = {"metadata": {"name": "probe"}, "spec": real.asking({}) | {"hostPID": True}}
    options = {"namespace": "zoo", "part": "?dryRun=All", "unless": [403]}
    real.until(lambda: not real.call("POST", "Pod", body=probe, **options))
    return blue


@pytest.mark.parametrize("policy", [None, DrainPolicy(surge=False)], ids=["default", "no surge"])
def test_a_namespace_that_admits_no_pod_loses_one_app_at_most(real, policy):
    blue = six_apps_under_pod_security(real, "restricted")
    with pytest.raises(BlockedError) as caught:
        blue.delete(policy=policy, timeout=120)
    assert any("violates PodSecurity" in f.message for f in real.unhealthy(caught.value).values())
    assert sum(real.box.fewest_ready(app, "zoo") for app in SIX) >= 5
    assert len(real.box.machines("blue")) == 2


def test_a_namespace_that_admits_the_pods_loses_none(real):
    six_apps_under_pod_security(real, "baseline").delete(timeout=120)
    real.assert_retired()
    assert [real.box.ready_pods(app, "zoo") for app in SIX] == [1] * 6


def test_a_webhook_that_does_not_answer_keeps_its_own_last_pod(real):
    blue = real.pool("blue")
    real.app("admitter")
    real.pool("green")
    real.webhook("admitter")  # The sandbox has no network to its Services.
    probe = {"metadata": {"name": "probe"}, "spec": real.asking({})}
    real.until(lambda: not real.call("POST", "Pod", body=probe, part="?dryRun=All", unless=[500]))
    with pytest.raises(BlockedError):
        blue.delete(timeout=180)
    assert real.box.fewest_ready("admitter") == 1
    assert real.get("Deployment", "admitter")["spec"]["replicas"] == 1


# Replacements that are Ready and do not last


def run_in_fits(stage, app, *, lasts):
    """Start each new pod with no probe, and restart it after a pause whenever it has crashed."""
    known = set(stage.pods(app))

    def report(name, restarts, state):
        ready = "running" in state
        container = {"name": "app", "ready": ready, "restartCount": restarts, "state": state}
        readiness = {"type": "Ready", "status": str(ready), "lastTransitionTime": stage.now()}
        status = {"phase": "Running", "containerStatuses": [container], "conditions": [readiness]}
        stage.patch("Pod", name, status=status)

    def start(name, restarts=0):
        report(name, restarts, {"running": {"startedAt": stage.now()}})
        stage.box.after(lasts, lambda: crash(name, restarts))

    def crash(name, restarts):
        report(name, restarts, {"waiting": {"reason": "CrashLoopBackOff"}})
        stage.box.after(10 * 2**restarts, lambda: start(name, restarts + 1))

    def start_new_pods():
        for name, pod in stage.pods(app).items():
            if name not in known and pod["spec"].get("nodeName"):
                known.add(name)
                start(name)

    stage.keep(start_new_pods)


def app_without_a_probe(stage, *, lasts):
    blue = stage.pool("blue", 2)
    stage.app("web", 3, pace={"start": "never"}, max_unavailable=1, wait=False)
    stage.until(lambda: len(stage.pods("web")) == 3 and None not in stage.homes("web"))
    for pod in stage.pods("web").values():
        stage.report(pod, ready=True)
    stage.pool("green", 2)
    run_in_fits(stage, "web", lasts=lasts)
    return blue


def test_a_crash_loop_with_no_probe_does_not_pass_for_recovery(stage):
    with pytest.raises(BlockedError) as caught:
        app_without_a_probe(stage, lasts=6).delete()
    assert "CrashLoopBackOff" in stage.unhealthy(caught.value)[WEB].message
    assert stage.homes("web") & set(stage.box.machines("blue"))


def test_a_pod_with_no_probe_that_keeps_running_does(stage):
    app_without_a_probe(stage, lasts=9000).delete()
    stage.assert_retired(web=3)


def test_replacements_that_the_kubelet_rejects_stop_the_call(stage):
    blue = stage.pool("blue")
    stage.app("web", 2, pace={"start": 20})
    stage.pool("green")

    def reject():
        for pod in stage.pods("web").values():
            if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                stage.report(pod, ready=False, phase="Failed", message="forbidden sysctl")

    stage.keep(reject, every=5)
    with pytest.raises(BlockedError) as caught:
        blue.delete(timeout=300)
    assert "forbidden sysctl" in stage.unhealthy(caught.value)[WEB].message


def test_the_crashing_pod_of_a_stuck_rollout_is_not_taken_for_a_replacement(real):
    real.pool("green")
    blue = real.pool("blue")
    rollout = {"strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}}
    with real.closed("green"):
        real.app("web", 2, pace={"start": 6}, spec=rollout, min_available=1)
    old = real.pods("web").keys()
    with real.closed("blue"):
        never = {"annotations": {"sandbox.nodepools.dev/start-seconds": "never"}}
        real.patch("Deployment", "web", spec={"template": {"metadata": never}})
        real.until(lambda: len(real.pods("web")) == 3 and None not in real.homes("web"))
    (bad,) = (pod for name, pod in real.pods("web").items() if name not in old)
    crash = {"name": "app", "restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    real.report(bad, ready=False, containerStatuses=[crash])
    blue.delete(timeout=90)
    real.assert_retired(web=2)


# After a failure


def test_a_failure_is_remembered_when_its_node_vanishes(stage):
    blue = stage.pool("blue", 2)
    stage.fragile_app("db", kind="StatefulSet")
    stage.pool("green")
    stage.spoil("db", "crashes")
    (home,) = stage.homes("db")
    with pytest.raises(BlockedError):
        blue.drain()
    stage.remove("Node", home)
    with pytest.raises(BlockedError) as caught:
        blue.delete()
    assert list(stage.unhealthy(caught.value)) == ["statefulset/default/db"]


def test_a_count_outlives_a_node_that_vanishes_before_a_timeout(stage):
    blue = stage.pool("blue", 2)
    stage.app("db", kind="StatefulSet", pace={"start": 100})
    stage.pool("green")
    (home,) = stage.homes("db")
    scale_in = stage.at_first_eviction(
        lambda: stage.box.after(20, lambda: stage.remove("Node", home))
    )
    with pytest.raises(DeadlineError):
        blue.drain(on_event=scale_in, timeout=60)
    with pytest.raises(DeadlineError) as caught:
        blue.drain(timeout=10)
    assert list(stage.unhealthy(caught.value)) == ["statefulset/default/db"]


def test_giving_up_on_a_workload_does_not_wait_for_its_budget(stage, blue):
    stage.spoil("web", "crashes")
    with pytest.raises(BlockedError):
        blue.delete()
    stage.assert_refused(blue, "budget-never", allow={"workload-unhealthy"})
    blue.delete(allow={"workload-unhealthy", "budget-never"})
    stage.assert_retired()


def test_the_way_back_from_a_drain_that_stopped_growth_is_restore(stage, blue):
    stage.spoil("web", "crashes")
    with pytest.raises(BlockedError) as caught:
        blue.drain(stop_growth=True)
    assert "restore()" in stage.unhealthy(caught.value)[WEB].fix


@pytest.mark.parametrize("is_stepped", [False, True])
@pytest.mark.parametrize("is_operators", [False, True])
def test_a_pod_that_was_still_starting_at_the_cordon_counts_once_it_is_ready(
    stage, is_operators, is_stepped
):
    blue = stage.pool("blue", 2)
    if is_operators:
        stage.operator("web", 3, stage.owned_by("Quorum", "web"), pace={"start": 60})
    else:
        stage.app("web", 3, pace={"start": 60}, max_unavailable=1)
    stage.pool("green", 2)
    with stage.closed("blue"):
        stage.remove("Pod", min(stage.pods("web")))
        stage.box.advance(3)
    assert stage.box.ready_pods("web") == 2

    assert in_steps(stage, VERBS["drain"]) if is_stepped else blue.drain().done

    assert stage.box.ready_pods("web") == 3


def test_a_delete_answers_for_what_it_moved_although_someone_else_removes_the_pool(stage, blue):
    stage.spoil("web", "crashes")
    remove_it = stage.at_first_eviction(lambda: stage.box.remove_pool("blue"))

    with pytest.raises(BlockedError) as caught:
        blue.delete(on_event=remove_it)

    assert WEB in stage.unhealthy(caught.value)
    assert not blue.delete().changed


def test_a_pod_that_was_lost_during_a_slow_cordon_counts_as_down(stage):
    blue = stage.pool("blue", 2)
    stage.app("web", 4, pace={"start": 100})
    stage.pool("green", 2)

    def lose_a_pod_meanwhile(event):
        if isinstance(event, NodeCordoned) and stage.box.fewest_ready("web") == 4:
            stage.remove("Pod", max(stage.pods("web")))
            stage.box.advance(30)

    blue.drain(on_event=lose_a_pod_meanwhile)

    assert stage.box.fewest_ready("web") == 3


@pytest.mark.parametrize("restarts", [0, 40])
def test_a_sick_pod_that_is_ready_for_a_moment_does_not_count(stage, restarts):
    blue = stage.pool("blue", 2)
    stage.app("sick", 3, min_available=2)
    stage.app("web", 2, pace={"start": 20})
    stage.pool("green", 2)
    with stage.closed("blue"):
        stage.patch("Deployment", "sick", spec={"replicas": 4})
        stage.until_ready("sick", 4)
    pods, greens = stage.pods("sick"), stage.box.machines("green")
    (name,) = (name for name in pods if pods[name]["spec"]["nodeName"] in greens)

    def turn(ready):
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": stage.now()}
        container = {"name": "app", "ready": ready, "restartCount": restarts}
        stage.patch(
            "Pod", name, status={"conditions": [condition], "containerStatuses": [container]}
        )

    turn(False)
    stage.box.advance(900)
    with stage.closed("blue"):  # Its neighbour's count is raised in that same moment.
        stage.remove("Pod", min(stage.pods("web")))
        stage.box.advance(1)
    opened = []
    stage.box.after(10, lambda: turn(True))
    stage.box.after(45, lambda: turn(False))
    stage.box.after(70, lambda: opened.append(True))

    blue.drain(timeout=600, policy=DrainPolicy(gate=lambda pod: bool(opened)))

    assert (stage.box.ready_pods("sick"), stage.box.ready_pods("web")) == (3, 2)


def test_steps_wait_for_the_scheduler_to_look_again_at_a_pod_that_another_repelled(stage):
    blue = stage.pool("blue")
    owner = stage.owned_by("Quorum", "db")
    stage.operators_pod("db-0", "db", owner)
    stage.until_ready("db", 1)
    stage.pool("green")
    blue.drain(wait=False)
    stage.until(lambda: not stage.pods("db", leaving=True))
    # The gate stands for the scheduler's queue of pods that it has given up on.
    stage.operators_pod("db-0", "db", owner, schedulingGates=[{"name": "queue"}])
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    verdict["message"] = "0/2 nodes are available: 1 node(s) didn't match pod anti-affinity rules."
    verdict["lastTransitionTime"] = stage.now()
    stage.patch("Pod", "db-0", status={"conditions": [verdict]})
    stage.box.after(300, lambda: stage.patch("Pod", "db-0", spec={"schedulingGates": None}))

    assert in_steps(stage, VERBS["drain"])
    assert stage.box.ready_pods("db") == 1


@pytest.mark.parametrize("where", ["stage", pytest.param("real", marks=pytest.mark.control_plane)])
def test_pods_that_turn_ready_just_before_their_eviction_keep_their_pace(request, where):
    stage = request.getfixturevalue(where)
    blue = stage.pool("blue")
    stage.app("web", 3)
    stage.pool("green")
    _, *unready = stage.pods("web").values()
    for pod in unready:
        stage.report(pod, ready=False)
    ready_counts = []

    def recover(_):
        while unready:
            stage.report(unready.pop(), ready=True)
        return True

    def count(event):
        if isinstance(event, PodEvicted):
            ready_counts.append(stage.box.ready_pods("web"))

    blue.drain(policy=DrainPolicy(gate=recover), allow={"workload-degraded"}, on_event=count)

    assert [count >= 2 for count in ready_counts] == [True] * 3
