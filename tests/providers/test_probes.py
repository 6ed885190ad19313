"""Each probe tells a cloud that is as assumed from one that is not, and is in the docs."""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nodepools.testing import Sandbox
from nodepools.testing.conformance import Scene
from nodepools.testing.conformance.verdicts import Verdict
from tests.inside import CLOUDS, emulator_for, set_tick

PROBES = {
    cloud: pkgutil.resolve_name(f"nodepools_{cloud}.conformance:SUITE").probes for cloud in CLOUDS
}
ASKED = [(cloud, probe) for cloud in CLOUDS for probe in PROBES[cloud].values() if probe.ask]


def cases(wanted):
    return [pytest.param(c, p, id=f"{c}-{p.name}") for c, p in ASKED if wanted(p)]


def with_custom_image(box, scene, patch):
    template = {"launchTemplate": {"name": "custom", "version": "1"}}
    scene.template = {**scene.template, "native": scene.template["native"] | template}


def with_central_endpoint(box, scene, patch):
    client = pkgutil.resolve_name("nodepools_ack.client:AckClient")
    patch.setattr(client, "central", property(lambda _: box.endpoint, lambda *_: None), False)


NEEDS = {
    "a_create_may_name_the_custom_ami_type": with_custom_image,
    "a_self_managed_group_has_the_clusters_tag": lambda box, *_: box.add_pool("own", kind="asg"),
    "a_pool_can_be_marked_auto_provisioned": lambda box, *_: box.add_pool(
        "nap", size=1, autoprovisioned=True
    ),
    "the_central_endpoint_knows_the_cluster": with_central_endpoint,
}
"""What these probes need of a cluster, or they cannot tell."""


def verdict_of(cloud, probe, monkeypatch, quirks=(), *, prepared=True):
    with Sandbox(cloud, clock="virtual", quirks=quirks) as box:
        set_tick(box, 45)
        scene = Scene(box.open_cluster, box.advance, emulator_for(cloud).POOL_TEMPLATE)
        if prepared and probe.name in NEEDS:
            NEEDS[probe.name](box, scene, monkeypatch)
        box.add_pool("bystander", size=1)
        before = {name: box.machines(name) for name in box.pools()}

        verdict = Verdict(probe.name, probe)
        with verdict.cleaning_up(scene):
            verdict.reach(scene)

        box.advance(180)
        assert {name: box.machines(name) for name in box.pools()} == before
        assert (verdict.cleanup_error, verdict.leftovers) == (None, [])
    return verdict


@pytest.mark.parametrize(("cloud", "probe"), cases(lambda probe: True))
def test_the_plain_sandbox_is_as_assumed(cloud, probe, monkeypatch):
    verdict = verdict_of(cloud, probe, monkeypatch)
    assert (verdict.outcome, verdict.error) == ("as assumed", None), verdict.saw


@pytest.mark.parametrize(("cloud", "probe"), cases(lambda probe: probe.quirk))
def test_its_quirk_is_found(cloud, probe, monkeypatch):
    verdict = verdict_of(cloud, probe, monkeypatch, [probe.quirk])
    assert (verdict.outcome, verdict.error) == ("otherwise", None), verdict.saw


@pytest.mark.parametrize(("cloud", "probe"), cases(lambda probe: probe.name in NEEDS))
def test_a_probe_that_lacks_its_subject_cannot_tell(cloud, probe, monkeypatch):
    verdict = verdict_of(cloud, probe, monkeypatch, prepared=False)
    assert (verdict.outcome, verdict.is_failure) == ("could not tell", False)


def never(usual, *args, **options):
    """The emulator leaves this out."""


def always(value):
    return lambda usual, *args, **options: value


def edited(old, new):
    """The emulator's answer, with something else in its text."""
    return lambda usual, *args, **options: json.loads(
        re.sub(old, new, json.dumps(usual(*args, **options)))
    )


def then(more):
    def both(usual, *args, **options):
        answer = usual(*args, **options)
        more(*args)
        return answer

    return both


def reimage(cloud, pool):
    for machine in list(pool.machines):
        cloud.discard(pool, machine)


def lose_a_machine(cloud, pool, body):
    if body.get("auto_scaling") == {"enable": False}:
        cloud.discard(pool, pool.machines[0])


def unless_like_the_copy(usual, cloud, pool, body):
    if body["scalingConfig"] != pool.scaling_config:
        usual(cloud, pool, body)


def refuse_empty_listing(usual, action, result):
    if result.get("AutoScalingGroups") == []:
        raise pkgutil.resolve_name("nodepools_eks.emulator.replies:not_valid")("No such group.")
    return usual(action, result)


def disguised(usual, cloud, body, **options):
    """EKS names and tags a node group's group as any other might be."""
    pool = usual(cloud, body, **options)
    pool.__class__ = type("Other", (type(pool),), {"group_name": pool.name, "all_tags": {}})
    return pool


def refuse_flex_start(usual, cloud, group, kind, change):
    raise pkgutil.resolve_name("nodepools_gke.emulator.errors:invalid")("Not for flex start.")


def resume_all(cloud, pool, body):
    pool.set_suspended(())


CONTRARY = {
    "if_match_takes_a_bare_etag": ("api:_check_conditions", never),
    "a_put_without_a_count_keeps_it": (
        "validation:accepted",
        lambda usual, *args: {"count": 1} | usual(*args),
    ),
    "an_update_reimages_no_node": ("cloud:Cloud.update_nodes", then(reimage)),
    "the_count_leaves_out_deallocated_machines": (
        "descriptions:pool",
        edited('"count": 1', '"count": 2'),
    ),
    "deleting_machines_has_its_own_operation_type": (
        "descriptions:latest_operation",
        edited("DeleteAgentPoolMachines", "PutAgentPool"),
    ),
    "a_failed_delete_can_be_repeated": ("descriptions:pool", edited('"Failed"', '"Succeeded"')),
    "an_update_that_repeats_the_copy_is_applied": ("nodegroups:_apply", unless_like_the_copy),
    "a_name_has_at_most_63_characters": ("validation:_check_name", never),
    "an_update_leaves_launch_suspended": ("nodegroups:_apply", then(resume_all)),
    "suspended_rebalancing_is_no_health_issue": (
        "nodegroups:_apply",
        then(lambda cloud, pool, body: pool.report_no_capacity()),
    ),
    "a_shrink_spares_protected_instances": (
        "nodegroups:_apply",
        then(lambda cloud, pool, body: pool.size or cloud.force_out(pool)),
    ),
    "a_managed_group_can_be_told": ("account:Account.new_pool", disguised),
    "a_missing_group_is_an_empty_list": ("queries:query_result", refuse_empty_listing),
    "a_self_managed_group_has_the_clusters_tag": (
        "descriptions:_group",
        edited("kubernetes.io/cluster", "other"),
    ),
    "a_change_of_labels_counts_no_nodes": (
        "container:describe_operation",
        edited('"intValue": "0"', '"intValue": "1"'),
    ),
    "operations_are_listed_by_their_target": (
        "compute:_page",
        lambda usual, request, key, items: usual(request, key, []),
    ),
    "a_pool_can_be_marked_auto_provisioned": (
        "container:describe_pool",
        edited('"autoprovisioned": true', '"autoprovisioned": false'),
    ),
    "a_flex_start_group_is_resized": ("compute:_operate", refuse_flex_start),
    "labels_are_limited_to_1024_characters": ("model:check_labels", never),
    "a_name_has_at_most_40_characters": ("model:check_new_pool", never),
    "a_minor_version_means_its_newest_patch": (
        "model:valid_versions",
        always(["1.32.10-gke.1", "1.32.9-gke.2000000"]),
    ),
    "the_central_endpoint_knows_the_cluster": (
        "api:AckEmulator._check_cluster",
        lambda usual, cloud, cluster: usual(cloud, "another"),
    ),
    "a_new_pool_has_the_control_planes_version": (
        "cloud:AckCloud.kubelet_version",
        always("v1.31.0"),
    ),
    "autoscaling_off_keeps_the_machines": ("cloud:AckCloud._configure", then(lose_a_machine)),
    "an_ordinary_machine_is_not_taken_for_hand_added": (
        "model:AckPool.describe_node",
        lambda usual, *args: usual(*args) | {"source": "ess_attach", "instance_name": "other"},
    ),
}
"""For a probe with no quirk: a function of the emulator, and what takes its place."""


@pytest.mark.parametrize(("cloud", "probe"), cases(lambda probe: not probe.quirk))
def test_a_cloud_that_does_otherwise_is_found(cloud, probe, monkeypatch):
    where, contrary = CONTRARY[probe.name]
    usual = pkgutil.resolve_name(name := f"nodepools_{cloud}.emulator.{where}")
    monkeypatch.setattr(name.replace(":", "."), lambda *a, **k: contrary(usual, *a, **k))

    verdict = verdict_of(cloud, probe, monkeypatch)

    assert (verdict.outcome, verdict.error) == ("otherwise", None), verdict.saw
    assert verdict.is_failure


@pytest.mark.parametrize("cloud", CLOUDS)
def test_each_quirk_belongs_to_one_probe(cloud):
    quirks = [probe.quirk for probe in PROBES[cloud].values() if probe.quirk]
    assert sorted(quirks) == sorted(emulator_for(cloud).QUIRKS)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_docs_list_the_assumptions_that_the_probes_do(cloud):
    page = (Path(__file__).parents[2] / f"docs/internals/{cloud}.md").read_text()
    section = page.partition("\n## Assumptions\n")[2].partition("\n## ")[0]
    rows = [line[1:-1].split("|") for line in section.splitlines() if line.startswith("| ")]
    listed = [[cell.strip() for cell in row] for row in rows if row[0] != " Assumption "]
    assert listed == [
        [probe.assumption, f"`{probe.quirk}`" if probe.quirk else "", last]
        for probe in sorted(PROBES[cloud].values(), key=lambda probe: not probe.ask)
        for last in [probe.why_not or f"`{probe.name}`"]
    ]


def test_probes_load_neither_an_emulator_nor_the_sandbox():
    modules = ", ".join(f"nodepools_{cloud}.conformance" for cloud in CLOUDS)
    code = f"import sys, nodepools._cli.conformance_run, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if re.search(r"^nodepools.*(emulator|testing\._)", name)] == []
