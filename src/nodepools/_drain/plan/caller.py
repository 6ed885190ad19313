"""Whether this very process runs on a node, so that it would not live to finish its work."""

import os
import re
import socket
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple, Self

from nodepools._kube import Node, Pod
from nodepools._model.findings import Finding, FindingCode

MOUNTS = Path("/proc/self/mountinfo")
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Caller(NamedTuple):
    """Names alone prove nothing: another cluster may have a pod or a node of the same name."""

    in_pod: bool
    hostname: str
    pod_uid: str
    """The kubelet mounts each pod's /etc/hosts from a folder of this name. gVisor hides it."""
    boot_id: str

    @classmethod
    def identify(cls) -> Self:
        mount = re.search(r"/pods/([-0-9a-f]{36})/etc-hosts ", _text(MOUNTS))
        return cls(
            in_pod=bool(mount or os.environ.get("KUBERNETES_SERVICE_HOST")),
            hostname=socket.gethostname().lower().partition(".")[0],
            pod_uid=mount[1] if mount else "",
            boot_id=_text(BOOT_ID).strip(),
        )

    def is_pod(self, pod: Pod) -> bool:
        if self.pod_uid:
            return pod.uid == self.pod_uid
        return self.in_pod and pod.name == self.hostname

    def node(self, nodes: Collection[Node], pods: Iterable[Pod]) -> str | None:
        """Return the name of the node that it runs on, if it is one of these."""
        if self.in_pod and (name := next((pod.node for pod in pods if self.is_pod(pod)), None)):
            return name
        # The nodes of kind and k3d share their host's kernel, so the name must agree as well.
        same_kernel = (node.name for node in nodes if self.boot_id and node.boot_id == self.boot_id)
        return next((name for name in same_kernel if name.partition(".")[0] == self.hostname), None)


def caller_on(node: str, fix: str) -> Finding:
    message = f"This call runs on the node {node}, and would be stopped halfway."
    return Finding(FindingCode.CALLER_ON_NODE, message, (f"node/{node}",), fix, blocking=True)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
