"""What owners tell Karpenter, the cluster autoscaler, Cluster API and eksctl about their pods."""

import math
import re
from typing import NamedTuple

from nodepools._kube import Pod
from nodepools._kube.quantities import duration, moment

_KARPENTER = ("karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict")
_SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_CLUSTER_API = "cluster.x-k8s.io/drain"
_EKSCTL = "pod.alpha.kubernetes.io/drain"
_CLOUDS_OWN = re.compile(r"(gke-)?gmp-system|gke-managed-.+")
_ADD_ON_MARKS = {
    "addonmanager.kubernetes.io/mode",
    "components.gke.io/component-name",
    "eks.amazonaws.com/component",
    "kubernetes.azure.com/managedby",
    "kubernetes.io/cluster-service",
}


class Protection(NamedTuple):
    key: str
    until: float = math.inf
    """Infinity means for as long as the pod runs."""


def is_mirror(pod: Pod) -> bool:
    return "kubernetes.io/config.mirror" in pod.annotations


def is_skipped(pod: Pod) -> bool:
    """Whether its owner wants it left where it is."""
    return pod.labels.get(_CLUSTER_API) == "skip" or _said(pod, _EKSCTL) == "ignore"


def is_disposable(pod: Pod) -> bool:
    return _said(pod, _SAFE) == "true" or _said(pod, _EKSCTL) == "force"


def disposable_volumes(pod: Pod) -> set[str]:
    """Return the volumes that its owner has listed as such."""
    return {name.strip() for name in _said(pod, f"{_SAFE}-local-volumes").split(",")} - {""}


def is_add_on(pod: Pod) -> bool:
    """Whether the cloud has put it there."""
    labelled = not _ADD_ON_MARKS.isdisjoint((*pod.labels, *pod.annotations))
    return bool(_CLOUDS_OWN.fullmatch(pod.namespace)) or (labelled and is_system(pod))


def is_dns(pod: Pod) -> bool:
    return pod.namespace == "kube-system" and pod.labels.get("k8s-app") in ("kube-dns", "coredns")


def is_system(pod: Pod) -> bool:
    return pod.namespace == "kube-system" or bool(_CLOUDS_OWN.fullmatch(pod.namespace))


def protection(pod: Pod) -> Protection | None:
    if pod.labels.get(_CLUSTER_API) == "wait-completed":
        return Protection(_CLUSTER_API)
    if not pod.annotations:
        return None
    for key, word in (*((key, "true") for key in _KARPENTER), (_SAFE, "false"), (_EKSCTL, "never")):
        if _said(pod, key) == word:
            return Protection(key)
    if seconds := duration(_said(pod, _KARPENTER[0])):
        return Protection(_KARPENTER[0], (moment(pod.started) or 0) + seconds)
    return None


def will_finish(pod: Pod) -> bool:
    return pod.finite or pod.labels.get(_CLUSTER_API) == "wait-completed"


def _said(pod: Pod, key: str) -> str:
    return pod.annotations.get(key, "").strip().lower()
