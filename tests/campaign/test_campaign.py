"""A slice of the fault campaign, and proof that its oracle can fail."""

import pytest

from tests.campaign import sabotage
from tests.campaign.scenarios import SCENARIOS
from tests.campaign.schedule import DRAWN, KILL, Seed, run


def a_slice():
    """Each scene under faults on one cloud, and killed on the next."""
    for turn, (name, scenario) in enumerate(SCENARIOS.items()):
        for step, (number, mode) in enumerate([(0, DRAWN), (25, KILL)]):
            cloud = scenario.clouds[(turn + step) % len(scenario.clouds)]
            yield str(Seed(cloud, name, number, mode))


ON_THE_REAL_CLOCK = ["gke/delete/real1", "eks/scale_to_zero/real2"]
RARE = [
    "eks/ensure-new/3402",  # A pool grows during its park, and the autoscaler shrinks it again.
    "aks/drain-nodes/3508",  # An operator's pod stops two seconds after the others were created.
    "eks/asg-replace_nodes/3707",  # A twin adds a spare machine while the old one is drained.
    "aks/restore-set/3732",  # A twin finishes first, and the autoscaler shrinks the pool at once.
    "eks/mixed-sleep/3817",  # Both pods of a surge are on nodes that are parked.
    "aks/park-set/3819",  # A removal has left the count as it was, and its call has timed out.
    "aks/replace/3920",  # A twin puts the successor in service, and the autoscaler shrinks it.
    "aks/karpenter-park/4227",  # An operator's pod comes back just as a rival evicts the next.
    "ack/restore-set/4231",  # ACK starts and ends machines of its own while a rival moves pods.
    "aks/karpenter-uncordon/4302",  # A patch's reply is lost, and its Node goes before the repeat.
    "gke/restore/4406",  # A twin finishes before this call has seen a machine.
    "eks/asg-replace_nodes/4901",  # The autoscaler ends an emptied machine between two steps.
    "aks/delete/5107",  # The cluster is made again while the plan waits for its API server.
    "gke/ensure-update/5306",  # A twin begins a resize as this call waits for a machine to go.
    "eks/karpenter-uncordon/5415",  # A pod lands on a node that Karpenter has just found empty.
    "eks/karpenter-park/5506",  # Someone deletes a NodePool while an eviction is on its way.
    "aks/scale-down/5602",  # A Pending pod lands on a spare machine, the only one in its zone.
    "aks/karpenter-park/5703",  # The autoscaler is at its maximum, and its last machine is booting.
    "aks/static-park/5706",  # A scale undoes half a park, and the next park finds pods starting.
]


@pytest.mark.parametrize("seed", [*ON_THE_REAL_CLOCK, *RARE, *a_slice()])
def test_the_promises_hold(seed):
    violation = run(Seed.parse(seed)).violation
    assert violation == "", f"Replay it with: python -m tests.campaign {seed}"


# The seed is where the search begins: not every schedule lets a fault of the library's show.
SABOTAGES = [
    (sabotage.trust_an_accepted_delete, "gke/delete/2", "false success"),
    (sabotage.overlook_leaving_claims, "eks/karpenter-park/0", "false success"),
    (sabotage.skip_the_drain, "gke/scale-down/0", "undrained machine removed"),
    (sabotage.skip_the_drain, "eks/static-park/1", "left to Karpenter to evict"),
    (sabotage.await_no_replacement, "gke/drain/16", "workload not recovered"),
    (sabotage.await_no_parked_workload, "gke/restore-lost/26", "workload not recovered"),
    (sabotage.evict_all_at_once, "gke/drain/0", "budget broken"),
    (sabotage.delete_past_budgets, "gke/drain/0", "budget broken"),
    (sabotage.delete_past_budgets, "gke/scale_to_zero/2", "budget broken"),
    (sabotage.forget_stopped_pods, "aks/static-delete/2002", "budget broken"),
    (sabotage.stop_pods_before_a_teardown, "gke/delete-cluster/0", "budget broken"),
    (sabotage.restore_by_way_of_zero, "gke/restore/0", "restore shrank"),
    (sabotage.begin_despite_blockers, "gke/delete/2", "refused after a change"),
    (sabotage.tell_of_no_eviction, "gke/drain/0", "change not told"),
    (sabotage.take_a_successor_for_the_pool, "eks/drain/32", "bystander changed"),
    (sabotage.record_afresh_every_time, "gke/scale_to_zero/3", "record lost"),
    (sabotage.overwrite_foreign_labels, "gke/scale_to_zero/1", "foreign setting lost"),
    (sabotage.take_every_suspension_for_ours, "eks/asg-park/8", "foreign setting lost"),
    (sabotage.leave_processes_suspended, "eks/asg-scale-down/1", "setting not put back"),
    (sabotage.leave_our_budget, "eks/karpenter-drain/0", "setting not put back"),
    (sabotage.keep_the_added_replica, "gke/drain/2", "setting not put back"),
    (sabotage.taint_the_template, "eks/karpenter-drain/0", "template changed"),
    (sabotage.strip_finalizers, "eks/karpenter-park/0", "finalizer stripped"),
    (sabotage.stop_karpenter_first, "eks/mixed-sleep/8", "cannot finish"),
    (sabotage.let_a_setback_escape, "gke/delete/12", "foreign exception"),
    (sabotage.run_half_a_second_late, "gke/scale_to_zero/1", "deadline missed"),
    (sabotage.ignore_a_cancel, "gke/drain/34", "deadline missed"),
    (sabotage.keep_connections, "gke/reads/0", "left behind"),
    (sabotage.leave_watches_open, "gke/drain/real0", "left behind"),
    (sabotage.report_the_token, "gke/drain/0", "secret let out"),
]


@pytest.mark.parametrize(
    ("damage", "seed", "promise"), SABOTAGES, ids=lambda value: getattr(value, "__name__", "")
)
def test_the_oracle_catches_a_broken_library(monkeypatch, damage, seed, promise):
    damage(monkeypatch.setattr)
    first = Seed.parse(seed)
    seeds = (Seed(first.cloud, first.scenario, first.number + n, first.mode) for n in range(200))
    assert any(run(each).promise == promise for each in seeds)
