"""AKS, with roles, deny assignments, a stopped cluster, and data and locks in the node group."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from nodepools.testing.emulator import Failure, Refusal
from nodepools_aks.emulator import AksEmulator
from nodepools_aks.emulator.api import _page
from nodepools_aks.emulator.errors import arm_error, not_allowed
from nodepools_aks.emulator.model import SUBSCRIPTION_ID, Lock

STORES = ("disks", "snapshots", "storageaccounts", "shares", "containers")


@dataclass(frozen=True)
class Assignment:
    """A role of the caller's, or a deny assignment for everyone."""

    scope: str
    actions: tuple[str, ...]
    not_actions: tuple[str, ...] = ()
    excludes_caller: bool = False

    def covers(self, path):
        return Lock(self.scope, "").covers(path)

    def holds(self, path, action):
        named, spared = (
            any(fnmatchcase(action.lower(), each.lower()) for each in patterns)
            for patterns in (self.actions, self.not_actions)
        )
        return self.covers(path) and named and not spared and not self.excludes_caller

    def as_permission(self):
        return {"actions": list(self.actions), "notActions": list(self.not_actions)}

    def as_denial(self):
        everyone = {"id": "00000000-0000-0000-0000-000000000000", "type": "SystemDefined"}
        team = {"id": "00000000-0000-4000-8000-0000000000cc", "type": "Group"}
        properties = {
            "denyAssignmentName": "stack",
            "scope": self.scope,
            "permissions": [self.as_permission()],
            "principals": [everyone],
            "excludePrincipals": [team] if self.excludes_caller else [],
            "doNotApplyToChildScopes": False,
        }
        return {"name": "stack", "properties": properties}


class Aks(AksEmulator):
    def set_up(self):
        super().set_up()
        self.roles = [Assignment(SUBSCRIPTION_ID, ("*",))]
        self.denials = []
        self.stores = {}
        """The disks, snapshots, accounts and shares in the node resource group, by the id's end."""

    def handle(self, request):
        response, path = super().handle(request), request.path.lower()
        if response.status != 200:
            return response
        match path.rpartition("/")[2]:
            case "permissions":
                found = [each.as_permission() for each in self.roles if each.covers(path)]
            case "denyassignments":
                found = [each.as_denial() for each in self.denials]
            case kind if kind in STORES and "/managedclusters/" not in path:
                providers = f"{self.names.node_group_id}/providers"
                every = ({"id": f"{providers}/{end}"} | store for end, store in self.stores.items())
                found = [each for each in every if each["id"].rpartition("/")[0].lower() == path]
            case _:
                return response
        return _page(self, request, found)

    def deleting_machines(self, pool, machines):
        return self._unless_locked(super().deleting_machines(pool, machines))

    def deleting_pool(self, pool, *, drain):
        return self._unless_locked(super().deleting_pool(pool, drain=drain))

    def deleting_cluster(self):
        return self._unless_locked(super().deleting_cluster())

    def _draining(self, machines, code):
        self._check_node_group()
        yield from super()._draining(machines, code)

    def _unless_locked(self, steps):
        """A lock on the node resource group is found only after the request was accepted."""
        yield next(steps)
        self._check_node_group()
        yield from steps

    def _check_node_group(self):
        scope = self.names.node_group_id
        if any(lock.covers(scope) for lock in self.locks):
            message = f"The scope '{scope}' cannot perform delete operation: it is locked."
            raise Failure(message, "ScopeLocked")

    def _charge(self, request):
        super()._charge(request)
        writes_a_pool = self.is_write(request) and "/agentpools/" in request.path.lower()
        if writes_a_pool and self.cluster.power == "Stopped":
            message = "no operations except for start are allowed."
            raise not_allowed(f"Managed Cluster is in stopped state, {message}")

    def _check_scope(self, request):
        """Only writes need a right. An action is the path's kinds, and then what is done."""
        super()._check_scope(request)
        if not self.is_write(request):
            return
        service, *steps = request.path.rpartition("/providers/")[2].split("/")
        verb = {"PUT": "write", "DELETE": "delete"}.get(request.method, "action")
        action = "/".join((service, *steps[::2], verb))
        if any(each.holds(request.path, action) for each in self.denials):
            message = f"Access to perform '{action}' is denied because of a deny assignment."
            raise arm_error(403, "DenyAssignmentAuthorizationFailed", message)
        if not any(each.holds(request.path, action) for each in self.roles):
            raise Refusal(self.refusal("denied", request))
