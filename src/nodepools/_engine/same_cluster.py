"""What tells that an API server is a certain cluster's: its address, authority and machines."""

import base64
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from nodepools._kube import Node
from nodepools.provider import Machine, MachineState, Overview


def plain_provider_id(provider_id: str) -> str:
    return provider_id.rpartition("://")[2].strip("/").casefold()


def are_nodes(machines: Collection[Machine], nodes: Iterable[Node]) -> bool | None:
    """Whether some of the machines are among the nodes. None if none runs, and so none need be."""
    ids = {plain_provider_id(node.provider_id) for node in nodes} - {""}
    if any(plain_provider_id(each.provider_id) in ids for each in machines):
        return True
    return False if any(each.state is MachineState.RUNNING for each in machines) else None


def address_of(server: str) -> tuple[str, int] | None:
    with suppress(ValueError):
        url = urlsplit(server.strip() if "://" in server else f"//{server.strip()}")
        if url.hostname:
            return url.hostname.rstrip("."), url.port or 443
    return None


def authorities_of(cluster: Overview) -> set[bytes]:
    with suppress(ValueError):
        return certificates_in(base64.b64decode(cluster.authority))
    return set()


def certificates_in(pem: bytes) -> set[bytes]:
    """While an authority is being rotated, there are two."""
    return set(re.findall(rb"BEGINCERTIFICATE-+([^-]+)", b"".join(pem.split())))
