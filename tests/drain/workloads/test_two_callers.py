"""Calls on different pools at once, as an infrastructure tool makes them."""

import json
from functools import partial

import pytest

import nodepools
from nodepools import Autoscaling, BlockedError, DeadlineError
from nodepools.events import NodeCordoned, PodEvicted
from nodepools.testing._http import Response
from tests.inside import inside
from tests.support.callers import side_by_side

SLOW = {"start": 20}


def verb_on(stage, pool, verb):
    """Return a call on a handle of its own."""
    box = stage.box
    if verb == "open_nodes":
        return nodepools.Nodes(
            f"pool={pool}", box.kubeconfig, None, inside(box).timeline.runtime
        ).drain
    if verb == "scale":
        return partial(box.open_pool(pool).scale, 1)
    return getattr(box.open_pool(pool), verb)


def together(stage, *calls):
    """Return each call's result or error."""
    futures = side_by_side(inside(stage.box).timeline, *calls)
    return [future.exception() or future.result() for future in futures]


def in_steps(stage, call):
    while not (result := call(wait=False)).done:
        stage.box.advance(10)
    return result


def later(stage, seconds, call):
    stage.box.advance(seconds)
    return call()


def in_lockstep(stage, *calls):
    """Both plan before either cordons, and both cordon before either looks again."""
    arrived = {"planned": set(), "cordoned": set()}

    def meet(index, event):
        place = arrived["cordoned" if isinstance(event, NodeCordoned) else "planned"]
        place.add(index)
        for _ in range(600):
            if len(place) < len(calls):
                stage.box.advance(0.1)

    listening = (partial(call, on_event=partial(meet, n)) for n, call in enumerate(calls))
    return together(stage, *listening)


@pytest.fixture
def pair(stage):
    stage.pool("blue", 2)
    stage.pool("green", 2)
    stage.app("web", 8, pace=SLOW)
    return stage


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(
    "verbs",
    [("delete", "delete"), ("delete", "drain"), ("open_nodes",) * 2, ("scale_to_zero", "delete")],
)
def test_with_no_room_they_back_out(pair, verbs, wait):
    pods = pair.pods().keys()
    calls = (verb_on(pair, *each) for each in zip(("blue", "green"), verbs, strict=True))
    for error in in_lockstep(pair, *(partial(call, wait=wait) for call in calls)):
        assert isinstance(error, BlockedError)
        assert pair.blockers(error) == {"no-capacity"}
        assert "Another call has cordoned" in error.findings[0].message
    assert (pair.pods().keys(), pair.box.cordoned()) == (pods, [])
    assert pair.box.pools() == ["blue", "green"]


@pytest.mark.parametrize("lag", [0, 0.2, 0.5, 1, 2, 5, 30])
def test_whenever_the_second_starts_one_pool_stays(pair, lag):
    blue, green = (verb_on(pair, name, "delete") for name in ("blue", "green"))
    endings = together(pair, blue, partial(later, pair, lag, green))
    refused = [each for each in endings if isinstance(each, BlockedError)]
    assert len(refused) == len(pair.box.pools()) > 0
    assert not any("evicted" in change for each in refused for change in each.changes)
    assert (pair.box.cordoned(), pair.box.ready_pods("web")) == ([], 8)
    assert pair.box.fewest_ready("web") >= 6


def test_they_do_not_both_count_on_the_same_spare_room(stage):
    for name in ("blue", "green"):
        stage.pool(name)
        stage.app(name, 3, cpu="1", pace=SLOW)
        stage.cordon(*stage.box.machines(name))
    stage.cordon(*stage.box.cordoned(), on=False)
    stage.pool("spare")
    calls = [verb_on(stage, name, "open_nodes") for name in ("blue", "green")]
    pods = stage.pods().keys()
    assert [type(each) for each in in_lockstep(stage, *calls)] == [BlockedError] * 2
    assert (stage.pods().keys(), stage.box.cordoned()) == (pods, [])


def test_nor_on_each_others_autoscaling(stage):
    for name in ("blue", "green"):
        stage.pool(name, autoscaling=Autoscaling(1, 5))
    stage.app("web", 4, pace=SLOW)
    calls = [partial(verb_on(stage, name, "drain"), stop_growth=True) for name in ("blue", "green")]
    assert [type(each) for each in in_lockstep(stage, *calls)] == [BlockedError] * 2
    assert (stage.box.ready_pods("web"), None in stage.homes("web")) == (4, False)


@pytest.mark.parametrize("verb", ["delete", "scale_to_zero", "drain"])
def test_an_empty_pool_is_not_taken_from_under_the_pods_that_are_moving_there(stage, verb):
    blue = stage.pool("blue")
    stage.app("web", 4, pace=SLOW)
    green = stage.pool("green")
    blue.drain(policy=nodepools.DrainPolicy(gate=lambda pod: False), wait=False)
    stage.assert_refused(green, "no-capacity", verb)
    blue.uncordon()
    assert not green.plan(verb).blocked


def test_a_pool_that_those_pods_could_not_use_goes(stage):
    blue = stage.pool("blue")
    stage.app("web", 4, pace=SLOW)
    stage.pool("green")
    tainted = stage.pool("gpu", taints=[nodepools.Taint("gpu", "yes", "NoSchedule")])
    blue.drain(policy=nodepools.DrainPolicy(gate=lambda pod: False), wait=False)
    stage.cordon(*stage.box.machines("green"))
    assert tainted.delete().done


def test_two_parks_end_as_one_park_of_both(stage):
    stage.pool("blue", 2)
    stage.pool("green", 2)
    stage.app("big", 2, cpu="3", pace=SLOW)
    stage.pool("small", taints=[nodepools.Taint("system", "yes", "NoSchedule")])
    calls = [verb_on(stage, name, "scale_to_zero") for name in ("blue", "green")]
    results = in_lockstep(stage, *calls)
    assert all(each.done for each in results)
    assert "no-capacity" in {finding.code for each in results for finding in each.findings}
    assert stage.box.machines("blue") == stage.box.machines("green") == []


@pytest.mark.parametrize("lag", [0, 0.3, 1, 7, 21])
@pytest.mark.parametrize("verbs", [("delete", "delete"), ("open_nodes", "scale_to_zero")])
def test_with_room_they_share_each_allowance(pair, verbs, lag):
    pair.app("db", 4, kind="StatefulSet", pace=SLOW)
    pair.app("lone", pace=SLOW)
    pair.pool("spare", 2)
    blue, green = (verb_on(pair, *each) for each in zip(("blue", "green"), verbs, strict=True))
    assert all(each.done for each in together(pair, blue, partial(later, pair, lag, green)))
    assert [pair.box.fewest_ready(app) for app in ("web", "db", "lone")] == [6, 3, 1]
    assert pair.homes(None) <= set(pair.box.machines("spare"))
    assert pair.get("Deployment", "lone")["spec"]["replicas"] == 1


@pytest.mark.parametrize("verb", ["delete", "open_nodes", "scale"])
def test_so_do_calls_that_do_not_wait(pair, verb):
    pair.pool("spare", 2)
    calls = [partial(in_steps, pair, verb_on(pair, name, verb)) for name in ("blue", "green")]
    assert all(each.done for each in together(pair, *calls))
    assert (pair.box.fewest_ready("web"), pair.box.ready_pods("web")) == (6, 8)


@pytest.mark.parametrize("lags", [(0, 0), (0, 0.3), (0.3, 0), (0, 5), (5, 0)])
def test_so_do_a_call_on_a_pool_and_a_call_on_one_of_its_nodes(stage, lags):
    stage.pool("blue", 2)
    stage.app("db", 6, kind="StatefulSet", pace=SLOW)
    stage.pool("spare", 2)
    node = stage.pods("db")["db-0"]["spec"]["nodeName"]
    stage.patch("Node", node, metadata={"labels": {"sick": "yes"}})
    deciding = set()

    def drain(selector):
        def meet(pod):
            """Give the other call a moment to decide on the same reading."""
            deciding.add(selector)
            for _ in range(20):
                if len(deciding) < 2:
                    stage.box.advance(0.1)
            stage.box.after(1, deciding.clear)
            return True

        nodes = nodepools.Nodes(
            selector, stage.box.kubeconfig, None, inside(stage.box).timeline.runtime
        )
        return nodes.drain(policy=nodepools.DrainPolicy(gate=meet))

    selectors = zip(lags, ("pool=blue", "sick=yes"), strict=True)
    calls = (partial(later, stage, lag, partial(drain, each)) for lag, each in selectors)
    assert all(each.done for each in together(stage, *calls))
    assert stage.box.fewest_ready("db") == 5


def test_a_latecomer_learns_from_the_first_how_many_pods_an_operator_had(stage):
    stage.pool("blue")
    stage.pool("green")
    stage.operator("pg", 4, stage.owned_by("Quorum", "pg"), pace={"start": 20, "stop": 30})
    stage.pool("spare")
    ready = stage.record(lambda: stage.box.ready_pods("pg"))
    blue, green = (verb_on(stage, name, "open_nodes") for name in ("blue", "green"))
    assert all(each.done for each in together(stage, blue, partial(later, stage, 8, green)))
    assert min(ready) == 3


def test_a_call_that_died_in_its_turn_holds_nobody_up_for_long(pair):
    pair.pool("spare", 2)
    blue, green = (verb_on(pair, name, "open_nodes") for name in ("blue", "green"))
    with pytest.raises(DeadlineError):
        green(policy=nodepools.DrainPolicy(gate=lambda pod: False), timeout=5)

    def die(pod):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        blue(policy=nodepools.DrainPolicy(gate=die))
    records = (node["metadata"].get("annotations", {}) for node in pair.nodes().values())
    assert any("turn" in json.loads(each.get("nodepools/cordon", "{}")) for each in records)
    assert [each.code for each in green(wait=False).findings].count("other-call") > 0
    assert green(timeout=120).done


def test_backing_out_leaves_the_cordons_of_others(stage):
    blue = stage.pool("blue", 2)
    stage.app("web", 4)
    stage.pool("green")
    by_hand = stage.box.machines("blue")[0]
    stage.cordon(by_hand)
    events = []

    def close_green(event):
        events.append(type(event))
        stage.cordon(*stage.box.machines("green"))

    with pytest.raises(BlockedError, match="evicted nothing"):
        blue.drain(on_event=close_green)
    assert PodEvicted not in events
    assert set(stage.box.cordoned()) == {by_hand, *stage.box.machines("green")}


def test_each_pool_of_a_call_has_an_error_of_its_own(pair):
    pair.pool("spare", 2)
    stop = pair.at_first_eviction(pair.box.stop_api_server)
    with pytest.raises(nodepools.PartialFailureError) as caught:
        pair.box.open_cluster().delete_pools(["blue", "green"], on_event=stop)
    first, second = caught.value.results.values()
    assert first.error is not second.error
    assert all(each.error.changes == each.changes for each in (first, second))


def test_a_call_that_backs_out_gives_its_pool_its_autoscaling_back(stage):
    bounds = Autoscaling(1, 2)
    for name in ("blue", "green"):
        stage.box.add_pool(name, size=2, autoscaling=bounds)
    stage.app("web", 8, pace=SLOW)
    calls = [verb_on(stage, name, "delete") for name in ("blue", "green")]
    for name, error in zip(("blue", "green"), in_lockstep(stage, *calls), strict=True):
        assert isinstance(error, BlockedError)
        assert "go back" not in error.advice
        info = stage.box.open_pool(name).describe()
        assert (info.machines, info.autoscaling, info.parked) == (2, bounds, None)
    assert stage.box.cordoned() == []


def test_a_step_that_is_refused_for_lack_of_room_takes_back_the_earlier_steps(stage):
    bounds = Autoscaling(1, 3)
    for name in ("blue", "green"):
        stage.box.add_pool(name, size=2, autoscaling=bounds)
    stage.app("web", 8, pace=SLOW)
    pending, refused = {"blue", "green"}, set()
    for _ in range(300):
        for name in sorted(pending):
            try:
                pending -= {name} if stage.box.open_pool(name).delete(wait=False).done else set()
            except BlockedError:
                pending, refused = pending - {name}, refused | {name}
        stage.box.advance(10)
    (survivor,) = stage.box.pools()
    info = stage.box.open_pool(survivor).describe()
    assert refused == {survivor}
    assert (info.autoscaling, info.parked, info.problems) == (bounds, None, ())


def test_a_second_pod_that_landed_on_the_pool_of_the_next_call_does_not_hold_it_up(stage):
    blue = stage.pool("blue")
    stage.app("cart", min_available=1)
    red = stage.pool("red")
    blue.drain(wait=False)
    stage.until_ready("cart", 2)
    stage.pool("green")

    stage.box.open_cluster().drain([blue, red], timeout=600)

    assert stage.homes("cart") == set(stage.box.machines("green"))
    assert (stage.box.ready_pods("cart"), stage.box.fewest_ready("cart")) == (1, 1)


def test_a_refused_pod_keeps_its_turn_for_a_while_since_a_twin_may_be_evicting_it(stage):
    blue = stage.pool("blue", 2)
    stage.app("web", 4)
    stage.pool("green", 2)
    server = inside(stage.box).api_server
    serve, asked = server.handler, []

    def refuse_the_first_pod(request):
        if request.path.endswith("/eviction"):
            asked.append(request.path)
            if set(asked) == {request.path}:
                return Response.json({"message": 'admission webhook "x" denied the request'}, 400)
        return serve(request)

    server.handler = refuse_the_first_pod
    assert blue.drain().done
    assert [path == asked[0] for path in asked[:7]] == [True] * 6 + [False]


def test_but_a_webhook_that_wants_another_pod_first_is_soon_asked_about_each(stage):
    blue = stage.pool("blue", 3)
    stage.app("web", 20, kind="StatefulSet")
    stage.pool("green", 3)
    server = inside(stage.box).api_server
    serve, asked = server.handler, []

    def refuse_until_the_first_has_gone(request):
        if request.path.endswith("/eviction"):
            asked.append(request.path.split("/")[-2])
            if "web-0" not in asked:
                return Response.json({"message": 'admission webhook "x" denied the request'}, 400)
        return serve(request)

    server.handler = refuse_until_the_first_has_gone
    assert blue.drain(timeout=200).done
