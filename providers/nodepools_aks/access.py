"""The way to a cluster's API server."""

import base64
import re
from contextlib import suppress

import yaml

from nodepools import AccessDeniedError, NotFoundError, UnreachableError
from nodepools.provider import KubeAccess, ResourceId
from nodepools_aks.api import AksApi, Json
from nodepools_aks.errors import Missing, translated
from nodepools_aks.ids import names

_LOCAL_ACCOUNT_LIFETIME = 3600.0
# The application that stands for the API server wherever AKS manages the link to Entra ID.
_AKS_SERVER = "6dae42f8-4368-4678-94ff-3960e28e3630"


def kube_access(api: AksApi, cluster: ResourceId) -> KubeAccess:
    """Ask for the user's kubeconfig. The administrator's can be turned off, and bypasses RBAC."""
    try:
        with translated(str(cluster)):
            reply = api.sdk.managed_clusters.list_cluster_user_credentials(*names(cluster))
    except Missing as error:
        raise NotFoundError(f"{cluster} does not exist.") from error.__cause__
    try:
        config = yaml.safe_load(base64.b64decode(reply.as_dict()["kubeconfigs"][0]["value"]))
        site, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        server, ca_pem = site["server"], base64.b64decode(site["certificate-authority-data"])
        token, (application, tenant) = user.get("token"), _audience(user)
        if not (isinstance(server, str) and isinstance(token, str | None)):
            raise TypeError
        pems = [base64.b64decode(user.get(f"client-{p}-data", "")) for p in ("certificate", "key")]
    except (AttributeError, LookupError, TypeError, ValueError, yaml.YAMLError):
        # The parser's message would quote the kubeconfig, keys and all.
        raise UnreachableError(f"AKS's kubeconfig for {cluster} cannot be read.") from None
    client_pem = b"\n".join(pems) if all(pems) else None
    if token or client_pem:
        return KubeAccess(server, ca_pem, _LOCAL_ACCOUNT_LIFETIME, token, client_pem)
    # With Entra ID it names a plugin, whose only work is to fetch this token.
    token, lifetime = _entra_token(api, application, tenant)
    return KubeAccess(server, ca_pem, lifetime, token)


def _audience(user: Json) -> tuple[str, str | None]:
    """Return the API server's application, and its tenant, which need not be the subscription's."""
    arguments = " ".join((user.get("exec") or {}).get("args") or ())
    settings = (user.get("auth-provider") or {}).get("config") or {}
    settings |= dict(re.findall(r"--([\w-]+)[ =]([^-\s]\S*)", arguments))
    application = settings.get("server-id") or settings.get("apiserver-id") or _AKS_SERVER
    return application, settings.get("tenant-id")


def _entra_token(api: AksApi, application: str, tenant: str | None) -> tuple[str, float]:
    if tenant:
        # Credentials that know their own tenant by its domain take its id for a stranger's.
        with suppress(AccessDeniedError):
            return api.token(application, tenant)
    return api.token(application, None)
