"""Resource Manager's front door, and what a test can do behind its back."""

import math
import re
from collections.abc import Mapping
from typing import ClassVar

from nodepools import InvalidInputError
from nodepools.testing.emulator import (
    Json,
    Pool,
    Refusal,
    Request,
    Response,
    Trouble,
    checked_version,
)
from nodepools_aks.emulator import api, descriptions, validation
from nodepools_aks.emulator.cloud import Cloud
from nodepools_aks.emulator.errors import aks_error, arm_error, throttled
from nodepools_aks.emulator.model import GROUP, SUBSCRIPTION, TENANT, AgentPool, Lock, Resource

# The first pattern that a request matches names its bucket, with the size and refill per second.
_BUCKETS = {
    r"put .*/agentpools/[^/]+": (20, 1 / 60),
    r"get .*/managedclusters/[^/]+$": (60, 1.0),
    r"get .*/operations/": (200, 2.0),
    r".*/providers/microsoft\.(?:authorization|compute)/": (250, 25.0),
    r"": (60, 1.0),
}


class AksEmulator(Cloud):
    QUIRKS: ClassVar[Mapping[str, str]] = {
        "no-etags": "Descriptions have no eTag.",
        "keeps-omitted": "A PUT keeps the properties that it leaves out.",
        "strict-sizing": "Size and autoscaling must agree, and change one at a time.",
        "keeps-count": "deleteMachines does not lower the count.",
        "rolls-back": "A failed update leaves the pool's properties as they were.",
        "hides-deallocated": "Deallocated machines are not listed.",
        "no-empty-scale-sets": "Listing the machines of an empty pool is a 404.",
        "reused-scale-set-names": "A recreated pool's scale set has the old one's name.",
        "parent-not-found": "A missing cluster is ParentResourceNotFound to its pools.",
        "old-wording": "Busy and superseded operations are worded as they used to be.",
        "short-pages": "Lists come two items at a time, and end with an empty page.",
        "no-inherited-locks": "A list of locks leaves out those of the scopes above.",
        "token-only": "The kubeconfig of a local account has no client certificate.",
        "literal-etags": "An eTag in quotes matches nothing.",
        "needs-count": "The PUT that turns autoscaling off must have a count.",
        "blank-taints": "A pool without taints has one, the empty string.",
        "no-suboperations": "The latest operation does not say what a PUT was for.",
        "no-machine-ids": "In the mode Machines, a machine has a node's name and no resource id.",
    }
    POOL_OPTIONS = (
        "version",
        "mode",
        "zones",
        "spot",
        "deallocate",
        "stopped",
        "lock",
        "entra",
        "properties",
    )
    DEFAULT_NAME = "Sandbox"  # AKS keeps the case that it was given, and ids lose it.

    def owns(self, request: Request) -> bool:
        return request.path.lower().startswith("/subscriptions/")

    def is_about_cluster(self, request: Request) -> bool:
        ours = (self.names.cluster_id, self.names.node_group_id)
        return f"{request.path}/".lower().startswith(tuple(f"{each}/".lower() for each in ours))

    def is_write(self, request: Request) -> bool:
        return request.method != "GET" and not request.path.endswith("Credential")

    def handle(self, request: Request) -> Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not self.is_fresh(token) or descriptions.ENTRA_SERVER_ID in token:
            return self.refusal("expired", request)
        if not request.param("api-version"):
            raise arm_error(400, "MissingApiVersionParameter", "The api-version is required.")
        self._check_scope(request)
        self._check_locks(request)
        self._charge(request)
        if response := api.route.dispatch(self, request):
            return response
        raise arm_error(404, "InvalidResourceType", "The resource type could not be found.")

    def refusal(self, trouble: Trouble, request: Request) -> Response:
        denial = f"The client does not have authorization to perform action over '{request.path}'."
        expiry = "The access token expiry UTC time is earlier than current UTC time."
        challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
        return {
            "throttle": throttled(math.ceil(5 * self.pace)),
            "server-error": aks_error(500, "InternalOperationError", "Internal server error"),
            "denied": arm_error(403, "AuthorizationFailed", denial),
            "expired": arm_error(401, "ExpiredAuthenticationToken", expiry, challenge),
        }[trouble].response

    def authenticate(self, token: str) -> str | None:
        if not self.entra:
            return descriptions.LOCAL_USER if token == descriptions.local_token(self) else None
        right_tenant = self.tenant == TENANT or self.tenant in token
        is_for_us = right_tenant and descriptions.ENTRA_SERVER_ID in token
        return "entra-user" if is_for_us and self.is_fresh(token) else None

    def add_pool(self, new: Pool, options: Json) -> str:
        if options.get("lock") not in (None, "CanNotDelete", "ReadOnly"):
            raise InvalidInputError(
                f'lock is "CanNotDelete" or "ReadOnly", not {options["lock"]!r}.'
            )
        try:
            goal = validation.accepted(
                new.name, {"properties": _properties(new, options)}, None, set()
            )
        except Refusal as refusal:
            raise InvalidInputError(f"AKS has no such pool: {refusal.response.body!r}") from None
        self.entra = options.get("entra", self.entra)
        if "version" in options:
            goal["orchestratorVersion"] = checked_version("version", options["version"])
        pool = self.new_pool(new.name, goal, newest_image=False)
        if options.get("lock"):
            self.locks.append(Lock(pool.id, options["lock"]))
        if options.get("stopped"):
            pool.power, pool.size = "Stopped", 0
        else:
            self.fill(pool, pool.new_machine, at_once=True)
        return f"{self.cluster_id}/{pool.name}"

    def resize_pool(self, pool: AgentPool, size: int) -> None:
        pool.size, bounds = size, pool.autoscaling
        pool.widen_bounds(size)
        if not bounds or pool.autoscaling != bounds:  # An autoscaler acts on the scale set.
            pool.etag = self.new_uuid()
        for machine in pool.active[size:]:
            self.terminate(pool, machine, keep=pool.deallocates)
        self.fill(pool, pool.new_machine)

    def occupy(self, pool: AgentPool | None, seconds: float) -> None:
        subject = pool or self.cluster
        if not subject.operation:  # AKS's own work gives way to what is already running.
            title = "update node pool" if pool else "update managed cluster"
            state = "UpgradingNodeImageVersion" if pool else "Updating"
            self.begin(subject, state, title, iter([seconds]))

    def protect(self) -> None:
        self.locks.append(Lock(self.names.cluster_id, "CanNotDelete"))

    def break_cluster(self) -> None:
        self.cluster.state = "Failed"
        self.cluster.error = {"code": "ControlPlaneNotReady", "message": "Creation timed out."}

    def renew_cluster(self) -> None:
        self.preempt(self.cluster)
        self.cluster = Resource(etag=self.new_uuid())
        self.uid = self.new_hex(24)
        self.locks.clear()

    def _check_scope(self, request: Request) -> None:
        _, _, subscription, kind, group, *_ = f"{request.path.lower()}//".split("/")
        if subscription != SUBSCRIPTION:
            message = f"The subscription '{subscription}' could not be found."
            raise arm_error(404, "SubscriptionNotFound", message)
        groups = [GROUP, self.names.node_group] if self.cluster_exists else [GROUP]
        if kind == "resourcegroups" and group not in map(str.lower, groups):
            message = f"Resource group '{group}' could not be found."
            raise arm_error(404, "ResourceGroupNotFound", message)

    def _check_locks(self, request: Request) -> None:
        """A read-only lock stops every POST, even the one that only fetches a kubeconfig."""
        for lock in self.locks:
            if request.method == "DELETE":
                holds = lock.covers(request.path) or Lock(request.path, "").covers(lock.scope)
            else:
                writes = request.method != "GET" and lock.level == "ReadOnly"
                holds = writes and lock.covers(request.path)
            if holds:
                verb = "delete" if request.method == "DELETE" else "write"
                message = (
                    f"The scope '{request.path}' cannot perform {verb} operation "
                    f"because following scope(s) are locked: '{lock.scope}'."
                )
                raise arm_error(409, "ScopeLocked", message)

    def _charge(self, request: Request) -> None:
        line = f"{request.method} {request.path}".lower()
        match = next(filter(None, (re.match(pattern, line) for pattern in _BUCKETS)))
        size, rate = _BUCKETS[match.re.pattern]
        now = self.timeline.time() / self.pace
        buckets = self.neighbours[0].buckets  # They are the subscription's.
        level, then = buckets.get(match[0], (size, now))
        level = min(level + (now - then) * rate, size)
        if level < 1:
            raise throttled(math.ceil((1 - level) / rate * self.pace))
        buckets[match[0]] = (level - 1, now)


def _properties(new: Pool, options: Json) -> Json:
    bounds = new.autoscaling
    return {
        "count": new.size,
        "vmSize": new.machine_type or None,
        "mode": options.get("mode", "User"),
        "enableAutoScaling": bounds is not None,
        **({"minCount": bounds.min, "maxCount": bounds.max} if bounds else {}),
        "nodeLabels": new.labels,
        "nodeTaints": [str(taint) for taint in new.taints],
        "tags": new.tags,
        "availabilityZones": list(options.get("zones", ("1", "2", "3"))),
        "scaleSetPriority": "Spot" if options.get("spot") else "Regular",
        "scaleDownMode": "Deallocate" if options.get("deallocate") else "Delete",
        **options.get("properties", {}),
    }
