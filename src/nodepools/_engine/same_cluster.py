"""What tells that an API server is a certain cluster's: its address, authority and machines."""

import base64
import re
from contextlib import suppress
from urllib.parse import urlsplit

from nodepools.provider import Overview


def plain_provider_id(provider_id: str) -> str:
    return provider_id.rpartition("://")[2].strip("/").casefold()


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
