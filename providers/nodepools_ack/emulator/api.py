"""ACK's routes."""

import json
from datetime import timedelta

from nodepools.testing.emulator import Json, Request, Response, Routes, Trouble
from nodepools_ack.emulator.cloud import AckCloud
from nodepools_ack.emulator.model import CREATED, REGION, VERSION, VSWITCH_ZONES, AckPool, Task
from nodepools_ack.emulator.refusals import (
    REQUEST_ID,
    check_creation,
    check_settings,
    check_tag_room,
    refused,
    require,
    turned_away,
)

route = Routes()

_POOLS = "/clusters/{cluster}/nodepools"
_POOL = "/clusters/{cluster}/nodepools/{pool}"
_RAM_ACTIONS = {"DescribeClustersV1": "GetClusters"}
_THREE_YEARS_IN_MINUTES = 3 * 365 * 24 * 60


def _flag(request: Request, name: str) -> bool:
    return request.param(name).lower() == "true"


def _page(items: list[Json], number: str, size: str) -> tuple[list[Json], Json]:
    page, length = int(number or 1), int(size or 10)
    require(page >= 1 and 1 <= length <= 100, "PageSize", "a page holds 1 to 100 items")
    paging = {"page_number": page, "page_size": length, "total_count": len(items)}
    return items[(page - 1) * length : page * length], paging


def _accepted(task: Task, **more: str) -> Response:
    return Response.json({"task_id": task.id, "request_id": REQUEST_ID, **more}, 202)


class AckEmulator(AckCloud):
    def owns(self, request: Request) -> bool:
        return "x-acs-action" in request.headers

    def is_about_cluster(self, request: Request) -> bool:
        return self.key in request.path.split("/")

    def is_write(self, request: Request) -> bool:
        return request.method != "GET" and request.headers["x-acs-action"] != "CheckServiceRole"

    def handle(self, request: Request) -> Response:
        if not request.headers.get("Authorization", "").startswith("ACS3-HMAC-SHA256 Credential="):
            return turned_away(400, "IncompleteSignature", "The request signature is incomplete.")
        unknown = turned_away(404, "InvalidAction.NotFound", "Specified api is not found.")
        return route.dispatch(self, request) or unknown

    def refusal(self, trouble: Trouble, request: Request) -> Response:
        match trouble:
            case "throttle":
                message = "Request was denied due to user flow control."
                pause = {"x-acs-retry-after": str(max(round(1000 * self.pace), 1))}
                return turned_away(400, "Throttling.User", message, pause)
            case "server-error":
                message = "The request has failed due to a temporary failure of the server."
                return turned_away(503, "ServiceUnavailable", message)
            case "denied":
                action = request.headers["x-acs-action"]
                message = f"RAM policy Forbidden for action cs:{_RAM_ACTIONS.get(action, action)}"
                return refused(403, "StatusForbidden", message).response
            case "expired":
                message = "Specified SecurityToken is expired."
                return turned_away(400, "InvalidSecurityToken.Expired", message)

    # Finding things, and the locks on them

    def _check_cluster(self, cluster: str) -> None:
        if cluster != self.key or not self.cluster_exists:
            raise refused(404, "ErrorClusterNotFound", f"cluster {cluster} is not found")

    def _pool(self, cluster: str, pool_id: str) -> AckPool:
        self._check_cluster(cluster)
        for pool in self.pools.values():
            if pool.id == pool_id:
                return pool
        if "older-absence" in self.quirks:
            raise refused(400, "ErrorClusterNodePoolNotFound", f"nodepool {pool_id} is not found")
        raise refused(404, "ErrorNodePoolNotFound", f"nodepool {pool_id} is not found")

    def _check_cluster_is(self, *states: str) -> None:
        if (state := self.cluster_state()) not in states:
            message = f"cannot operate cluster where state is {state}"
            raise refused(400, "InvalidStatus.Forbidden", message)

    def _idle_pool(self, cluster: str, pool_id: str, *also: str) -> AckPool:
        pool = self._pool(cluster, pool_id)
        if (state := self.pool_state(pool)) not in ("active", "failed", *also):
            message = f"cannot operate nodepool when nodepool state is {state}"
            raise refused(400, "InvalidNodePoolStatus.Forbidden", message)
        self._check_cluster_is("running")
        return pool

    def _check_name_is_free(self, name: str | None) -> None:
        message = f"nodepool name {name} is already exist in cluster {self.key}."
        require(name not in self.pools, "Name", message)

    @route("POST", "/ram/check-service-role")
    def _check_service_role(self, request: Request) -> Response:
        roles = [{"name": role["name"], "granted": True} for role in request.json()["roles"]]
        return Response.json({"roles": roles})

    # Clusters

    def _summary(self) -> Json:
        return {
            "cluster_id": self.key,
            "name": self.name,
            "region_id": REGION,
            "cluster_type": "ManagedKubernetes",
            "cluster_spec": "ack.pro.small",
            "profile": "Default",
            "current_version": VERSION,
            "created": CREATED,
            "state": self.cluster_state(),
            "size": sum(len(pool.machines) for pool in self.pools.values()),
            "deletion_protection": self.protected,
            "tags": [{"key": key, "value": value} for key, value in self.cluster_tags.items()],
            "vpc_id": "vpc-bp1sandbox",
            "vswitch_ids": list(VSWITCH_ZONES),
        }

    @route("GET", "/api/v1/clusters")
    @route("GET", "/regions/{region}/clusters")
    def _describe_clusters(self, request: Request, region: str = REGION) -> Response:
        here = self.listed_clusters() if region == REGION else []
        every = [e._summary() for e in here if request.param("cluster_id", e.key) == e.key]
        clusters, paging = _page(every, request.param("page_number"), request.param("page_size"))
        return Response.json({"clusters": clusters, "page_info": paging})

    @route("GET", "/clusters/{cluster}")
    def _describe_cluster(self, request: Request, cluster: str) -> Response:
        if self.cluster_exists or cluster != self.key or "older-absence" not in self.quirks:
            self._check_cluster(cluster)
        names = ("api_server_endpoint", "intranet_api_server_endpoint")
        addresses = dict.fromkeys(names, self.kubernetes.server)
        return Response.json(self._summary() | {"master_url": json.dumps(addresses)})

    @route("DELETE", "/clusters/{cluster}")
    def _delete_cluster(self, request: Request, cluster: str) -> Response:
        self._check_cluster(cluster)
        if self.protected:
            raise refused(400, "ErrorDeletionProtection", "cluster has deletion protection")
        if any(task.pool is None for task in self.running):
            self._check_cluster_is("running")
        return _accepted(self.delete_cluster(), cluster_id=cluster)

    @route("GET", "/k8s/{cluster}/user_config")
    def _describe_kubeconfig(self, request: Request, cluster: str) -> Response:
        self._check_cluster(cluster)
        asked = request.param("TemporaryDurationMinutes")
        require(not asked or 15 <= int(asked) <= 4320, "Duration", "use 15 to 4320 minutes")
        lifetime = 60 * int(asked or _THREE_YEARS_IN_MINUTES)
        user = self.kubernetes.certified_user("200000000000000001", lifetime)
        expiry = f"{self.now() + timedelta(seconds=lifetime):%Y-%m-%dT%H:%M:%SZ}"
        config = self.kubernetes.kubeconfig_text(self.key, user)
        return Response.json({"config": config, "expiration": expiry})

    @route("GET", "/tasks/{task}")
    def _describe_task(self, request: Request, task: str) -> Response:
        if "tasks-denied" in self.quirks:
            return self.refusal("denied", request)
        if task not in self.tasks:
            raise refused(404, "ErrorTaskNotFound", f"task {task} is not found")
        return Response.json(self.tasks[task].describe())

    @route("GET", "/clusters/{cluster}/tasks")
    def _describe_tasks(self, request: Request, cluster: str) -> Response:
        self._check_cluster(cluster)
        every = [task.summary() for task in self.tasks.values() if task.cluster == cluster]
        if "tasks-oldest-first" not in self.quirks:
            every.reverse()
        tasks, paging = _page(every, request.param("page_number"), request.param("page_size"))
        return Response.json({"tasks": tasks, "page_info": paging})

    # Pools

    def _described(self, pool: AckPool, *, in_full: bool) -> Json:
        body = pool.describe(self.key, self.pool_state(pool), in_full=in_full)
        if "unset-size-is-zero" in self.quirks:
            body["scaling_group"].setdefault("desired_size", 0)
        if "upgrades-described" not in self.quirks:
            for name in ("auto_upgrade_os", "auto_upgrade_runtime"):
                body["management"].get("auto_upgrade_policy", {}).pop(name, None)
        return body

    @route("GET", _POOLS)
    def _describe_pools(self, request: Request, cluster: str) -> Response:
        self._check_cluster(cluster)
        pools = [pool for pool in self.pools.values() if request.param("NodepoolName") in pool.name]
        described = [self._described(pool, in_full=False) for pool in pools]
        return Response.json({"nodepools": described})

    @route("GET", _POOL)
    def _describe_pool(self, request: Request, cluster: str, pool: str) -> Response:
        return Response.json(self._described(self._pool(cluster, pool), in_full=True))

    @route("POST", _POOLS)
    def _create_pool(self, request: Request, cluster: str) -> Response:
        self._check_cluster(cluster)
        check_creation(body := request.json())
        check_settings(body, autoscaling=False)
        check_tag_room(body, None)
        self._check_name_is_free(name := body["nodepool_info"]["name"])
        self._check_cluster_is("running")
        return _accepted(self.create(body), nodepool_id=self.pools[name].id)

    @route("PUT", _POOL)
    def _modify_pool(self, request: Request, cluster: str, pool: str) -> Response:
        found = self._idle_pool(cluster, pool)
        check_settings(body := request.json(), autoscaling=found.autoscaling is not None)
        if (name := body.get("nodepool_info", {}).get("name")) != found.name:
            self._check_name_is_free(name)
        check_tag_room(body, found)
        return _accepted(self.modify(found, body), nodepool_id=pool)

    @route("DELETE", _POOL)
    def _delete_pool(self, request: Request, cluster: str, pool: str) -> Response:
        found = self._idle_pool(cluster, pool, "delete_failed")
        if found.machines and not _flag(request, "force"):
            raise refused(400, "ErrorNodePoolNotEmpty", "nodepool still has nodes")
        return _accepted(self.delete_pool(found))

    # Nodes

    @route("GET", "/clusters/{cluster}/nodes")
    def _describe_nodes(self, request: Request, cluster: str) -> Response:
        self._check_cluster(cluster)
        source = {"source": "ess_attach"} if "all-attached" in self.quirks else {}
        every = [
            pool.describe_node(machine, self.key) | source
            for pool in self.pools.values()
            if request.param("nodepool_id") in ("", pool.id)
            for machine in pool.members()
            if not machine.lost
            if machine.state != "starting" or "unjoined-unlisted" not in self.quirks
        ]
        nodes, paging = _page(every, request.param("pageNumber"), request.param("pageSize"))
        return Response.json({"nodes": nodes, "page": paging})

    @route("DELETE", f"{_POOL}/nodes")
    def _remove_nodes(self, request: Request, cluster: str, pool: str) -> Response:
        found = self._idle_pool(cluster, pool)
        ids = set(json.loads(request.param("instance_ids", "[]")))
        machines = [machine for machine in found.members() if machine.id in ids]
        require(ids and len(machines) == len(ids), "InstanceIds", "instance is not in the nodepool")
        drain, release = _flag(request, "drain_node"), _flag(request, "release_node")
        return _accepted(self.remove_nodes(found, machines, drain=drain, release=release))
