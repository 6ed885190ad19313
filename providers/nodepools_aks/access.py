"""The way to a cluster's API server."""

import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace

from nodepools import AccessDeniedError, NotFoundError
from nodepools.provider import (
    Json,
    KubeAccess,
    ResourceId,
    at,
    malformed,
    read_kubeconfig,
    unless_missing,
    well_formed,
)
from nodepools_aks import shapes
from nodepools_aks.client import AksClient

_LOCAL_ACCOUNT_LIFETIME = 3600.0
# The application that stands for the API server wherever AKS manages the link to Entra ID.
_AKS_SERVER = "6dae42f8-4368-4678-94ff-3960e28e3630"


def kube_access(client: AksClient, cluster: ResourceId) -> KubeAccess:
    """Ask for the user's kubeconfig. The administrator's can be turned off, and bypasses RBAC."""
    method = client.sdk.managed_clusters.list_cluster_user_credentials
    if not (reply := unless_missing(client.get, method, cluster, shapes.KUBECONFIGS)):
        raise NotFoundError(f"{cluster} does not exist.")
    with well_formed(f"the kubeconfig of {cluster}"):
        text = b64decode(reply["kubeconfigs"][0]["value"])
    access, user = read_kubeconfig(text, cluster, _LOCAL_ACCOUNT_LIFETIME)
    if not access.ca_pem:
        raise malformed(f"the kubeconfig of {cluster}", "it names no certificate authority")
    if access.token or access.client_pem:
        return access
    # With Entra ID it names a plugin, whose only work is to fetch this token.
    token, lifetime = _entra_token(client, *_audience(user))
    return replace(access, token=token, lifetime=lifetime)


def _audience(user: Json) -> tuple[str, str | None]:
    """Return the API server's application, and its tenant, which need not be the subscription's."""
    arguments = " ".join(at(user, "exec.args") or ())
    settings = at(user, "auth-provider.config") or {}
    settings |= dict(re.findall(r"--([\w-]+)[ =]([^-\s]\S*)", arguments))
    application = settings.get("server-id") or settings.get("apiserver-id") or _AKS_SERVER
    return application, settings.get("tenant-id")


def _entra_token(client: AksClient, application: str, tenant: str | None) -> tuple[str, float]:
    if tenant:
        # Credentials that know their own tenant by its domain take its id for a stranger's.
        with suppress(AccessDeniedError):
            return client.token(application, tenant)
    return client.token(application, None)
