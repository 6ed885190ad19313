"""PodDisruptionBudgets: the controller that keeps their status, and the Eviction API."""

from nodepools._kube.quantities import share_of
from nodepools.testing._kubernetes.embedded.refusals import refusal
from nodepools.testing._kubernetes.embedded.selectors import selects
from nodepools.testing._kubernetes.embedded.store import Store, check_preconditions
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import ApiError, Json, Object, dig, timestamp

DISRUPTION_SECONDS = 120
"""How long a pod counts as disrupted when its eviction was granted and it has not gone."""


def budgets_of(store: Store, pod: Object) -> list[Object]:
    budgets = store.all("PodDisruptionBudget", pod.namespace)
    return [each for each in budgets if selects(each["spec"].get("selector"), pod.labels)]


def reconcile_budget(store: Store, budget: Object) -> None:
    spec, now = budget["spec"], store.now()
    everyone = store.all("Pod", budget.namespace)
    pods = {pod.name: pod for pod in everyone if selects(spec.get("selector"), pod.labels)}
    try:
        expected, desired = _targets(store, spec, list(pods.values()))
    except LookupError as error:
        store.set_status(budget, budget["status"] | _allowance(budget, 0, now, str(error)))
        return
    forgotten = timestamp(now - DISRUPTION_SECONDS)
    disrupted = {
        name: since
        for name, since in dig(budget, "status.disruptedPods", {}).items()
        if name in pods and not pods[name].is_terminating and since > forgotten
    }
    healthy = sum(pod.is_serving for name, pod in pods.items() if name not in disrupted)
    status = {
        "observedGeneration": budget["metadata"]["generation"],
        "expectedPods": expected,
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "disruptedPods": disrupted or None,
    }
    allowed = max(healthy - desired, 0) if expected else 0
    store.set_status(budget, status | _allowance(budget, allowed, now))


def _allowance(budget: Object, allowed: int, now: float, failure: str = "") -> Json:
    reason = "SyncFailed" if failure else "SufficientPods" if allowed else "InsufficientPods"
    why = {"reason": reason, "message": failure}
    conditions = budget.conditions_with(now, "DisruptionAllowed", str(allowed > 0), **why)
    return {"disruptionsAllowed": allowed, "conditions": conditions}


def _targets(store: Store, spec: Json, pods: list[Object]) -> tuple[int, int]:
    """Return how many pods there should be, and how many of them must be healthy."""
    at_most, at_least = spec.get("maxUnavailable"), spec.get("minAvailable")
    if isinstance(at_least, int):
        return len(pods), at_least
    if at_most is None and at_least is None:
        return 0, 0
    owners = {owner.uid: owner for pod in pods if (owner := _scalable_owner(store, pod))}
    expected = sum(owner["spec"]["replicas"] for owner in owners.values())
    if at_least is not None:
        return expected, share_of(at_least, expected, round_up=True)
    return expected, max(expected - share_of(spec["maxUnavailable"], expected, round_up=True), 0)


def _scalable_owner(store: Store, pod: Object) -> Object | None:
    if not (reference := pod.controller):
        return None
    if not (owner := store.owner(pod, reference)):
        raise LookupError(f'found no controllers for pod "{pod.name}"')
    if "scale" not in (kind := KINDS[owner["kind"]]).subresources:
        raise LookupError(f"{kind.qualified} does not implement the scale subresource")
    above = store.owner(owner, owner.controller) if owner.controller else None
    return above if above and above["kind"] == "Deployment" else owner


def evict(store: Store, namespace: str, name: str, options: Json) -> None:
    """Check in the real server's order, in which a stale UID is noticed after the budget."""
    store.require_open_namespace("Pod", namespace, name)
    pod = store.get("Pod", namespace, name)
    protected = pod.is_active and dig(pod, "status.phase") != "Pending"
    budgets = budgets_of(store, pod) if protected else []
    if len(budgets) > 1:
        raise refusal(
            500,
            "This pod has more than one PodDisruptionBudget, "
            "which the eviction subresource does not support.",
        )
    if budgets and not _goes_free(pod, budgets[0]):
        _spend(store, budgets[0], name, dry_run=bool(options.get("dryRun")))
    elif budgets and dig(options, "preconditions.uid", pod.uid) != pod.uid:
        raise _still_processing(budgets[0])
    check_preconditions(pod, options)
    if not options.get("dryRun"):
        store.set_condition(pod, "DisruptionTarget", True, reason="EvictionByEvictionAPI")
        store.delete(pod, options | {"preconditions": None})


def _goes_free(pod: Object, budget: Object) -> bool:
    always = budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    met = budget["status"]["currentHealthy"] >= budget["status"]["desiredHealthy"] > 0
    return not pod.is_ready and (always or met)


def _spend(store: Store, budget: Object, pod: str, *, dry_run: bool) -> None:
    status, name = budget["status"], budget.name
    if status.get("observedGeneration", 0) < budget["metadata"]["generation"]:
        raise _still_processing(budget)
    if not status["disruptionsAllowed"]:
        condition = budget.condition("DisruptionAllowed")
        if condition.get("reason") == "SyncFailed":
            why = f"because it failed sync: {condition['message']}"
            raise _violation(f"The disruption budget {name} does not allow evicting pods {why}")
        raise _violation(
            f"The disruption budget {name} needs {status['desiredHealthy']} healthy pods "
            f"and has {status['currentHealthy']} currently"
        )
    if not dry_run:
        disrupted = status.get("disruptedPods", {}) | {pod: timestamp(store.now())}
        left = _allowance(budget, status["disruptionsAllowed"] - 1, store.now())
        store.set_status(budget, status | left | {"disruptedPods": disrupted})


def _still_processing(budget: Object) -> ApiError:
    cause = f"The disruption budget {budget.name} is still being processed by the server."
    return _violation(cause, retry_after=10)


def _violation(cause: str, retry_after: int | None = None) -> ApiError:
    causes = [{"reason": "DisruptionBudget", "message": cause}]
    message = "Cannot evict pod as it would violate the pod's disruption budget."
    return refusal(429, message, {"causes": causes, "retryAfterSeconds": retry_after})
