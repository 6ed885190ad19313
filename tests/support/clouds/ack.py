"""ACK, with a RAM policy, other editions and regions, and a private API server."""

import json

from nodepools.testing.emulator import Response
from nodepools_ack.emulator import AckEmulator
from nodepools_ack.emulator.model import REGION
from nodepools_ack.emulator.refusals import refused, require

LIFECYCLE_ROLE = "AliyunOOSLifecycleHook4CSRole"


class Ack(AckEmulator):
    def set_up(self):
        super().set_up()
        self.edition = None
        """Another than the sandbox's own."""
        self.public = True
        """Whether the API server has an address outside its VPC."""
        self.endpoint_region = REGION
        """The region whose endpoint this stands for. No other region knows the cluster."""
        self.denied = set()
        self.has_lifecycle_role = True

    def handle(self, request):
        if (action := request.headers["x-acs-action"]) in self.denied:
            return self.refusal("denied", request)
        response = super().handle(request)
        if response.status != 200:
            return response
        body = json.loads(response.body)
        if action == "CheckServiceRole" and not self.has_lifecycle_role:
            for role in body["roles"]:
                role["granted"] = role["name"] != LIFECYCLE_ROLE
        if "master_url" in body and not self.public:
            addresses = json.loads(body["master_url"]) | {"api_server_endpoint": ""}
            body["master_url"] = json.dumps(addresses)
        if request.path.endswith("/user_config"):
            private = request.param("PrivateIpAddress").lower() == "true"
            require(self.public or private, "Endpoint", "no public endpoint")
        return Response.json(body)

    def create(self, body):
        self._check_role(body)
        return super().create(body)

    def modify(self, pool, body):
        self._check_role(body)
        return super().modify(pool, body)

    def _check_role(self, body):
        if "desired_size" in body.get("scaling_group", {}) and not self.has_lifecycle_role:
            message = f"please complete the {LIFECYCLE_ROLE} ramrole authorization"
            raise refused(400, f"MissingAuth.{LIFECYCLE_ROLE}", message)

    def _check_cluster(self, cluster):
        if self.endpoint_region != REGION:
            raise refused(404, "ErrorClusterNotFound", f"cluster {cluster} is not found")
        super()._check_cluster(cluster)

    def _summary(self):
        return super()._summary() | ({"cluster_spec": self.edition} if self.edition else {})
