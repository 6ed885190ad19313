"""Whether the workloads that a park left without a node come back with its pool."""

from collections.abc import Sequence

from nodepools._drain.baseline import Baseline, key_of
from nodepools._drain.plan.backends import dead_webhooks
from nodepools._drain.plan.load import SnapshotLoader
from nodepools._drain.plan.shortage import Condition, Shortage, live_pods, unhealthy
from nodepools._drain.plan.simulation import Simulation
from nodepools._drain.request import DrainRequest, NodeGroup
from nodepools._drain.run.owners import OwnerLookup
from nodepools._drain.run.recovery import Recovery, last_return
from nodepools._kube import Informer, KubeClient
from nodepools._model.errors import refuse_blockers
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools._runtime import Context, Polling


async def until_back(
    ctx: Context,
    client: KubeClient,
    request: DrainRequest,
    baseline: Baseline,
    still_parked: Sequence[NodeGroup],
) -> Baseline:
    """Return once they are Ready, but for those returned, which may need `still_parked` too."""
    loader, owners = SnapshotLoader(ctx, client), OwnerLookup(ctx, client)
    snapshot, recovery, polling = loader.snapshot, Recovery(), Polling(ctx.clock)
    snapshot.baseline = baseline
    await loader.read(request)
    if lacking := [finding for finding in loader.findings if finding.blocking]:
        message = "Whether the parked workloads are back was not checked. " + lacking[0].message
        ctx.notice(Finding(FindingCode.MISSING_RIGHT, message, fix=lacking[0].fix))
        return Baseline()
    woken = max((node.joined_at for node in snapshot.nodes.items.values()), default=0)
    woken = max(woken, baseline.reopened_at)
    while True:
        now = ctx.clock.time()
        sim = Simulation(snapshot, request, now)
        # A pod's creation waits for the nodes, and perhaps for a webhook or an operator.
        since = max(woken, last_return(sim, of_any=True))
        baseline.missing_since = dict.fromkeys(baseline.ready, since)
        recovery.update(sim, baseline.ready, now)
        await owners.ask_about(sim, list(baseline.missing_since))
        recovery.update(sim, list(baseline.missing_since), now)
        deferred = [s for s in recovery.shortages.values() if _may_need(sim, s, still_parked)]
        awaited = [each for each in recovery.shortages.values() if each not in deferred]
        if not awaited:
            return _put_off(ctx, baseline, deferred, still_parked)
        gives_up = not recovery.is_under_way() and any(
            each in awaited for each in recovery.failures(sim, now, needs_any=True)
        )
        findings = [unhealthy(sim, each, "", blocking=gives_up) for each in awaited]
        if gives_up:
            refuse_blockers("bring back what ran before", [*findings, *dead_webhooks(snapshot)])
        names = listed(sorted(each.owner.title for each in awaited), most=2)
        await polling.wait(f"{names} to be Ready again", explain=findings.copy)
        await Informer(ctx, client).refresh(snapshot.changing())


def _may_need(sim: Simulation, shortage: Shortage, pools: Sequence[NodeGroup]) -> bool:
    if not pools or shortage.condition is Condition.RECOVERING:
        return False
    if not (waiting := [pod for pod in live_pods(sim, shortage.owner) if not pod.node]):
        return True  # Its database, or its operator, may be what is still parked.
    has_no_room = shortage.owner in sim.packing.shortfalls
    suits = (sim.growth.fit_in(pool, sim.shape(pod)) for pool in pools for pod in waiting)
    return (has_no_room or shortage.condition is Condition.FAILED) and any(suits)


def _put_off(
    ctx: Context, baseline: Baseline, deferred: Sequence[Shortage], pools: Sequence[NodeGroup]
) -> Baseline:
    rest, names = Baseline(), listed(pool.name for pool in pools)
    for owner in sorted(each.owner for each in deferred):
        rest.add({key_of(owner): baseline.ready[owner]}, baseline.api_versions)
        message = f"{owner.title} is not back yet, and may need {names}, which was parked with it."
        ctx.notice(Finding(FindingCode.STILL_PARKED, message, (str(owner),), "Restore that too."))
    return rest
