"""The way to a cluster's API server."""

import base64
import os
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from nodepools import InvalidInputError
from nodepools.provider import Json, well_formed

ENDPOINTS = (
    "endpoint",
    "privateClusterConfig.privateEndpoint",
    "privateClusterConfig.publicEndpoint",
    "controlPlaneEndpointsConfig.dnsEndpointConfig.endpoint",
    "controlPlaneEndpointsConfig.ipEndpointsConfig.privateEndpoint",
    "controlPlaneEndpointsConfig.ipEndpointsConfig.publicEndpoint",
)


def control_plane(cluster: Json) -> tuple[str, bytes | None]:
    """Return the API server's host, and its authorities unless those are the system's."""
    endpoints = cluster.get("controlPlaneEndpointsConfig", {})
    dns, host = endpoints.get("dnsEndpointConfig", {}), cluster.get("endpoint", "")
    ip_is_off = endpoints.get("ipEndpointsConfig", {}).get("enabled") is False
    # The DNS endpoint, where it is open, is not subject to authorised networks.
    if dns.get("endpoint") and (dns.get("allowExternalTraffic") or ip_is_off):
        return dns["endpoint"], _public_authorities()
    if host == dns.get("endpoint") or host.endswith(".gke.goog"):
        return host, _public_authorities()
    with well_formed(f"the certificate authority of {cluster['name']}"):
        return host, base64.b64decode(cluster.get("masterAuth", {}).get("clusterCaCertificate", ""))


def _public_authorities() -> bytes | None:
    """A proxy that re-signs Google's APIs re-signs this host too, so read what the SDK reads."""
    if not (bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")):
        return None
    path = Path(bundle)
    files = sorted(path.glob("*.[0-9]")) if path.is_dir() else [path]  # As OpenSSL names them.
    try:
        # The public ones stay, for a host that is exempt from the proxy.
        return b"\n".join(each.read_bytes() for each in (*files, Path(DEFAULT_CA_BUNDLE_PATH)))
    except OSError as error:
        raise InvalidInputError(f"Cannot read the CA bundle {bundle}: {error}") from error
