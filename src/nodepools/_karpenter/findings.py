"""What stands in the way of a change to a NodePool. Nothing here makes a request."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from nodepools._karpenter.pause import Settings
from nodepools._kube import Object
from nodepools._kube.quantities import thousandths
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.values import listed
from nodepools.provider import Advice, Ceiling, ClusterState, Intent, PoolState, Verb, at, forbidden

FIELD_MANAGER = "nodepools"

_GITOPS = {
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
}
_LEAVE_IT_ALONE = (
    f"In Argo CD, add ignoreDifferences with managedFieldsManagers: [{FIELD_MANAGER}], and the "
    "sync option RespectIgnoreDifferences=true. In Flux, suspend what applies the NodePool."
)


def not_served(subject: str, versions: set[str]) -> BlockedError:
    message = (
        f"The cluster does not serve karpenter.sh/v1, so there is no telling whether {subject} "
        "has machines that still run."
    )
    fix = "Check the cluster's id. If Karpenter was uninstalled, look for them in the cloud."
    if older := sorted(each for each in versions if each.startswith("karpenter.sh/")):
        fix = f"It serves {listed(older)}. Upgrade to Karpenter 1.0 or later."
    finding = Finding(FindingCode.API_UNAVAILABLE, message, (subject,), fix, blocking=True)
    return BlockedError("Karpenter's CRDs are missing.", findings=[finding])


def about_owner(
    pool: str, intent: Intent, cluster: ClusterState, state: PoolState
) -> Iterator[Finding]:
    meta = state.raw["metadata"]
    if (
        state.key in cluster.built_in_pools
        or state.tags.get("app.kubernetes.io/managed-by") == "eks"
    ):
        message = f"{pool} is one of EKS Auto Mode's built-in pools, which cannot be edited."
        fix = Advice(
            "Drain its nodes with ",
            Verb("open_nodes"),
            ", and take it out of the cluster's computeConfig.",
        )
        yield forbidden(pool, message, fix, ever=True)
    keys = {*meta.get("labels", ()), *meta.get("annotations", ())}
    tool = next((name for key, name in _GITOPS.items() if key in keys), None)
    if tool and intent is Intent.DELETE:
        message = f"{tool} manages {pool}, and may create it again."
        yield Finding(FindingCode.MAY_REGROW, message, (pool,), "Remove it from Git too.")
    elif tool and intent is Intent.SCALE_TO_ZERO:
        message = f"{tool} manages {pool}, and may put its limits back."
        yield Finding(FindingCode.MAY_REGROW, message, (pool,), _LEAVE_IT_ALONE)


def refused(pool: str, said: str) -> BlockedError:
    message = f"The API server refuses a change to {pool}: {said}"
    finding = forbidden(pool, message, "Have the policy or the webhook that says so allow it.")
    return BlockedError(f"{pool} cannot be edited.", findings=[finding])


def reverted(id: str, pool: Object, settings: Settings) -> Finding | None:
    if settings.note.limited and not settings.is_shut:
        path, value = settings.limit_path, settings.limit
    elif settings.note.emptied and settings.replicas:
        path, value = "spec.replicas", settings.replicas
    else:
        return None
    field = "fieldsV1." + ".".join(f"f:{name}" for name in path.split("."))
    writers = (each for each in pool["metadata"].get("managedFields", ()) if at(each, field) == {})
    who = listed(each["manager"] for each in writers) or "Something"
    what = f"removed {path} from {id}" if value is None else f"set {path} of {id} back to {value}"
    message = f"{who} has {what}, after nodepools had set it to 0. GitOps does that."
    return Finding(FindingCode.LIMIT_REVERTED, message, (id,), _LEAVE_IT_ALONE, blocking=True)


def controller_down(pool: str, evidence: str) -> Finding:
    message = (
        f"Karpenter's controller is not running: {evidence}. Only it starts or ends a machine."
    )
    fix = (
        "Bring it back, with the pools that it and DNS run on. Do not remove a finalizer, since "
        "the machine would run on."
    )
    return Finding(FindingCode.CONTROLLER_DOWN, message, (pool,), fix, blocking=True)


def ceiling(pool: str, settings: Settings) -> Ceiling | None:
    if settings.replicas is None or settings.own_limit is None:
        return None
    most = thousandths(str(settings.own_limit)) // 1000
    message = f"{pool} cannot grow past its limits.nodes, {most}."
    blocker = Finding(FindingCode.OUTSIDE_BOUNDS, message, (pool,), "Raise that.", blocking=True)
    return Ceiling(max(most, settings.replicas), blocker)


def refusals(pool: str, *, is_dynamic: bool) -> Mapping[Literal["scale", "replace_nodes"], Finding]:
    remove = Advice("Call ", Verb("remove_nodes"))
    found: dict[Any, Finding] = {
        "replace_nodes": forbidden(
            pool,
            f"Karpenter cannot be asked for one more machine in {pool}.",
            remove + (". Pods that need a new one get it." if is_dynamic else ", and scale it up."),
        )
    }
    if is_dynamic:
        message = f"{pool} is a dynamic NodePool. It has no size, since its pods decide that."
        fix = Advice(remove, " or ", Verb("scale_to_zero"), ", or change its limits.")
        found["scale"] = forbidden(pool, message, fix)
    return found
