"""What a plan shows beyond its steps and findings. No decision depends on any of it."""

from collections import defaultdict

from nodepools._drain.plan.forecast.placement import Placement
from nodepools._drain.plan.forecast.timing import estimate, pace_of
from nodepools._drain.plan.simulation import Simulation
from nodepools._kube import Pod, Ref
from nodepools._model.display import Listing
from nodepools._model.forecast import PoolForecast, WorkloadForecast
from nodepools._model.results import Plan


def forecast(sim: Simulation) -> Plan:
    """Return the part of a plan that says where the pods go, and how long that takes."""
    if not sim.departing:
        return Plan()
    leaving: dict[Ref, list[Pod]] = defaultdict(list)
    for pod in sim.leaving:
        leaving[pod.owner].append(pod)
    placement, paces = Placement(sim), {}
    rows: Listing[WorkloadForecast] = Listing(of=WorkloadForecast)
    for owner in sorted(leaving, key=lambda each: (each.namespace, each.name, each.kind)):
        sim.snapshot.check()
        pods, places = leaving[owner], placement.places[owner]
        paces[owner] = pace = pace_of(sim, pods, has_a_place=bool(places.to or places.to_new_nodes))
        row = WorkloadForecast(
            owner.name,
            owner.namespace,
            owner.kind,
            pods=len(pods),
            replicas=max(sim.replicas(owner), len(pods)),
            rounds=pace.rounds,
            paced_by=pace.cause,
            startup_seconds=pace.startup,
            to=dict(places.to.most_common()),
            to_new_nodes=dict(places.to_new_nodes.most_common()),
            unplaced=places.unplaced,
        )
        rows.append(row)
    grows = any(row.to_new_nodes for row in rows)
    pools = Listing(placement.pools(), of=PoolForecast)
    return Plan(workloads=rows, pools=pools, estimate=estimate(sim, paces, grows=grows))
