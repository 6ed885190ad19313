"""The stand-in Karpenter's switches, and the others who meddle with its pools.

Seconds are the cloud's, so on the real clock they pass 240 times as fast.
"""

import os
from pathlib import Path

import yaml

from nodepools.testing._karpenter import provisioning
from nodepools.testing._karpenter.manifests import BUILT_IN
from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.embedded.backend import EmbeddedBackend
from nodepools.testing._kubernetes.embedded.refusals import forbidden
from nodepools.testing._kubernetes.kinds import KINDS, manifest
from nodepools.testing._kubernetes.objects import dig, timestamp
from tests.inside import inside

CRDS_VARIABLE = "NODEPOOLS_KARPENTER_CRDS"
POOLS, CLAIMS = KINDS["NodePool"], KINDS["NodeClaim"]
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
LOCKED = "built-in NodePools cannot be modified"


def with_real_crds(box):
    """Install the CRDs in the folder that the variable names, if it is set.

    Call it before adding a pool. Embedded Kubernetes has its rules built in, and reads only names.
    """
    if folder := os.environ.get(CRDS_VARIABLE):
        texts = (file.read_text() for file in sorted(Path(folder).glob("*.y*ml")))
        found = (each for text in texts for each in yaml.safe_load_all(text))
        ours = [each for each in found if dig(each, "spec.names.kind") in (POOLS.name, CLAIMS.name)]
        assert len(ours) == 2, f"{folder} must hold the CRDs of NodePool and NodeClaim."
        inside(box).kubernetes.install(ours)
    return box


class Karpenter:
    """Making one installs Karpenter. After `recreate_cluster`, make another."""

    def __init__(self, box):
        parts = inside(box)
        self.evicted = parts.karpenter.evicted
        """The pods that the controller had to remove itself, each as `namespace/name`."""
        self._controller = parts.karpenter.install()
        self._cloud, self._kube = parts.emulator, parts.kubernetes
        self._lock = parts.timeline.lock

    # Objects

    def pool(self, name):
        """Return a NodePool, or None."""
        with unless(404):
            return self._kube.request("GET", POOLS.path(name=name))
        return None

    def claims(self, pool=None):
        query = {"labelSelector": f"karpenter.sh/nodepool={pool}"} if pool else {}
        return self._kube.objects(CLAIMS.name, **query)

    def patch(self, name, patch):
        return self._kube.request("PATCH", POOLS.path(name=name), patch)

    def delete(self, name, **options):
        return self._kube.request("DELETE", POOLS.path(name=name), options)

    # Switches. Those that guard pools take them as they are at the call.

    def stop(self):
        with self._lock:
            self._controller.down = True

    def start(self):
        with self._lock:
            self._controller.down = False
            self._controller.wake()

    def self_heal(self, *names, after=5, recreate=False, manager="argocd-controller"):
        """Put limits, replicas and budgets back, as Argo CD does. By default, on every pool."""
        pools = [self.pool(name) for name in names] or self._kube.objects(POOLS.name)
        for pool in pools:
            self._watch(Healer(self._cloud, self._controller, pool, after, recreate, manager))

    def stop_meddling(self):
        """End `self_heal`, `revert_built_in` and `one_late_claim`."""
        with self._lock:
            self._controller.bystanders.clear()

    def one_late_claim(self, name, *, after=3):
        """Create one more claim after a pool's limit has gone to zero."""

        def claim():
            view = self._controller.view()
            if pool := view.pools.get(name):
                view.add_claim(pool, next(provisioning.offers(view, pool)))

        def watch(view):
            limits = dig(view.pools.get(name), "spec.limits", {})
            if armed and "0" in map(str, limits.values()):
                self._cloud.later(after, armed.pop())

        armed = [claim]
        self._watch(watch)

    def revert_built_in(self, *, after=5):
        for pool in self._built_in():
            self.self_heal(pool.name, after=after, recreate=True, manager="eks")

    def refuse_built_in(self):
        """Answer 403 to a change of a built-in pool's spec, labels or annotations."""
        if isinstance(self._kube, EmbeddedBackend):
            lock_in_store(self._kube._store)
            return
        lock_by_policy(self._kube)
        for pool in self._built_in()[:1]:
            self._kube.timeline.wait_for(lambda: self._is_locked(pool.name), "the policy")  # noqa: B023

    def _is_locked(self, name):
        with unless(403):
            probe = {"metadata": {"annotations": {"probe": "1"}}}
            return not self._kube.request("PATCH", f"{POOLS.path(name=name)}?dryRun=All", probe)
        return True

    def _built_in(self):
        return [pool for pool in self._kube.objects(POOLS.name) if is_built_in(pool)]

    def _watch(self, bystander):
        with self._lock:
            self._controller.bystanders.append(bystander)


class Healer:
    def __init__(self, cloud, controller, pool, after, recreate, manager):
        self._cloud, self._controller, self._wanted = cloud, controller, pool
        self._after, self._recreate, self._manager = after, recreate, manager
        self._planned = False

    def __call__(self, view):
        live = view.pools.get(self._wanted.name)
        astray = guarded(live) != guarded(self._wanted) if live else self._recreate
        if astray and not self._planned:
            self._planned = True
            self._cloud.later(self._after, self._heal)

    def _heal(self):
        self._planned = False
        kube, wanted, query = self._cloud.kubernetes, self._wanted, f"?fieldManager={self._manager}"
        if self not in self._controller.bystanders or self._controller.closed:
            return
        if not kube.is_serving:
            return
        path = POOLS.path(name=wanted.name)
        with unless(404):
            spec = guarded(wanted)
            if spec["limits"] is not None:
                added = dig(kube.request("GET", path), "spec.limits", {})
                spec["limits"] = dict.fromkeys(added) | spec["limits"]
            kube.request("PATCH", path + query, {"metadata": self._signature(), "spec": spec})
            return
        if self._recreate:
            again = manifest(POOLS.name, wanted.name, spec=wanted["spec"])
            again["metadata"] |= {"labels": wanted.labels, "annotations": wanted.annotations}
            again["metadata"] |= self._signature()
            with unless(409):
                kube.request("POST", POOLS.path() + query, again)

    def _signature(self):
        """Embedded Kubernetes tracks no field managers, so this one writes its own entry."""
        if not isinstance(self._cloud.kubernetes, EmbeddedBackend):
            return {}
        spec = self._wanted["spec"]
        fields = (
            {"f:limits": {f"f:{key}": {} for key in spec["limits"]}} if "limits" in spec else {}
        )
        fields |= {"f:replicas": {}} if "replicas" in spec else {}
        entry = {
            "manager": self._manager,
            "operation": "Update",
            "apiVersion": POOLS.api_version,
            "time": timestamp(self._cloud.timeline.time()),
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:spec": fields | {"f:disruption": {"f:budgets": {}}}},
        }
        return {"managedFields": [entry]}


def guarded(pool):
    return {
        "limits": dig(pool, "spec.limits") or None,
        "replicas": dig(pool, "spec.replicas"),
        "disruption": {"budgets": dig(pool, "spec.disruption.budgets")},
    }


def is_built_in(obj):
    return obj["kind"] == POOLS.name and BUILT_IN.items() <= obj.labels.items()


def lock_in_store(store):
    def editable(obj):
        return obj.get("spec"), obj.labels, obj.annotations

    def update(obj, **options):
        before = store.get(*obj.key)
        if is_built_in(before) and editable(before) != editable(obj):
            raise forbidden(POOLS, obj.name, LOCKED)
        return unguarded(obj, **options)

    unguarded, store.update = store.update, update


def lock_by_policy(kube):
    parts = ("spec", "metadata.?labels", "metadata.?annotations")
    unchanged = " && ".join(f"object.{part} == oldObject.{part}" for part in parts)
    rule = {
        "apiGroups": [POOLS.group],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": [POOLS.plural],
    }
    policy = {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": BUILT_IN}},
        "validations": [{"expression": unchanged, "message": LOCKED, "reason": "Forbidden"}],
    }
    binding = {"policyName": "built-in", "validationActions": ["Deny"]}
    for plural, spec in (("policies", policy), ("policybindings", binding)):
        body = {"metadata": {"name": "built-in"}, "spec": spec}
        kube.request("POST", f"{ADMISSION}/validatingadmission{plural}", body)
