"""Certificates and kubeconfigs."""

import functools
import json
import ssl
from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from nodepools.testing._kubernetes.extras import testing_extra


class Authority:
    """A certificate authority, with a certificate for a server on loopback."""

    def __init__(self) -> None:
        with testing_extra():
            import trustme

        self._ca = trustme.CA()
        self.pem = self._ca.cert_pem.bytes()
        self.serving = self._ca.issue_cert("127.0.0.1", "localhost")

    @functools.cached_property
    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.serving.configure_cert(context)
        self._ca.configure_trust(context)
        context.verify_mode = ssl.CERT_OPTIONAL
        return context

    @functools.cached_property
    def client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.pem.decode())

    def admin_certificate(self, user: str, expires: float) -> tuple[bytes, bytes]:
        issued = self._ca.issue_cert(
            "client.invalid",  # Go rejects a certificate whose list of names is empty.
            common_name=user,
            organization_name="system:masters",
            not_after=datetime.fromtimestamp(expires, UTC),
        )
        return issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()


@functools.cache
def authority() -> Authority:
    """Return the one that all sandboxes in this process share, so that each starts at once."""
    return Authority()


def kubeconfig(server: str, name: str, user: Mapping[str, object]) -> dict[str, object]:
    cluster = {"server": server}
    if server.startswith("https:"):
        cluster["certificate-authority-data"] = b64encode(authority().pem).decode()
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": f"{name}-user", "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": f"{name}-user"}}],
        "current-context": name,
    }


def write_kubeconfig(path: Path, server: str, token: str) -> Path:
    config = kubeconfig(server, "sandbox", {"token": token})
    path.write_text(json.dumps(config, indent=2), encoding="utf-8")
    return path
