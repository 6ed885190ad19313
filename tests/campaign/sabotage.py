"""Ways to break the library. Each takes a function that sets an attribute for one test."""

import math
from functools import partial

from nodepools._drain.plan.restarts import Restarts
from nodepools._drain.run import pacing, patches, recovery
from nodepools._engine import (
    call,
    changes,
    cluster_scope,
    identity,
    order,
    parked_workloads,
    pause,
    pool_drain,
    pool_set,
    reconcile,
    shared_drain,
)
from nodepools._karpenter.driver import KarpenterDriver
from nodepools._karpenter.pause import Settings
from nodepools._kube import KubeClient
from nodepools._kube.transport import Transport
from nodepools._model.info import ParkedRecord
from nodepools._runtime import Backoff, Deadline
from nodepools._verbs import delete, delete_cluster, restore
from nodepools.events import Waiting
from nodepools.provider import Sizing
from nodepools_eks.asg import pool as asg_pool
from nodepools_gke import client as gke_client
from nodepools_gke import pool as gke_pool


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
    patch(pool_drain.PoolDrain, "until_empty", lambda drain: drain.pool.refresh())
    patch(pool_drain.PoolDrain, "has_news", lambda _: False)
    patch(shared_drain.SharedDrain, "run", do_nothing)


def forget_stopped_pods(patch):
    patch(Restarts, "stops_of", lambda *_: {})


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


def run_half_a_second_late(patch):
    patch(Deadline, "remaining", property(lambda self: self._end + 0.5 - self.clock.monotonic()))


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


def await_no_replacement(patch):
    patch(recovery, "shortage_of", lambda *_: None)


def await_no_parked_workload(patch):
    patch(parked_workloads, "verify", do_nothing)


def evict_all_at_once(patch):
    patch(pacing, "spare_pods", lambda *_: math.inf)


def delete_past_budgets(patch):
    patch(pacing._Pacer, "_past_budget", lambda *_: pacing.Action.DELETE)
    patch(pacing._Pacer, "_ready_hold", lambda *_: None)


def keep_the_added_replica(patch):
    def drop_only_the_label(workload, usual=patches.unsurge_patch):
        return {"metadata": usual(workload)["metadata"]}

    patch(patches, "unsurge_patch", drop_only_the_label)


def begin_despite_blockers(patch):
    patch(pool_set, "accept", lambda *_: None)


def tell_of_no_eviction(patch):
    patch(call, "_COUNTED_CHANGES", {})


def ignore_a_cancel(patch):
    patch(Deadline, "cancelled", False)


def leave_watches_open(patch):
    patch(Transport, "close", lambda _: None)


def restore_by_way_of_zero(patch):
    async def wake(verb, pool, drain, usual=restore.Restore._wake):
        await usual(verb, pool, drain)
        await pool.reconcile(lambda: changes.resize(pool, Sizing(0)))
        await pool.reconcile(lambda: changes.resize(pool, Sizing(pool.record.size)))

    patch(restore.Restore, "_wake", wake)


def stop_pods_before_a_teardown(patch):
    async def run(verb, cluster, usual=delete_cluster.DeleteCluster.run):
        pods = "/api/v1/namespaces/default/pods"
        for pod in (await cluster.request(lambda: cluster.kube.request("GET", pods)))["items"]:
            path = f"{pods}/{pod['metadata']['name']}"
            await cluster.request(partial(cluster.kube.request, "DELETE", path))
        await usual(verb, cluster)

    patch(delete_cluster.DeleteCluster, "run", run)
