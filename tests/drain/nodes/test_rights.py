"""The documented role is enough, and the plan names whatever is missing from it."""

import re
from pathlib import Path

import pytest
import yaml

from nodepools import BlockedError

PAGE = Path(__file__).parents[3] / "docs" / "kubernetes-access.md"
CLUSTER_ROLE, ROLE, *_ = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)
RULES = [*yaml.safe_load(CLUSTER_ROLE)["rules"], *yaml.safe_load(ROLE)["rules"]]
ESSENTIAL = yaml.safe_load(CLUSTER_ROLE.partition("\n\n")[0])["rules"]


def without(*rights):
    """Return the documented rules, less some rights such as `"list pods"`."""
    return [
        rule | {"resources": [resource], "verbs": [verb]}
        for rule in RULES
        for resource in rule["resources"]
        for verb in rule["verbs"]
        if f"{verb} {resource}" not in rights and verb not in rights
    ]


def missing(holder, *, blocking=True):
    found = [f for f in holder.findings if f.code == "missing-right" and f.blocking == blocking]
    right = re.compile(r'(?:may not|cannot) (\S+) (?:resource ")?([\w/]+)')
    return {" ".join(right.search(finding.message).groups()) for finding in found}


def test_a_service_account_with_the_documented_role_can_do_everything(scene):
    scene.app("lone", min_available=1)
    scene.app("shut", 2, max_unavailable=0)
    scene.app("db", kind="StatefulSet", pod_spec=scene.disk("data"))
    scene.app("agent", kind="DaemonSet")
    kubeconfig = scene.kube.kubeconfig_for("drainer", RULES)
    options = {"allow": {"budget-never:default/shut"}, "surge": True, "load_balancer_delay": 0}
    result = scene.drain(kubeconfig=kubeconfig, **options)
    assert "missing-right" not in scene.codes(result)
    assert scene.on_blue() == {"agent"}
    scene.nodes(kubeconfig=kubeconfig).uncordon()
    assert scene.cordoned() == set()


def test_the_first_half_of_the_role_is_enough_for_a_plain_drain(virtual):
    virtual.app("web", 2, max_unavailable=1)
    result = virtual.drain(kubeconfig=virtual.kube.kubeconfig_for("drainer", ESSENTIAL))
    assert virtual.on_blue() == set()
    assert "list mutatingwebhookconfigurations" in missing(result, blocking=False)


def test_the_role_of_the_first_release_still_drains_and_says_what_went_unchecked(scene):
    scene.app("lone")
    scene.app("db", kind="StatefulSet", pod_spec=scene.disk("data"))
    scene.app("report", kind="Job")
    rules = yaml.safe_load(Path(__file__).with_name("role-0.1.yaml").read_text())["rules"]
    result = scene.drain(kubeconfig=scene.kube.kubeconfig_for("drainer", rules))
    assert scene.on_blue() == set()
    assert {"list jobs", "list persistentvolumeclaims"} <= missing(result, blocking=False)


def test_missing_rights_are_named_together_before_any_change(scene):
    scene.app("lone")
    scene.app("bare", kind="Pod")
    rights = {"patch nodes", "create pods/eviction", "list statefulsets", "patch deployments"}
    kubeconfig = scene.kube.kubeconfig_for("drainer", without(*rights))
    with pytest.raises(BlockedError) as caught:
        scene.drain(kubeconfig=kubeconfig, surge=True)
    assert missing(caught.value) == rights
    assert "no-controller" in scene.codes(caught.value)
    assert scene.cordoned() == set()


@pytest.mark.parametrize("right", ["list nodes", "list pods", "list poddisruptionbudgets"])
def test_what_cannot_be_listed_is_not_taken_to_be_empty(virtual, right):
    virtual.app("web", 2)
    kubeconfig = virtual.kube.kubeconfig_for("drainer", without(right))
    assert missing(virtual.plan(kubeconfig=kubeconfig)) == {right}


def test_the_right_to_delete_is_needed_only_to_waive_a_budget(virtual):
    virtual.app("shut", 2, max_unavailable=0)
    kubeconfig = virtual.kube.kubeconfig_for("drainer", without("delete pods"))
    assert missing(virtual.plan(kubeconfig=kubeconfig)) == set()
    assert missing(virtual.plan(kubeconfig=kubeconfig, allow={"budget-never"})) == {"delete pods"}


def test_the_right_to_evict_may_be_granted_by_namespace(real):
    real.app("web", namespace="shop")
    real.app("web", namespace="bank")
    rbac = "/apis/rbac.authorization.k8s.io/v1"
    rule = {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}
    named = {"metadata": {"name": "evict"}}
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "evict"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "drainer"}],
    }
    real.kube.request("POST", f"{rbac}/clusterroles", named | {"rules": [rule]})
    real.kube.request("POST", f"{rbac}/namespaces/shop/rolebindings", named | binding)
    kubeconfig = real.kube.kubeconfig_for("drainer", without("create pods/eviction"))
    finding = real.finding(real.plan(kubeconfig=kubeconfig), "missing-right")
    assert finding.message == "This user may not create pods/eviction in bank."


def test_without_the_right_to_watch_a_drain_polls(real):
    real.app("web", 2, max_unavailable=1)
    result = real.drain(kubeconfig=real.kube.kubeconfig_for("drainer", without("watch")))
    assert "poll" in real.finding(result, "missing-right").message
    assert (real.on_blue(), real.kube.fewest_ready("web")) == (set(), 1)
