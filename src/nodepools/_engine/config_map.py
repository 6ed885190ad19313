"""Our ConfigMaps in `kube-system`, for what must outlive the nodes that it is about."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Protocol

from nodepools._kube import API_SERVER, ApiError, KubeClient
from nodepools._kube.client import RBAC_DENIAL, Object, answer_or_refusal
from nodepools._model.errors import BlockedError
from nodepools._model.findings import Finding, FindingCode
from nodepools._runtime import Context

MACHINES = "nodepools-machines"
PARKED = "nodepools-parked"
COLLECTION = "/api/v1/namespaces/kube-system/configmaps"


class InCluster(Protocol):
    """A call that can reach Kubernetes."""

    ctx: Context

    @property
    def kube(self) -> KubeClient: ...


class ConfigMap:
    """Each pool has its own keys, so calls on different pools never overwrite each other."""

    def __init__(self, cluster: InCluster, name: str, loss: str, *, retries: bool = True) -> None:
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

    async def remove(self, keys: Iterable[str]) -> None:
        if await self.read():
            await self.write(dict.fromkeys(keys))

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
        finding = unreadable_key(self._name, key)
        return BlockedError(finding.message, findings=[finding])

    async def _request(self, method: str, body: object = None) -> Object | None:
        """Return nothing if it is absent or a write conflicts, and None if we are refused."""
        path = COLLECTION if method == "POST" else f"{COLLECTION}/{self._name}"
        send = partial(self._cluster.kube.request, method, path, body=body)
        answer = await self._send(API_SERVER, partial(answer_or_refusal, send))
        if not isinstance(answer, ApiError):
            return answer
        if (answer.says_absent and method != "POST") or answer.status == 409:
            return {}
        self.refusal = access_refused(self._name, self._loss, answer)
        return None


def access_refused(name: str, loss: str, refusal: ApiError) -> Finding:
    """An admission webhook may refuse too, and no right would help against that."""
    is_rbac = re.search(RBAC_DENIAL, refusal.said)
    fix = f"Grant get, create and patch on the ConfigMap kube-system/{name}." if is_rbac else ""
    return Finding(FindingCode.MISSING_RIGHT, f"{loss}: {refusal.said}", fix=fix)


def unreadable_key(name: str, key: str) -> Finding:
    message = f"{key} in the ConfigMap {name} is damaged, or from a newer nodepools."
    where, fix = (f"configmap/kube-system/{name}",), "Upgrade nodepools, or remove that key."
    return Finding(FindingCode.UNREADABLE_RECORD, message, where, fix, blocking=True)
