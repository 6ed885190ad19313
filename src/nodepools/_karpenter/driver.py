"""A Karpenter NodePool. We never edit its template, and never remove a finalizer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from nodepools._drain import Right
from nodepools._engine.in_cluster import InClusterClient
from nodepools._karpenter import controller, findings, states
from nodepools._karpenter.pause import Note, Settings
from nodepools._karpenter.states import claims_of, is_leaving, owner_uid
from nodepools._kube import ApiError, Object
from nodepools._kube.nodes import KARPENTER_POOL
from nodepools._model.findings import Finding
from nodepools._model.values import counted
from nodepools.provider import (
    Capabilities,
    Change,
    ClusterState,
    Intent,
    Machine,
    Mismatch,
    PoolState,
    ResourceId,
    RetryableError,
    Sizing,
    UnmanagedPoolDriver,
    forbidden,
    name_in,
    well_formed,
)

_GROUP = "karpenter.sh"
_API = f"{_GROUP}/v1"
_POOLS = f"/apis/{_API}/nodepools"
_CLAIMS = f"/apis/{_API}/nodeclaims"


class KarpenterDriver(UnmanagedPoolDriver[InClusterClient]):
    capabilities = Capabilities(
        title="Karpenter",
        resizes_while_autoscaling=True,
        empty_before_delete=True,  # Else Karpenter drains all its nodes at once.
        pauses=True,
        removes_empty_nodes=True,
        launch_lag=10.0,
        in_cluster=True,
    )

    @classmethod
    def list_pools(cls, client: InClusterClient, cluster: ResourceId) -> Sequence[PoolState]:
        if not any(each.startswith(f"{_GROUP}/") for each in client.api_versions()):
            return ()
        _require_api(client, str(cluster))
        read_at, pools = client.now(), client.items(_POOLS)
        claims = defaultdict(list)
        for claim in client.items(_CLAIMS, {"labelSelector": KARPENTER_POOL}):
            claims[claim["metadata"]["labels"][KARPENTER_POOL]].append(claim)
        found = [
            states.pool_state(str(cluster), pool, claims.pop(pool["metadata"]["name"], []), read_at)
            for pool in pools
        ]
        return found + [states.remains(name, left, read_at) for name, left in claims.items()]

    def get(self) -> PoolState | None:
        client = self.client
        _require_api(client, self.id)
        read_at, pool, claims = client.now(), client.get(self._path), self._claims()
        # GitOps may have made a new NodePool already, while the old one's machines still run.
        own = [each for each in claims if self.uid and owner_uid(each) == self.uid]
        if own and pool and pool["metadata"]["uid"] != self.uid:
            pool, claims = None, own
        if pool:
            state = states.pool_state(str(self.resource_id.cluster), pool, claims, read_at)
        elif claims:
            state = states.remains(self._name, claims, read_at)
        else:
            return None
        with well_formed(self.id):
            return replace(state, stalled=controller.stall(client, self.id, state))

    def list_machines(self, state: PoolState) -> Sequence[Machine]:
        claims = claims_of(state) if self.client.is_fresh(state) else self._claims()
        with well_formed(self.id):
            return [states.machine(claim) for claim in claims]

    def preflight(
        self, intent: Intent, cluster: ClusterState, state: PoolState, staying: Sequence[PoolState]
    ) -> Sequence[Finding]:
        found: list[Finding] = []
        rights = [Right("patch", "nodepools", _GROUP)]
        if state.raw:
            self._settings(state)  # It raises on a note from a later release.
            found += findings.about_owner(self.id, intent, cluster, state)
        elif intent is not Intent.DELETE:
            found.append(forbidden(self.id, f"{self.id} has no NodePool left.", "Delete it."))
        if intent is Intent.DELETE:
            rights.append(Right("delete", "nodepools", _GROUP))
        if ends_machines := intent is not Intent.UPDATE and bool(claims_of(state)):
            rights.append(Right("delete", "nodeclaims", _GROUP))
        if ends_machines or intent is Intent.UPDATE:
            down = controller.known_to_be_down(self.client, self.id, state)
            found += [replace(down, blocking=ends_machines)] if down else []
        return found + [each.missing() for each in rights if not each.is_held(self.client.kube, "")]

    def set_marks(self, state: PoolState, marks: Mapping[str, str]) -> Change | None:
        patch = {"metadata": {"annotations": dict.fromkeys(state.marks) | dict(marks)}}
        return Change("write its record", partial(self._patch, state, patch)) if state.raw else None

    def pause(self, state: PoolState, *, keep_growing: bool) -> Change | None:
        if not state.raw:
            return None
        now = wanted = self._settings(state)
        if not (keep_growing or now.replicas == 0):
            wanted = wanted.shut(self.client.deadline.clock.time())
        if self._active(state):
            wanted = wanted.undisrupted()
        if wanted.limit == now.limit:
            return self._change(state, wanted, "hold off its consolidation")
        also = ", holding off its consolidation" if wanted.budgets != now.budgets else ""
        return self._change(state, wanted, f"set {now.limit_path} to 0{also}")

    def set_autoscaling(self, state: PoolState, goal: Sizing) -> Change | None:
        if not state.raw:
            return None
        wanted = self._settings(state).resumed(goal.detail)
        return self._change(state, wanted, "put its limits and disruption budgets back")

    def resize(self, state: PoolState, goal: Sizing) -> Change | None:
        active = self._active(state)
        if state.has_size:
            wanted = self._settings(state).resized(goal.size)
            if goal.size > len(active) or not goal.size:  # At 0, its replicas keep it empty.
                wanted = wanted.reopened(goal.detail)
            if resizing := self._change(state, wanted, f"resize to {goal.size}"):
                return resizing
        if goal.size:
            return None
        if active:
            return self._delete_claims(active)
        if not state.raw:
            return None
        wanted = self._settings(state).disruptable()
        return self._change(state, wanted, "put its disruption budgets back")

    def remove_machines(self, state: PoolState, machines: Sequence[Machine]) -> Change:
        # Lower replicas would let Karpenter choose. So they follow, and until then it is paused.
        if state.has_size and (pausing := self.pause(state, keep_growing=False)):
            return pausing
        names = {machine.id for machine in machines}
        if not (claims := [c for c in self._active(state) if c["metadata"]["name"] in names]):
            raise RetryableError("the pool's machines have changed")
        return self._delete_claims(claims)

    def delete(self, state: PoolState) -> Change:
        # In the foreground, it stays for the claims that the garbage collector knows of.
        send = partial(self._delete, self._path, str(state.uid), propagationPolicy="Foreground")
        return Change("delete the NodePool", send)

    @property
    def _name(self) -> str:
        return name_in(str(self.resource_id.pool))

    @property
    def _path(self) -> str:
        return f"{_POOLS}/{self._name}"

    def _claims(self) -> list[Object]:
        return self.client.items(_CLAIMS, {"labelSelector": f"{KARPENTER_POOL}={self._name}"})

    def _active(self, state: PoolState) -> list[Object]:
        return [claim for claim in claims_of(state) if not is_leaving(claim)]

    def _settings(self, state: PoolState) -> Settings:
        pool = dict(state.raw)
        return Settings.of(pool, Note.on(pool))

    def _change(self, state: PoolState, wanted: Settings, words: str) -> Change | None:
        now = self._settings(state)
        send = partial(self._patch, state, now.patch_to(wanted))
        return None if wanted == now else Change(words, send)

    def _patch(self, state: PoolState, patch: Object) -> None:
        version = {"resourceVersion": state.raw["metadata"]["resourceVersion"]}
        body = patch | {"metadata": patch["metadata"] | version}
        query = {"fieldManager": findings.FIELD_MANAGER}
        with self._translated():
            self.client.kube.request("PATCH", self._path, query=query, body=body)

    def _delete_claims(self, claims: Sequence[Object]) -> Change:
        deleted: list[Object] = []

        def delete(claim: Object) -> None:
            meta = claim["metadata"]
            with suppress(Mismatch):  # It has gone by itself.
                self._delete(f"{_CLAIMS}/{meta['name']}", meta["uid"])
                deleted.append(claim)

        def send() -> None:
            self.client.connection.map(delete, claims)

        words = f"delete {counted(len(claims), 'NodeClaim')}"
        return Change(words, send, has_begun=lambda: bool(deleted))

    def _delete(self, path: str, uid: str, **options: str) -> None:
        with self._translated():
            self.client.kube.request(
                "DELETE", path, body={"preconditions": {"uid": uid}, **options}
            )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.says_absent or error.status == 409:
                raise Mismatch(error.said) from error
            raise findings.refused(self.id, error.said) from error


def _require_api(client: InClusterClient, subject: str) -> None:
    if _API not in (versions := client.api_versions()):
        raise findings.not_served(subject, versions)
