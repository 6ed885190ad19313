"""Small CRDs that have the defaults and refusals of Karpenter's, and let all else through."""

from nodepools.testing._kubernetes.embedded import karpenter as rules
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import Json

_QUANTITY = {
    "x-kubernetes-int-or-string": True,
    "pattern": r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+|[KMGTPE]i|[numkMGTPE])?$",
}


def definitions() -> list[Json]:
    usual = rules.DEFAULTS["NodePool"]["disruption"]
    budgets = {"type": "array", "items": _open(), "default": usual["budgets"]}
    texts = {key: _text(usual[key]) for key in ("consolidateAfter", "consolidationPolicy")}
    machine = _open(
        expireAfter=_text(rules.DEFAULTS["NodeClaim"]["expireAfter"]),
        nodeClassRef=_open(),
        requirements={"type": "array", "items": _open()},
    ) | {"required": ["nodeClassRef", "requirements"]}
    pool = _open(
        disruption=_open(budgets=budgets, **texts) | {"default": {}},
        limits={"type": "object", "additionalProperties": _QUANTITY},
        replicas={"type": "integer", "minimum": 0},
        template=_open(spec=machine) | {"required": ["spec"]},
        weight={"type": "integer"},
    ) | {"required": ["template"]}
    static = "has(self.replicas)"
    pool_rules = {
        f"{static} == has(oldSelf.replicas)": rules.NO_SWITCH,
        f"!({static} && has(self.limits)) || self.limits.all(k, k == 'nodes')": rules.ONLY_NODES,
        f"!({static} && has(self.weight))": rules.NO_WEIGHT,
    }
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.nodes"}
    return [
        _definition("NodePool", pool, pool_rules, scale=scale),
        _definition("NodeClaim", machine, {"self == oldSelf": rules.IMMUTABLE}),
    ]


def _text(default: str) -> Json:
    return {"type": "string", "default": default}


def _open(**properties: Json) -> Json:
    return {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        "properties": properties,
    }


def _definition(name: str, spec: Json, checks: dict[str, str], **subresources: Json) -> Json:
    kind = KINDS[name]
    validations = [{"rule": rule, "message": message} for rule, message in checks.items()]
    fields = {"spec": spec | {"x-kubernetes-validations": validations}, "status": _open()}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}, **subresources},
        "schema": {"openAPIV3Schema": {"type": "object", "properties": fields}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.qualified},
        "spec": {
            "group": kind.group,
            "scope": "Cluster",
            "names": {"kind": name, "plural": kind.plural},
            "versions": [version],
        },
    }
