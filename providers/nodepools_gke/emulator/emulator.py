"""The way in to both APIs, and what a test can do behind their backs."""

from collections.abc import Mapping
from typing import ClassVar

from nodepools import InvalidInputError
from nodepools.testing.emulator import Json, Pool, Request, Response, Trouble, checked_version
from nodepools_gke.emulator import compute, container
from nodepools_gke.emulator.errors import compute_error, gke_error
from nodepools_gke.emulator.model import REGION, ZONES, NodePool, taints_json
from nodepools_gke.emulator.project import Project

_REQUESTS_A_MINUTE = {"container": 3000, "compute": 1500}


class GkeEmulator(Project):
    QUIRKS: ClassVar[Mapping[str, str]] = {
        "one-operation": "A cluster takes one operation at a time, and not five.",
        "autoscaling-locks-cluster": "A change of autoscaling holds the whole cluster.",
        "remembers-bounds": "A pool keeps its bounds when autoscaling is turned off.",
        "reused-group-names": "A recreated pool's instance groups have the old ones' names.",
        "terse-errors": "A 404 does not say what is missing, and 'busy' has no reason code.",
        "forgets-added-labels": "An update removes GKE's own labels and taints unless it has them.",
        "flex-start-stays-autoscaled": "A flex-start pool's autoscaling cannot be turned off.",
        "flex-start-refuses-resize": "GKE does not set the size of a flex-start pool.",
    }
    POOL_OPTIONS = (
        "version",
        "zones",
        "per_zone",
        "location_policy",
        "autoprovisioned",
        "config",
        "autopilot",
    )

    def owns(self, request: Request) -> bool:
        return request.path.startswith(("/v1/projects/", "/compute/v1/projects/"))

    def is_about_cluster(self, request: Request) -> bool:
        path = f"{request.path}/"
        groups = (group.name for pool in self.pools.values() for group in pool.groups)
        return f"/clusters/{self.name}/" in path or any(f"/{each}/" in path for each in groups)

    def is_write(self, request: Request) -> bool:
        questions = ("/listManagedInstances", ":testIamPermissions")
        return request.method != "GET" and not request.path.endswith(questions)

    def handle(self, request: Request) -> Response:
        if not self.is_fresh(request.headers.get("Authorization", "").removeprefix("Bearer ")):
            return self.refusal("expired", request)
        if not self._within_quota(_service(request)):
            return self.refusal("throttle", request)
        response = container.route.dispatch(self, request) or compute.route.dispatch(self, request)
        return response or Response(404, b"<h1>Not Found</h1>", {"Content-Type": "text/html"})

    def refusal(self, trouble: Trouble, request: Request) -> Response:
        quota = "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute'."
        match trouble, _service(request):
            case "expired", _:
                message = "Request had invalid authentication credentials."
                return gke_error("UNAUTHENTICATED", message, "ACCESS_TOKEN_EXPIRED").response
            case "throttle", "compute":
                return compute_error(403, "rateLimitExceeded", quota).response
            case "throttle", _:
                return gke_error("RESOURCE_EXHAUSTED", quota, "RATE_LIMIT_EXCEEDED").response
            case "denied", "compute":
                return compute_error(403, "forbidden", "The caller lacks permission.").response
            case "denied", _:
                return gke_error("PERMISSION_DENIED", "The caller lacks permission.").response
            case _:
                return gke_error("UNAVAILABLE", "The service is currently unavailable.").response

    def authenticate(self, token: str) -> str | None:
        return "sandbox@example.com" if self.has_seen(token) and self.is_fresh(token) else None

    def _within_quota(self, service: str) -> bool:
        now = int(self.timeline.time() / self.pace // 60)
        spending: dict[str, tuple[int, int]] = self.neighbours[
            0
        ].spent  # The quota is the project's.
        minute, spent = spending.get(service, (now, 0))
        spending[service] = now, (spent if minute == now else 0) + 1
        return spending[service][1] <= _REQUESTS_A_MINUTE[service]

    def add_pool(self, new: Pool, options: Json) -> str:
        zones = options.get("zones", ZONES)
        if not zones or any(zone[:-2] != REGION for zone in zones):
            raise InvalidInputError(f"zones takes zones of {REGION}, such as {list(ZONES)}.")
        if isinstance(zones, Mapping) and sum(zones.values()) != new.size:
            raise InvalidInputError(f"The sizes in zones do not add up to size={new.size}.")
        config = {
            "machineType": new.machine_type or "e2-standard-4",
            "labels": {**new.labels, **new.tags},  # Where a record is kept.
            "resourceLabels": {k: v for k, v in new.tags.items() if not k.startswith("nodepools-")},
            "taints": taints_json(new.taints),
        }
        body = {
            "name": new.name,
            "locations": list(zones),
            "initialNodeCount": 1,  # Whatever it was once created with.
            "autoscaling": _bounds(new, options, len(zones)),
            "config": config | options.get("config", {}),
        }
        if "version" in options:  # It was made when that minor version was young.
            version = checked_version("version", options["version"])
            body["version"] = version if version.count(".") > 1 else f"{version}.1"
        pool = self.new_pool(body)
        self.record("CREATE_NODE_POOL", new.name).done = True
        if isinstance(zones, Mapping):
            for group in pool.groups:
                self.set_target(pool, group, zones[group.zone], at_once=True)
        self._spread(pool, new.size)
        if options.get("autoprovisioned"):
            self.cluster["autoscaling"] = {"enableNodeAutoprovisioning": True}
        if options.get("autopilot"):
            self.cluster["autopilot"] = {"enabled": True}
        return f"{self.cluster_id}/{new.name}"

    def resize_pool(self, pool: NodePool, size: int) -> None:
        self._spread(pool, size)
        if (bounds := pool.autoscaling) and not bounds.min <= size <= bounds.max:
            least, most = min(bounds.min, size), max(bounds.max, size)
            totals = {"totalMinNodeCount": least, "totalMaxNodeCount": most}
            pool.set_bounds(pool.bounds | {"minNodeCount": 0, "maxNodeCount": 0} | totals)

    def _spread(self, pool: NodePool, size: int) -> None:
        while pool.size != size:
            pick, step = (min, 1) if pool.size < size else (max, -1)
            group = pick(pool.groups, key=lambda each: each.target)
            self.set_target(pool, group, group.target + step, at_once=True)

    def occupy(self, pool: NodePool | None, seconds: float) -> None:
        operation = self.begin("UPGRADE_NODES" if pool else "UPGRADE_MASTER", pool)
        operation.nodes = pool.size if pool else 0
        self.run(iter([seconds]), lambda: not operation.done, lambda _: self.end(operation))

    def protect(self) -> None:
        raise InvalidInputError("GKE has no deletion protection.")

    def break_cluster(self) -> None:
        self.cluster |= {"status": "ERROR", "statusMessage": "The control plane did not start."}

    def renew_cluster(self) -> None:
        self.record("CREATE_CLUSTER", None).done = True
        created = self.now().isoformat()
        self.cluster = {"id": self.new_hex(64), "createTime": created, "status": "RUNNING"}


def _service(request: Request) -> str:
    return "compute" if request.path.startswith("/compute/") else "container"


def _bounds(new: Pool, options: Json, zones: int) -> Json:
    if not (bounds := new.autoscaling):
        return {}
    settings = {
        "enabled": True,
        "locationPolicy": options.get("location_policy"),
        "autoprovisioned": options.get("autoprovisioned"),
    }
    if not options.get("per_zone"):
        return settings | {"totalMinNodeCount": bounds.min, "totalMaxNodeCount": bounds.max}
    if bounds.min % zones or bounds.max % zones:
        raise InvalidInputError(f"With per_zone, the bounds must divide among {zones} zones.")
    return settings | {"minNodeCount": bounds.min // zones, "maxNodeCount": bounds.max // zones}
