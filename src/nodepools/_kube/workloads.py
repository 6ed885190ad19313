"""What keeps pods running."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from nodepools._kube.client import Object
from nodepools._kube.needs import Needs
from nodepools._kube.nodes import amounts, condition
from nodepools._kube.pods import Ref, controller_of
from nodepools._kube.quantities import share_of
from nodepools._model.findings import Finding, FindingCode

DEPLOYMENTS = "/apis/apps/v1/deployments"

# A label, since a Deployment's annotations are copied to its ReplicaSet, and return on a rollback.
SURGE_LABEL = "nodepools/surge"

_SIGNALLED = (137, 143)  # The exit codes of SIGKILL and SIGTERM.

_GITOPS_MARKS = {
    "argocd.argoproj.io/": "Argo CD",
    "kustomize.toolkit.fluxcd.io/": "Flux",
    "helm.toolkit.fluxcd.io/": "Flux",
    "configmanagement.gke.io/": "Config Sync",
    "addonmanager.kubernetes.io/mode": "The add-on manager",
}


class Surge(NamedTuple):
    """One replica that we added to a Deployment, for the sake of one node."""

    replicas_before: int
    node_uid: str

    def encode(self) -> str:
        return f"v1.{self.replicas_before}.{self.node_uid}"

    @classmethod
    def decode(cls, text: str) -> Self | None:
        parts = re.fullmatch(r"v1\.(\d+)\.(.+)", text)
        return cls(int(parts[1]), parts[2]) if parts else None


class Workload(NamedTuple):
    """A Deployment, a StatefulSet or a ReplicaSet."""

    key: Ref
    version: int
    replicas: int
    max_unavailable: int | str
    """What its owner accepts in a rollout."""
    min_ready_seconds: int
    recreates: bool
    rollout_surges: bool
    """Whether its own rollouts run a pod more than it has replicas."""
    ordered: bool
    """Whether it creates a pod only once all those before it are Ready."""
    template: Needs | None
    """What its next pod will ask for. None in mid-rollout, when that may be either revision."""
    updates_on_delete: bool
    node_name: str
    """The node that its template names, passing the scheduler by."""
    controller: Ref | None
    managed_by: str
    refusal: str
    """Why the API server does not admit its pods, if it does not."""
    surge: Surge | None
    unreadable: bool
    """Whether it bears our label in a form that we cannot read."""

    @classmethod
    def parse(cls, kind: str, raw: Object) -> Self:
        meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
        strategy = spec.get("strategy") or {}
        labels = meta.get("labels") or {}
        marks = " ".join([*labels, *(meta.get("annotations") or ())])
        rolls = kind == "Deployment" and strategy.get("type") != "Recreate"
        rolling = strategy.get("rollingUpdate") or {}
        operators = (each["kind"] for each in meta.get("ownerReferences") or ())
        tools = (tool for mark, tool in _GITOPS_MARKS.items() if mark in marks)
        on_delete = (spec.get("updateStrategy") or {}).get("type") == "OnDelete"
        template = spec.get("template") or {}
        pod_spec = template.get("spec") or {}
        pod_meta = (template.get("metadata") or {}) | {"namespace": meta["namespace"]}
        settled = pod_spec and (on_delete or not _is_rolling_out(kind, status))
        failure = condition(status, "ReplicaFailure")
        surge = Surge.decode(labels.get(SURGE_LABEL, ""))
        return cls(
            key=Ref(kind, meta["namespace"], meta["name"]),
            version=int(meta["resourceVersion"]),
            replicas=0 if "deletionTimestamp" in meta else spec.get("replicas", 1),
            max_unavailable=rolling.get("maxUnavailable", "25%") if rolls else 1,
            min_ready_seconds=spec.get("minReadySeconds", 0),
            recreates=strategy.get("type") == "Recreate",
            rollout_surges=rolls and share_of(rolling.get("maxSurge", "25%"), 1, round_up=True) > 0,
            ordered=kind == "StatefulSet" and spec.get("podManagementPolicy") != "Parallel",
            template=Needs.parse(pod_spec, pod_meta) if settled else None,
            updates_on_delete=on_delete,
            node_name=pod_spec.get("nodeName", ""),
            controller=(controller_of(meta) or (None,))[0],
            managed_by=next(tools, "") or next(operators, ""),
            refusal=failure.get("message", "") if failure.get("reason") == "FailedCreate" else "",
            surge=surge,
            unreadable=SURGE_LABEL in labels and surge is None,
        )

    @property
    def ref(self) -> str:
        return str(self.key)

    @property
    def path(self) -> str:
        kind, namespace, name = self.key
        return f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s/{name}"

    @property
    def own_replicas(self) -> int:
        """How many its owner wants."""
        return self.replicas - self.is_surged

    @property
    def is_surged(self) -> bool:
        """Whether the replica that we added is still there."""
        return self.surge is not None and self.replicas == self.surge.replicas_before + 1


def unreadable_surge(workload: Workload) -> Finding:
    _, namespace, name = workload.key
    return Finding(
        FindingCode.UNREADABLE_RECORD,
        f"The label {SURGE_LABEL} on {workload.key.title} is damaged, or from a newer nodepools.",
        (workload.ref,),
        "Upgrade nodepools, or check its replicas and run: "
        f"kubectl label deployment -n {namespace} {name} {SURGE_LABEL}-",
        blocking=True,
    )


def surge_patch(surge: Surge) -> Object:
    return {
        "metadata": {"labels": {SURGE_LABEL: surge.encode()}},
        "spec": {"replicas": surge.replicas_before + 1},
    }


def unsurge_patch(workload: Workload) -> Object:
    """Take our replica back. A count that someone else has set since then stands."""
    patch: Object = {"metadata": {"labels": {SURGE_LABEL: None}}}
    return patch | ({"spec": {"replicas": workload.replicas - 1}} if workload.is_surged else {})


def _is_rolling_out(kind: str, status: Object) -> bool:
    if kind == "StatefulSet":
        return bool(status.get("currentRevision") != status.get("updateRevision"))
    return kind == "Deployment" and status.get("updatedReplicas", 0) < status.get("replicas", 0)


class Job(NamedTuple):
    key: Ref
    version: int
    retries_left: float
    """How many more of its pods can be evicted before it fails."""

    @classmethod
    def parse(cls, raw: Object) -> Self:
        meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
        left: float = spec.get("backoffLimit", 6) - status.get("failed", 0)
        if spec.get("backoffLimitPerIndex") == 0:
            left = 0
        for rule in (spec.get("podFailurePolicy") or {}).get("rules") or ():
            if _matches_an_eviction(rule):
                left = {"Ignore": math.inf, "Count": left}.get(rule["action"], 0)
                break
        return cls(Ref("Job", meta["namespace"], meta["name"]), int(meta["resourceVersion"]), left)


def _matches_an_eviction(rule: Object) -> bool:
    """Whether a rule of a pod failure policy applies to an evicted pod."""
    if codes := rule.get("onExitCodes"):
        hits = [(code in codes["values"]) == (codes["operator"] == "In") for code in _SIGNALLED]
        return all(hits) if rule["action"] in ("Ignore", "Count") else any(hits)
    return any(each["type"] == "DisruptionTarget" for each in rule.get("onPodConditions") or ())


class Quota(NamedTuple):
    """A ResourceQuota."""

    namespace: str
    name: str
    free: Mapping[str, int]
    """By the names that a pod's requests go by. Empty if it counts only some pods."""

    @classmethod
    def parse(cls, raw: Object) -> Self:
        meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
        scoped = spec.get("scopes") or spec.get("scopeSelector")
        used = amounts(status.get("used"))
        free = {
            re.sub(r"^(requests\.|count/)", "", key): limit - used.get(key, 0)
            for key, limit in amounts(None if scoped else status.get("hard")).items()
        }
        return cls(meta["namespace"], meta["name"], free)
