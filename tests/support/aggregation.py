"""Aggregated APIs on embedded Kubernetes. Nothing can serve one, and that stalls deletions."""

from nodepools.testing._http import Refusal, Response
from nodepools.testing._kubernetes.embedded import routing
from nodepools.testing._kubernetes.embedded.controllers import Controllers
from nodepools.testing._kubernetes.embedded.refusals import refusal
from nodepools.testing._kubernetes.kinds import KINDS
from nodepools.testing._kubernetes.objects import dig


def unavailable(store):
    services = store.all("APIService")
    return [each for each in services if each.condition("Available").get("status") != "True"]


def discover(store, path):
    """Answer in the place of the server where an unavailable API changes its discovery."""
    names = (api.name.partition(".") for api in unavailable(store))
    broken = [f"{group}/{version}" for version, _, group in names]
    if any(f"{path}/".startswith(f"/apis/{version}/") for version in broken):
        raise refusal(503, "service unavailable")
    if broken and path.rstrip("/") == "/apis":
        listing = routing.discover(path, store.installed)
        listing["groups"] += map(routing._group, broken)
        raise Refusal(Response.json(listing))


class StallingControllers(Controllers):
    def _kinds_affected(self, change):
        is_api = change.after["kind"] == "APIService"
        return list(KINDS) if is_api else super()._kinds_affected(change)

    def _collect_garbage(self, key):
        if not unavailable(self._store):
            super()._collect_garbage(key)

    def _reconcile(self, key):
        store, obj = self._store, self._store.find(*key)
        if obj and key[0] == "APIService":
            self._report_availability(obj)
        elif obj and key[0] == "Namespace" and unavailable(store):
            # What it holds is deleted, but it cannot be known to be empty.
            kinds = [name for name, kind in KINDS.items() if kind.namespaced and obj.is_terminating]
            for each in (each for kind in kinds for each in store.all(kind, obj.name)):
                if not each.is_terminating:
                    store.delete(each, {"propagationPolicy": "Background"})
        else:
            super()._reconcile(key)

    def _report_availability(self, api):
        """A status that a test has set is left alone."""
        if api.condition("Available"):
            return
        why = {"reason": "Local", "message": "Local APIServices are always available"}
        if service := dig(api, "spec.service"):
            message = f'service/{service["name"]} in "{service["namespace"]}" is not present'
            why = {"reason": "ServiceNotFound", "message": message}
        conditions = api.conditions_with(self._store.now(), "Available", str(not service), **why)
        self._store.set_status(api, {"conditions": conditions})
