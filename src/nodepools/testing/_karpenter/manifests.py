"""Karpenter's objects, and the names that it puts on them."""

import hashlib
import json
from collections.abc import Mapping

from nodepools._kube.quantities import duration
from nodepools._model.errors import InvalidInputError
from nodepools.testing._kubernetes.kinds import KINDS, manifest
from nodepools.testing._kubernetes.objects import Json, Object, dig, merged
from nodepools.testing.emulator import Pool

POOL = "karpenter.sh/nodepool"
HASH = "karpenter.sh/nodepool-hash"
FINALIZER = "karpenter.sh/termination"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
BUILT_IN = {"app.kubernetes.io/managed-by": "eks"}
AUTO_MODE = {"group": "eks.amazonaws.com", "kind": "NodeClass"}


def node_pool(name: str, new: Pool, options: Json, node_class: Json) -> Object:
    _check(options)
    built_in = options.get("built_in")
    types = new.machine_type.split(",")
    wanted = [{"key": INSTANCE_TYPE, "operator": "In", "values": types}] if new.machine_type else []
    taints = [merged(each.to_dict(), {"value": each.value or None}) for each in new.taints]
    spec = {
        "template": {
            "metadata": {"labels": new.labels} if new.labels else None,
            "spec": {
                "nodeClassRef": (AUTO_MODE if built_in else node_class) | {"name": "default"},
                "requirements": wanted,
                "taints": taints or None,
                "expireAfter": "720h",
            },
        },
        "disruption": {
            "consolidateAfter": options.get("consolidate_after", "Never"),
            "budgets": options.get("budgets"),
        },
        "limits": options.get("limits"),
        "weight": options.get("weight"),
        "replicas": new.size if options.get("static") else None,
    }
    pool = manifest("NodePool", name, spec=_without_nulls(spec))
    annotations = {**(options.get("annotations") or {}), HASH: template_hash(pool)}
    labels = new.tags | (BUILT_IN if built_in else {})
    pool["metadata"] |= {"labels": labels, "annotations": annotations}
    return pool


def node_claim(pool: Object, name: str, labels: Mapping[str, str]) -> Object:
    template = pool["spec"]["template"]
    claim = manifest("NodeClaim", name, spec=template["spec"])
    claim["metadata"] |= {
        "labels": dict(labels),
        "annotations": dig(template, "metadata.annotations", {}) | {HASH: template_hash(pool)},
        "finalizers": [FINALIZER],
        "ownerReferences": [owned_by(pool)],
    }
    return claim


def owned_by(owner: Object) -> Json:
    return {
        "apiVersion": KINDS[owner["kind"]].api_version,
        "kind": owner["kind"],
        "name": owner.name,
        "uid": owner.uid,
        "blockOwnerDeletion": True,
    }


def template_hash(pool: Object) -> str:
    text = json.dumps(pool["spec"]["template"], sort_keys=True)
    return str(int(hashlib.sha256(text.encode()).hexdigest()[:15], 16))


def is_static(pool: Object) -> bool:
    return "replicas" in pool["spec"]


def _without_nulls(fields: Json) -> Json:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in fields.items()
        if value is not None
    }


def _check(options: Json) -> None:
    after = options.get("consolidate_after", "Never")
    if after != "Never" and duration(str(after)) is None:
        raise InvalidInputError(f'consolidate_after is "Never" or such as "30s", not {after!r}.')
    for key in ("limits", "annotations"):
        if not isinstance(options.get(key) or {}, dict):
            raise InvalidInputError(f"{key} is a dict, not {options[key]!r}.")
    budgets = options.get("budgets") or []
    if not all(str(dig(each, "nodes")).removesuffix("%").isdecimal() for each in budgets):
        raise InvalidInputError(f'budgets is such as [{{"nodes": "10%"}}], not {budgets!r}.')
