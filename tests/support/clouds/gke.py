"""GKE, with conditional rights, missing subnets and upgrades that fail."""

import json

from nodepools.testing.emulator import Response
from nodepools_gke.emulator import GkeEmulator
from nodepools_gke.emulator.container import _not_found
from nodepools_gke.emulator.errors import gke_error
from nodepools_gke.emulator.model import subnet_of


class Gke(GkeEmulator):
    def set_up(self):
        super().set_up()
        self.conditional = set()
        """The permissions held on the cluster by an IAM condition, and not on the project."""
        self.answers_about_rights = True
        """Whether the Resource Manager API is enabled."""
        self.missing_subnets = set()

    def handle(self, request):
        response = super().handle(request)
        if response.status != 200 or not request.path.endswith(":testIamPermissions"):
            return response
        if not self.answers_about_rights:
            message = f"Cloud Resource Manager API has not been used in project {self.project}"
            raise gke_error("PERMISSION_DENIED", f"{message} before.", "SERVICE_DISABLED")
        granted = json.loads(response.body).get("permissions", ())
        held = [each for each in granted if each not in self.conditional]
        return Response.json({"permissions": held} if held else {})

    def new_pool(self, body):
        if (subnet := subnet_of(body)) in self.missing_subnets:
            raise _not_found(self, f'subnetwork "{subnet}"')
        return super().new_pool(body)

    def fail_upgrade(self, pool, seconds, reason):
        """Run one of GKE's own upgrades of a pool, which fails."""
        operation = self.begin("UPGRADE_NODES", pool)
        operation.nodes = pool.size
        self.later(seconds, lambda: operation.done or self.end(operation, reason))
