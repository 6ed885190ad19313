"""The way in to all the services, and what a test can do behind their backs."""

import base64
import re
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import parse_qsl

from nodepools import Autoscaling, InvalidInputError
from nodepools.testing.emulator import (
    Json,
    Pool,
    Request,
    Response,
    Steps,
    Trouble,
    checked_version,
)
from nodepools_eks.emulator import clusters, groups, nodegroups, queries, self_managed
from nodepools_eks.emulator.account import Account
from nodepools_eks.emulator.model import ARN, CALLER, NODE_ROLE, SUBNETS, Group, NodeGroup
from nodepools_eks.emulator.replies import ec2_error, eks_error, query_error

_STS_URL = re.compile(r"https://sts(?:-fips)?(?:\.[a-z0-9-]+)?\.(?:amazonaws\.com|api\.aws)/\?(.*)")
_EXPIRED = "The security token included in the request is expired"
_DENIED = f"User: {CALLER} is not authorized to perform this action"
# EKS's code, then the code and the status in the other services, then the message.
_TROUBLES: Mapping[Trouble, tuple[str, str, int, str]] = {
    "throttle": ("TooManyRequestsException", "Throttling", 400, "Rate exceeded"),
    "server-error": ("ServiceUnavailableException", "ServiceUnavailable", 503, "Try again later"),
    "denied": ("AccessDeniedException", "AccessDenied", 403, _DENIED),
    "expired": ("ExpiredTokenException", "ExpiredToken", 403, _EXPIRED),
}


class EksEmulator(Account):
    QUIRKS: ClassVar[Mapping[str, str]] = {
        "delete-conflicts": "A delete is refused while the node group has any operation.",
        "cluster-locks-pools": "An update of the cluster holds its node groups too.",
        "updates-wait-for-machines": "An update lasts until its machines have joined or gone.",
        "stale-desired-size": "An update of the bounds alone brings back EKS's copy of the size.",
        "degraded-refuses-updates": "A DEGRADED node group takes no update.",
        "decrements-twice": "Terminating an instance that is leaving lowers the size again.",
        "taints-by-key": "A new taint replaces one with the same key and another effect.",
        "updates-check-max-unavailable": "An update may not take maxSize below maxUnavailable.",
        "custom-ami-type-refused": "A create may not name the AMI type CUSTOM.",
        "short-pages": "A listing of groups starts with an empty page, and then has one a page.",
        "standby-decrements": "Terminating an instance in Standby can lower the size.",
        "leaving-is-in-use": "A group whose instances are all leaving is in use, and not busy.",
    }
    POOL_OPTIONS = (
        "version",
        "nodegroup",
        "group",
        "instances",
        "cluster",
        "fargate_profiles",
        "capabilities",
    )
    OTHER_KINDS: ClassVar[Mapping[str, tuple[str, ...]]] = {self_managed.KIND: self_managed.OPTIONS}
    TOKEN_SECONDS = 900
    POOL_TEMPLATE: ClassVar[Mapping[str, Any]] = {
        "subnets": tuple(SUBNETS),
        "native": {"nodeRole": NODE_ROLE},
    }

    def owns(self, request: Request) -> bool:
        return request.headers.get("Authorization", "").startswith("AWS4-HMAC-SHA256 ")

    def is_about_cluster(self, request: Request) -> bool:
        is_below = f"{request.path}/".startswith(f"/clusters/{self.name}/")
        return is_below or groups.is_about(self, queries.form_of(request))

    def is_write(self, request: Request) -> bool:
        if form := queries.form_of(request):
            return not form.get("Action", "").startswith(("Describe", "Get", "Simulate"))
        return super().is_write(request)

    def action(self, request: Request) -> str:
        return queries.action_of(request) if queries.form_of(request) else ""

    def handle(self, request: Request) -> Response:
        if queries.form_of(request):
            return queries.answer(self, request)
        clusters.require_cluster(self, request)
        if earlier := self.accepted.get((request.path, request.body)):
            return earlier
        found = clusters.route.dispatch(self, request) or nodegroups.route.dispatch(self, request)
        if found and request.json().get("clientRequestToken"):
            self.accepted[request.path, request.body] = found
        return found or eks_error("UnknownOperationException", "Not in the sandbox.").response

    def refusal(self, trouble: Trouble, request: Request) -> Response:
        eks_code, query_code, status, message = _TROUBLES[trouble]
        if queries.service_of(request) == "ec2":
            code = "UnauthorizedOperation" if trouble == "denied" else query_code
            return ec2_error(code, message, status).response
        if queries.form_of(request):
            return query_error(query_code, message, status).response
        return eks_error(eks_code, message).response

    def authenticate(self, token: str) -> str | None:
        prefix, _, encoded = token.partition(".")
        try:
            url = _STS_URL.fullmatch(base64.urlsafe_b64decode(encoded + "==").decode())
        except ValueError:
            return None
        query = dict(parse_qsl(url[1])) if url else {}
        well_formed = (
            prefix == "k8s-aws-v1"
            and query.get("Action") == "GetCallerIdentity"
            and "x-k8s-aws-id" in query.get("X-Amz-SignedHeaders", "").split(";")
        )
        return CALLER if well_formed and self.is_fresh(token) else None

    def add_pool(self, new: Pool, options: Json) -> str:
        bounds = new.autoscaling or Autoscaling(new.size, new.size)
        if not bounds.min <= new.size <= bounds.max:
            raise InvalidInputError(f"On EKS, size={new.size} must lie within {bounds}.")
        if new.name.startswith(f"{self_managed.KIND}:"):
            self_managed.add_group(self, new, bounds, options)
            return f"{self.cluster_id}/{new.name}"
        scaling = {"minSize": bounds.min, "maxSize": max(bounds.max, 1), "desiredSize": new.size}
        body = {
            "nodegroupName": new.name,
            "scalingConfig": scaling,
            "instanceTypes": (new.machine_type or "m6i.xlarge").split(","),
            "subnets": list(SUBNETS),
            "nodeRole": NODE_ROLE,
            "labels": new.labels,
            "tags": new.tags,
        }
        if "version" in options:
            body["version"] = ".".join(
                checked_version("version", options["version"]).split(".")[:2]
            )
        pool = self.new_pool(body | options.get("nodegroup", {}), newest_image=False)
        pool.taints = new.taints
        pool.instance_fields = dict(options.get("instances", {}))
        self.set_size(pool, new.size, at_once=True)
        pool.group_fields = dict(options.get("group", {}))
        self.cluster.update(options.get("cluster", {}))
        for name in options.get("fargate_profiles", ()):
            arn = f"{ARN}:fargateprofile/{self.name}/{name}/{self.new_uuid()}"
            names = {"fargateProfileName": name, "fargateProfileArn": arn}
            self.profiles[name] = names | {"status": "ACTIVE"}
        for name in options.get("capabilities", ()):
            self.capabilities.append({"capabilityName": name, "status": "ACTIVE"})
        return f"{self.cluster_id}/{new.name}"

    def resize_pool(self, pool: Group, size: int) -> None:
        least, most = pool.bounds
        if least == most:  # Someone resizes a fixed pool, and it stays fixed.
            least = most = size
        pool.set_bounds(min(least, size), max(most, size, 1 if isinstance(pool, NodeGroup) else 0))
        self.set_size(pool, size, at_once=True)

    def occupy(self, pool: Group | None, seconds: float) -> None:
        def finish() -> None:
            self.cluster_updates -= 1

        def updating(pool: NodeGroup) -> Steps:
            yield seconds
            pool.come_to_rest()

        def scaling(pool: Group) -> Steps:
            pool.occupations += 1
            yield seconds
            pool.occupations -= 1

        if pool is None:
            self.cluster_updates += 1
            self.later(seconds, finish)
        elif not isinstance(pool, NodeGroup):
            self.run(scaling(pool), lambda: True)
        elif pool.status in ("ACTIVE", "DEGRADED"):
            self.begin(pool, "UPDATING", updating(pool))

    def protect(self) -> None:
        self.cluster["deletionProtection"] = True

    def break_cluster(self) -> None:
        issue = {"code": "InternalFailure", "message": "The control plane did not start."}
        self.cluster.update(status="FAILED", health={"issues": [issue]})

    def renew_cluster(self) -> None:
        # Only this tells two clusters of one name apart, and a virtual clock may not have moved.
        created_at = max(self.timeline.time(), self.cluster.get("createdAt", 0) + 1)
        self.cluster = {"createdAt": created_at, "status": "ACTIVE", "version": "1.34"}
        self.cluster["deletionProtection"] = False
        self.profiles.clear()
        self.capabilities.clear()
