"""Our ConfigMaps in `kube-system`, for what must outlive the nodes that it is about."""

from collections.abc import Mapping
from functools import partial

from nodepools._engine.cluster_scope import ClusterScope
from nodepools._kube import API_SERVER, ApiError
from nodepools._kube.client import Object, answer_or_refusal
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode

MACHINES = "nodepools-machines"
PARKED = "nodepools-parked"
COLLECTION = "/api/v1/namespaces/kube-system/configmaps"


class ConfigMap:
    """Each pool has its own keys, so calls on different pools never overwrite each other."""

    def __init__(
        self, cluster: ClusterScope, name: str, loss: str, *, retries: bool = True
    ) -> None:
        """`loss` says what follows if we are refused."""
        self._cluster = cluster
        self._send = cluster.ctx.fetch if retries else cluster.ctx.request
        self._name = name
        self._loss = loss
        self._version: str | None = None
        self.data: dict[str, str] = {}
        """As it was last read."""
        self.refusal: Finding | None = None

    async def read(self) -> bool:
        """Return False if we may not."""
        found = await self._request("GET")
        self.data = dict((found or {}).get("data") or {})
        self._version = found["metadata"]["resourceVersion"] if found else None
        return found is not None

    async def write(self, changes: Mapping[str, str | None]) -> None:
        """Set these keys, and remove those that are None."""
        if data := {key: text for key, text in changes.items() if self.data.get(key) != text}:
            while await self._request("PATCH", {"data": data}) == {}:
                if await self._request("POST", {"metadata": {"name": self._name}}) is None:
                    return

    async def write_if_unchanged(self, key: str, text: str) -> bool:
        """Return False if someone else has written since the last read, or we may not."""
        if self._version is None:
            metadata, method = {"name": self._name}, "POST"
        else:
            metadata, method = {"resourceVersion": self._version}, "PATCH"
        return bool(await self._request(method, {"metadata": metadata, "data": {key: text}}))

    def report_refusal(self) -> None:
        self._cluster.ctx.notice(*filter(None, [self.refusal]))

    def unreadable(self, key: str) -> BlockedError:
        message = f"{key} in the ConfigMap {self._name} is damaged, or from a newer nodepools."
        objects, fix = (
            (f"configmap/kube-system/{self._name}",),
            "Upgrade nodepools, or remove that key.",
        )
        finding = Finding(FindingCode.UNREADABLE_RECORD, message, objects, fix, blocking=True)
        return BlockedError(message, findings=[finding])

    async def _request(self, method: str, body: object = None) -> Object | None:
        """Return nothing if it is absent or a write conflicts, and None if we are refused."""
        path = COLLECTION if method == "POST" else f"{COLLECTION}/{self._name}"
        send = partial(self._cluster.kube.request, method, path, body=body)
        answer = await self._send(API_SERVER, partial(answer_or_refusal, send))
        if not isinstance(answer, ApiError):
            return answer
        if (answer.says_absent and method != "POST") or answer.status == 409:
            return {}
        fix = f"Grant get, create and patch on the ConfigMap kube-system/{self._name}."
        self.refusal = Finding(FindingCode.MISSING_RIGHT, f"{self._loss}: {answer.said}", fix=fix)
        return None
