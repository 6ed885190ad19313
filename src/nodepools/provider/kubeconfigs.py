"""The kubeconfigs that clouds hand out: one cluster, one user, and no files."""

from base64 import b64decode

from nodepools._model.access import KubeAccess
from nodepools.provider.documents import Json
from nodepools.provider.replies import checked, malformed

_USER = {"token": str, "exec": {"args": [str]}, "auth-provider": {"config": dict}}


def read_kubeconfig(text: str | bytes, cluster: object, lifetime: float) -> tuple[KubeAccess, Json]:
    """Return the access that it gives, and its user, who may name a plugin for a token."""
    subject = f"the kubeconfig of {cluster}"
    import yaml  # Importing nodepools loads no dependency.

    try:
        config = yaml.safe_load(text)
        site = checked(config["clusters"][0]["cluster"], {"server!": str}, subject)
        user = checked(config["users"][0]["user"], _USER, subject)
        ca_pem = b64decode(site.get("certificate-authority-data", "")) or None
        pems = [b64decode(user.get(f"client-{part}-data", "")) for part in ("certificate", "key")]
    except (AttributeError, LookupError, TypeError, ValueError, yaml.YAMLError):
        # Not chained: a parser's error quotes its input, which holds a private key.
        raise malformed(subject, "it cannot be read") from None
    client_pem = b"\n".join(pems) if all(pems) else None
    return KubeAccess(site["server"], ca_pem, lifetime, user.get("token"), client_pem), user
