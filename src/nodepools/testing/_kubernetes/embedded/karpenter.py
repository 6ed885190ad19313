"""What Karpenter's CRDs have a real API server fill in and refuse."""

from nodepools._kube.quantities import thousandths
from nodepools.testing._kubernetes.embedded.refusals import invalid
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import ApiError, Json, Object, dig, merged

DEFAULTS: dict[str, Json] = {
    "NodeClaim": {"expireAfter": "720h"},
    "NodePool": {
        "disruption": {
            "budgets": [{"nodes": "10%"}],
            "consolidateAfter": "0s",
            "consolidationPolicy": "WhenEmptyOrUnderutilized",
        },
        "template": {"spec": {"expireAfter": "720h"}},
    },
}
# The first is the real server's wording, which clients may look for.
ONLY_NODES = "only 'limits.nodes' is supported on static NodePools"
NO_WEIGHT = "a static NodePool takes no weight"
NO_SWITCH = "a NodePool stays static or dynamic, so replicas cannot be added or removed"
IMMUTABLE = "spec is immutable"


def admitted_spec(obj: Object) -> Json:
    spec = merged(DEFAULTS[obj["kind"]], obj.get("spec") or {})
    machine = dig(spec, "template.spec", spec)
    for field in ("nodeClassRef", "requirements"):
        if field not in machine:
            raise _invalid(obj, f"{field} is required")
    limits = spec.get("limits", {})
    for resource, amount in limits.items():
        if not _is_quantity(amount):
            raise _invalid(obj, f"limits.{resource} is not a quantity")
    if "replicas" in spec and limits.keys() - {"nodes"}:
        raise _invalid(obj, ONLY_NODES)
    if "replicas" in spec and "weight" in spec:
        raise _invalid(obj, NO_WEIGHT)
    return spec


def check_change(before: Object, after: Object) -> None:
    kind = after["kind"]
    if kind == "NodeClaim" and before["spec"] != after["spec"]:
        raise _invalid(after, IMMUTABLE)
    if kind == "NodePool" and ("replicas" in before["spec"]) != ("replicas" in after["spec"]):
        raise _invalid(after, NO_SWITCH)


def _is_quantity(amount: object) -> bool:
    try:
        thousandths(str(amount))
    except ValueError:
        return False
    return isinstance(amount, int | str)


def _invalid(obj: Object, why: str) -> ApiError:
    return invalid(KINDS[obj["kind"]], obj.name, f"spec: Invalid value: {why}")
