"""Whether an object has all that it asks for."""

from nodepools.testing._kubernetes.objects import Object, dig

WORKLOADS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")


def pods_wanted(workload: Object) -> int:
    spec = workload["spec"]
    if workload["kind"] == "Job":
        return int(min(spec["parallelism"], spec.get("completions", spec["parallelism"])))
    return int(dig(workload, "status.desiredNumberScheduled", spec.get("replicas", 0)))


def is_observed(obj: Object) -> bool:
    return bool(dig(obj, "status.observedGeneration") == obj["metadata"]["generation"])


def is_settled(obj: Object) -> bool:
    status = obj.get("status", {})
    match obj["kind"]:
        case "Pod":
            return obj.is_ready or obj.is_finished
        case "Job":
            ran = status.get("ready", 0) + status.get("succeeded", 0)
            return bool(obj["spec"].get("suspend") or ran >= pods_wanted(obj))
        case "PodDisruptionBudget":
            # If its pods' owner has no scale, a failure is all it will say.
            failed = obj.condition("DisruptionAllowed").get("reason") == "SyncFailed"
            return failed or is_observed(obj)
        case "Service":
            return obj["spec"]["type"] != "LoadBalancer" or bool(status["loadBalancer"])
    ready = status.get("readyReplicas", status.get("numberReady", 0))
    return obj["kind"] not in WORKLOADS or (is_observed(obj) and ready >= pods_wanted(obj))
