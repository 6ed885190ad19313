"""A slice of the fault campaign, and proof that its oracle can fail."""

import pytest

from nodepools._engine import cluster_scope, identity, order, pause, reconcile, shared_drain
from nodepools._karpenter.driver import KarpenterDriver
from nodepools._karpenter.pause import Settings
from nodepools._kube import KubeClient
from nodepools._model.info import ParkedRecord
from nodepools._runtime import Backoff, Deadline
from nodepools._verbs import delete
from nodepools.events import Waiting
from nodepools_eks.asg import pool as asg_pool
from nodepools_gke import client as gke_client
from nodepools_gke import pool as gke_pool
from tests.campaign.scenarios import SCENARIOS
from tests.campaign.schedule import Seed, run
from tests.inside import CLOUDS


@pytest.mark.parametrize(
    ("cloud", "scenario"),
    [
        (cloud, name)
        for name, scenario in SCENARIOS.items()
        # Karpenter is the same on every cloud.
        for cloud in (["eks"] if scenario.kinds else CLOUDS)
    ],
)
def test_the_promises_hold(cloud, scenario):
    for seed in (Seed(cloud, scenario, 0), Seed(cloud, scenario, 25, kill=True)):
        assert run(seed).violation == "", f"Replay it with: python -m tests.campaign {seed}"


def test_a_new_node_does_not_inherit_the_cordon_of_its_namesake():
    outcome = run(Seed("aks", "wait_until_gone", 205))
    assert "reused-scale-set-names" in outcome.story[0]
    assert ("recreate_cluster" in outcome.happened, outcome.violation) == (True, "")


async def do_nothing(*_, **__):
    pass


def trust_an_accepted_delete(patch):
    async def send_the_delete(drain):
        change = await drain.pool.call(lambda driver: driver.delete(drain.pool.state))
        await drain.pool.cluster.request(change.send)

    patch(delete, "_send_delete", send_the_delete)
    patch(delete, "until_gone", do_nothing)
    patch(reconcile.Reconciler, "_follow", do_nothing)


def skip_the_drain(patch):
    patch(shared_drain.PoolDrain, "until_empty", lambda drain: drain.pool.refresh())
    patch(shared_drain.PoolDrain, "has_news", lambda _: False)
    patch(shared_drain.SharedDrain, "run", do_nothing)


def take_a_successor_for_the_pool(patch):
    patch(identity.Identity, "compare_uid", lambda *_: identity.Match.SAME)


def record_afresh_every_time(patch):
    def live(state, _):
        return ParkedRecord(state.sizing.size, state.sizing.autoscaling)

    patch(pause, "record_to_keep", live)


def overwrite_foreign_labels(patch):
    patch(gke_pool, "with_marks", lambda _, marks: dict(marks))


def let_a_setback_escape(patch):
    def after(_, setback):
        raise setback

    patch(Backoff, "after", after)


def ignore_the_deadline(patch):
    patch(Deadline, "remaining", property(lambda self: self._end + 200 - self.clock.monotonic()))


def keep_connections(patch):
    kept = []
    patch(gke_client.GkeClient, "close", lambda self: kept.append(self))


def report_the_token(patch):
    def kube(self):
        access = self.driver().kube_access()
        self.ctx.emit(Waiting(f"the holder of {access.token}"))
        return KubeClient.from_cloud(self.ctx, lambda: access)

    patch(cluster_scope.ClusterScope, "kube", property(kube))


def take_every_suspension_for_ours(patch):
    patch(asg_pool, "suspended_in", lambda group: ())
    patch(asg_pool.AsgDriver, "pause", pause_once)


def pause_once(driver, state, *, keep_growing, pause=asg_pool.AsgDriver.pause):
    return None if state.paused else pause(driver, state, keep_growing=keep_growing)


def leave_processes_suspended(patch):
    patch(asg_pool.Writes, "resume", lambda *_: None)


def leave_our_budget(patch):
    patch(Settings, "disruptable", lambda settings: settings)


def taint_the_template(patch):
    def patch_to(settings, wanted, usual=Settings.patch_to):
        body = usual(settings, wanted)
        body["spec"]["template"] = {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}
        return body

    patch(Settings, "patch_to", patch_to)


def strip_finalizers(patch):
    def delete(driver, path, uid, usual=KarpenterDriver._delete, **options):
        driver.client.kube.request("PATCH", path, body={"metadata": {"finalizers": None}})
        usual(driver, path, uid, **options)

    patch(KarpenterDriver, "_delete", delete)


def overlook_leaving_claims(patch):
    def claims(driver, usual=KarpenterDriver._claims):
        return [each for each in usual(driver) if "deletionTimestamp" not in each["metadata"]]

    patch(KarpenterDriver, "_claims", claims)


def stop_karpenter_first(patch):
    patch(order.Order, "controller_has_work", lambda _: False)


@pytest.mark.parametrize(
    ("sabotage", "scene", "promise"),
    [
        (trust_an_accepted_delete, "gke/delete", "false success"),
        (skip_the_drain, "gke/scale-down", "undrained machine removed"),
        (take_a_successor_for_the_pool, "eks/drain", "bystander changed"),
        (record_afresh_every_time, "gke/scale_to_zero", "record lost"),
        (overwrite_foreign_labels, "gke/scale_to_zero", "foreign setting lost"),
        (let_a_setback_escape, "gke/delete", "foreign exception"),
        (ignore_the_deadline, "gke/scale_to_zero", "deadline missed"),
        (keep_connections, "gke/reads", "left behind"),
        (report_the_token, "gke/drain", "secret let out"),
        (take_every_suspension_for_ours, "eks/asg-park", "foreign setting lost"),
        (leave_processes_suspended, "eks/asg-scale-down", "setting not put back"),
        (leave_our_budget, "eks/karpenter-drain", "setting not put back"),
        (taint_the_template, "eks/karpenter-drain", "template changed"),
        (strip_finalizers, "eks/karpenter-park", "finalizer stripped"),
        (overlook_leaving_claims, "eks/karpenter-park", "false success"),
        (skip_the_drain, "eks/static-park", "left to Karpenter to evict"),
        (stop_karpenter_first, "eks/mixed-sleep", "cannot finish"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_oracle_catches_a_broken_library(monkeypatch, sabotage, scene, promise):
    sabotage(monkeypatch.setattr)
    first = 38 if sabotage is take_a_successor_for_the_pool else 0  # Recreations are rare.
    outcomes = (run(Seed.parse(f"{scene}/{number}")) for number in range(first, 200))
    assert any(outcome.promise == promise for outcome in outcomes)
