"""Asking why a workload's pod has not been created, where its own status does not say."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from nodepools._drain.plan.load import Right
from nodepools._drain.plan.shortage import missing_for
from nodepools._drain.plan.simulation import Simulation
from nodepools._kube import ApiError, KubeClient, Object, Ref
from nodepools._kube.client import if_permitted
from nodepools._kube.listing import fetch_all, read_pages
from nodepools._kube.quantities import moment
from nodepools._model.errors import AccessDeniedError, UnreachableError
from nodepools._runtime import Context

_AFTER = 2.0
_INTERVAL = 5.0


class OwnerLookup:
    """An operator may have scaled in. A StatefulSet tells of a refusal only in an event."""

    def __init__(self, ctx: Context, client: KubeClient) -> None:
        self._ctx = ctx
        self._client = client
        self._asked_at: dict[Ref, float] = {}
        self._may_list_events = True

    async def ask_about(self, sim: Simulation, owners: Iterable[Ref]) -> None:
        ctx, snapshot, now = self._ctx, sim.snapshot, self._ctx.clock.time()
        due = [
            owner
            for owner in owners
            if owner.kind not in ("Deployment", "ReplicaSet")
            and missing_for(sim, owner, now) >= _AFTER
            and now - self._asked_at.get(owner, -math.inf) >= _INTERVAL
        ]
        answers = await fetch_all(ctx, [partial(self._ask, sim, each) for each in due])
        for owner, (scale, (at, refusal)) in zip(due, answers, strict=True):
            self._asked_at[owner] = now
            if scale is not None:
                snapshot.scales[owner] = scale
            created = (moment(pod.created) or 0 for pod in snapshot.pods_of(owner))
            if refusal and at >= max((math.floor(sim.baseline.since), *created)):
                snapshot.refusals[owner] = refusal
        if not self._may_list_events:
            ctx.notice(Right("list", "events").missing(", so why a pod is not created goes unseen"))

    def _ask(self, sim: Simulation, owner: Ref) -> tuple[int | None, tuple[float, str]]:
        api_version = sim.baseline.api_versions.get(owner.kind)
        return self._scale(owner, api_version) if api_version else None, self._refusal(owner)

    def _refusal(self, owner: Ref) -> tuple[float, str]:
        path = f"/api/v1/namespaces/{quote(owner.namespace, safe='')}/events"
        query = {"fieldSelector": f"involvedObject.name={owner.name},reason=FailedCreate"}
        with if_permitted():
            return max(read_pages(self._client, path, _event, query).items, default=(0, ""))
        self._may_list_events = False
        return 0, ""

    def _scale(self, owner: Ref, api_version: str) -> int | None:
        """Return how many pods a custom resource asks for, if it says so and we may read it."""
        get, root = partial(self._client.request, "GET"), f"/apis/{quote(api_version)}"
        with suppress(AccessDeniedError, ApiError, UnreachableError):
            served = {each["name"]: each["kind"] for each in get(root).get("resources") or ()}
            kind = owner.kind.partition(".")[0]
            for plural in (name for name in served if served[name] == kind and "/" not in name):
                names = (quote(each, safe="") for each in (owner.namespace, plural, owner.name))
                path = "{}/namespaces/{}/{}/{}".format(root, *names)
                try:
                    if "deletionTimestamp" in get(path)["metadata"]:
                        return 0
                except ApiError as error:
                    return 0 if error.says_absent else None
                if f"{plural}/scale" in served:
                    return int(get(f"{path}/scale")["spec"].get("replicas", 0))
        return None


def _event(raw: Object) -> tuple[float, str]:
    seen = raw.get("lastTimestamp") or raw.get("eventTime") or raw["metadata"]["creationTimestamp"]
    return moment(seen) or 0, raw.get("message", "")
