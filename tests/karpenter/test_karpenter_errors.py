"""Whatever stops a call on a NodePool is named, and promptly."""

import re
from functools import partial
from pathlib import Path

import pytest
import yaml

from nodepools import (
    BlockedError,
    InvalidInputError,
    NodePoolError,
    OperationFailedError,
    UnreachableError,
)
from nodepools.events import Changed
from tests.inside import inside
from tests.support.karpenter import Karpenter

DOCS = Path(__file__).parents[2] / "docs"
SLOW = {"sandbox.nodepools.dev/stop-seconds": "25"}


def seconds_until(box, error, call):
    began = inside(box).timeline.time()
    with pytest.raises(error) as caught:
        call()
    return inside(box).timeline.time() - began, caught.value


def documented_rules(*pages):
    text = "".join((DOCS / page).read_text() for page in pages)
    roles = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", text, re.DOTALL))
    return [rule for role in roles for rule in role.get("rules", ())]


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_a_limit_that_gitops_reverts(either, busy, codes, settings, verb):
    pool, karpenter = busy(either)
    before = settings(karpenter)
    karpenter.self_heal()

    seconds, error = seconds_until(either, BlockedError, getattr(pool, verb))

    assert codes(error) == ["limit-reverted"]
    assert "argocd-controller has set spec.limits.cpu" in str(error)
    assert seconds < 60
    pool.restore()
    assert (settings(karpenter), either.cordoned(), either.casualties()) == (before, [], [])


def test_a_long_drain_does_not_outlast_its_limit(eks, codes):
    pool = eks.add_pool("default", kind="karpenter", limits={"cpu": 100})
    eks.add_workload("web", replicas=9, max_unavailable=1, annotations=SLOW)
    eks.add_pool("green")
    Karpenter(eks).self_heal()

    seconds, error = seconds_until(eks, BlockedError, pool.drain)

    assert (codes(error), len(eks.machines(pool.name))) == (["limit-reverted"], 3)
    assert seconds < 40


def test_replicas_that_gitops_reverts(eks, busy, codes):
    pool, karpenter = busy(eks, static=True)

    def sync(event):
        if isinstance(event, Changed) and event.description == "resize to 0":
            eks.after(5, lambda: karpenter.patch("default", {"spec": {"replicas": 3}}))

    with pytest.raises(BlockedError, match=r"spec\.replicas") as caught:
        pool.scale_to_zero(on_event=sync)

    assert codes(caught.value) == ["limit-reverted"]


@pytest.mark.parametrize(
    ("verb", "options"),
    [("scale_to_zero", {}), ("scale_to_zero", {"record": False}), ("drain", {})],
)
def test_calls_that_never_wait_do_not_take_turns_with_gitops(eks, busy, codes, verb, options):
    pool, karpenter = busy(eks)
    karpenter.self_heal()
    call = partial(getattr(pool, verb), **options)
    assert not call(wait=False).done
    eks.advance(30)

    with pytest.raises(BlockedError) as caught:
        call(wait=False)

    assert codes(caught.value) == ["limit-reverted", "has-record"]
    karpenter.stop_meddling()
    assert call().done


def test_a_pool_that_a_person_woke_next_day_is_parked_step_by_step(eks, busy):
    pool, karpenter = busy(eks)
    pool.scale_to_zero()
    eks.advance(8 * 3600)
    karpenter.patch("default", {"spec": {"limits": {"cpu": 8}}})

    assert pool.scale_to_zero(wait=False).changed


def test_restore_does_not_wait_for_pods_that_no_controller_will_make_room_for(eks, codes):
    pool = eks.add_pool("default", kind="karpenter", size=1)
    eks.add_workload("web")
    pool.scale_to_zero()
    eks.add_workload("karpenter", namespace="kube-system", replicas=0)

    seconds, error = seconds_until(eks, BlockedError, pool.restore)

    assert (codes(error), seconds < 30) == (["controller-down"], True)
    assert pool.describe().status == "ready"


def test_a_static_pool_that_gets_no_claim_is_not_waited_for(eks, busy, codes):
    pool, karpenter = busy(eks, static=True)
    karpenter.stop()

    seconds, error = seconds_until(eks, OperationFailedError, lambda: pool.scale(5))

    assert (codes(error), seconds < 200) == (["controller-down"], True)


def test_a_plan_warns_of_gitops(eks, busy):
    pool, _ = busy(eks, annotations={"argocd.argoproj.io/tracking-id": "app:NodePool:/default"})

    assert "may put its limits back" in str(pool.plan("scale_to_zero").findings)
    assert "may create it again" in str(pool.plan("delete").findings)


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete", "remove_nodes"])
def test_a_controller_with_no_pod_is_refused_beforehand(eks, busy, codes, verb):
    pool, _ = busy(eks)
    eks.add_workload("karpenter", namespace="kube-system", replicas=0)
    arguments = [eks.machines(pool.name)[:1]] if verb == "remove_nodes" else []

    with pytest.raises(BlockedError, match="kube-system/karpenter has no Ready pod") as caught:
        getattr(pool, verb)(*arguments)

    assert (codes(caught.value), caught.value.changed) == (["controller-down"], False)


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete"])
def test_a_controller_that_does_nothing_is_noticed(eks, busy, codes, verb):
    pool, karpenter = busy(eks)
    karpenter.stop()

    seconds, error = seconds_until(eks, OperationFailedError, getattr(pool, verb))

    assert codes(error) == ["controller-down"]
    assert seconds < 180
    assert [claim["metadata"]["finalizers"] for claim in karpenter.claims()] == [
        ["karpenter.sh/termination"]
    ] * 3
    karpenter.start()
    getattr(pool, verb)()
    assert karpenter.claims() == []


def test_waiting_for_a_deleted_pool_notices_it_too(eks, busy, codes):
    pool, karpenter = busy(eks)
    karpenter.stop()
    karpenter.delete("default")

    seconds, error = seconds_until(eks, OperationFailedError, pool.wait_until_gone)

    assert (codes(error), seconds < 90) == (["controller-down"], True)


def test_a_controller_that_waits_for_a_budget_is_not_down(eks):
    pool = eks.add_pool("default", kind="karpenter", size=1)
    eks.add_workload("web", replicas=2, max_unavailable=0)

    with pytest.raises(NodePoolError, match="Timed out"):
        pool.delete(drain=False, timeout=600)


def test_a_static_pool_is_not_waited_for_without_its_controller(eks, busy, codes):
    pool, _ = busy(eks, static=True)
    pool.scale_to_zero()
    eks.add_workload("karpenter", namespace="kube-system", replicas=0)

    seconds, error = seconds_until(eks, OperationFailedError, pool.restore)

    assert (codes(error), seconds < 200) == (["controller-down"], True)


@pytest.mark.parametrize("verb", ["scale_to_zero", "delete", "drain"])
def test_a_built_in_pool_is_refused_beforehand(eks, busy, codes, verb):
    pool, _ = busy(eks, built_in=True)

    with pytest.raises(BlockedError, match="built-in") as caught:
        getattr(pool, verb)()

    assert (codes(caught.value), caught.value.changed) == (["cloud-forbids"], False)


def test_a_refused_patch_is_quoted(either, busy, codes, monkeypatch):
    pool, karpenter = busy(either, tags={"locked": "yes"})
    monkeypatch.setattr("tests.support.karpenter.BUILT_IN", {"locked": "yes"})
    karpenter.refuse_built_in()

    with pytest.raises(BlockedError, match="cannot be modified") as caught:
        pool.delete()

    assert (codes(caught.value), caught.value.changed) == (["cloud-forbids"], False)


@pytest.mark.parametrize("verb", ["exists", "describe", "delete", "wait_until_gone"])
def test_a_missing_crd_is_not_gone(eks, codes, verb):
    with pytest.raises(BlockedError) as caught:
        getattr(eks.open_pool("karpenter:default"), verb)()

    assert codes(caught.value) == ["api-unavailable"]


def test_an_api_server_out_of_reach_is_not_gone(eks, busy):
    pool, _ = busy(eks)
    eks.stop_api_server()

    for call in (pool.exists, pool.delete, lambda: pool.delete(drain=False)):
        assert seconds_until(eks, UnreachableError, call)[0] < 45


@pytest.mark.parametrize("text", ['{"v":2}', "{"])
def test_a_note_that_cannot_be_read_stops_every_change(eks, busy, codes, text):
    pool, karpenter = busy(eks)
    karpenter.patch("default", {"metadata": {"annotations": {"nodepools/pause": text}}})

    assert "damaged" in pool.describe().problems[0]
    for call in (pool.scale_to_zero, pool.delete, pool.drain, pool.restore):
        with pytest.raises(BlockedError) as caught:
            call()
        assert (codes(caught.value)[0], caught.value.changed) == ("unreadable-record", False)


def test_a_kubeconfig_for_another_cluster_is_refused(sandbox, busy, settings):
    ours, other = sandbox("eks"), sandbox("eks", cluster="other")
    pool, _ = busy(ours)
    _, karpenter = busy(other)
    before = settings(karpenter)
    misled = ours.open_pool(pool.id, kubeconfig=other.kubeconfig)

    for call in (misled.describe, misled.delete, lambda: misled.scale_to_zero(drain=False)):
        with pytest.raises(InvalidInputError, match="another cluster"):
            call()

    assert settings(karpenter) == before


def test_a_kubeconfig_will_do_where_all_machines_are_karpenters(box):
    pool = box.add_pool("default", kind="karpenter", size=1)

    box.open_pool(pool.id, kubeconfig=box.kubeconfig).delete()

    assert box.pools() == []


def test_the_documented_rights_are_enough(either, busy, codes):
    pool, _ = busy(either)
    rules = documented_rules("kubernetes-access.md", "clouds/karpenter.md")
    user = inside(either).kubernetes.kubeconfig_for("operator", rules)
    limited = either.open_pool(pool.id, kubeconfig=user)

    results = [limited.remove_nodes(either.machines(pool.name)[:1]), limited.delete()]

    assert either.pools() == ["green"]
    assert "missing-right" not in [code for each in results for code in codes(each)]


@pytest.mark.parametrize(
    ("resource", "verb"),
    [("nodepools", "patch"), ("nodepools", "delete"), ("nodeclaims", "delete")],
)
def test_a_right_that_is_lacking_is_refused_beforehand(eks, busy, resource, verb):
    pool, _ = busy(eks)
    rules = documented_rules("kubernetes-access.md", "clouds/karpenter.md")
    next(rule for rule in rules if rule["resources"] == [resource])["verbs"].remove(verb)
    user = inside(eks).kubernetes.kubeconfig_for("operator", rules)

    with pytest.raises(BlockedError, match=f"may not {verb} {resource}") as caught:
        eks.open_pool(pool.id, kubeconfig=user).delete()

    assert not caught.value.changed
