"""Logging in by a kubeconfig, to the same server and as the same user as kubectl."""

import base64
import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote

from nodepools._kube.kubeconfig_files import Choice, Entry, chosen_by
from nodepools._kube.plugins import run_plugin
from nodepools._kube.proxies import checked_proxy
from nodepools._kube.route import (
    Headers,
    Login,
    Route,
    basic,
    bearer,
    confined,
    header_value,
    is_host,
    login_in,
    split_url,
    without_login,
)
from nodepools._model.access import Kubeconfig
from nodepools._model.errors import AccessDeniedError, InvalidInputError
from nodepools._runtime import Context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_TOKEN_FILE_LIFETIME = 60.0


def choose(kubeconfig: Kubeconfig | None, context: str | None) -> Choice:
    """Return the cluster and the user that kubectl would."""
    return chosen_by(kubeconfig, context) or _service_account()


def login_from(
    ctx: Context, kubeconfig: Kubeconfig | None, context: str | None
) -> Callable[[], Login]:
    """Check a kubeconfig now, and return the function that logs in by it."""
    cluster, user, *_ = choose(kubeconfig, context)
    authority = cluster.pem("certificate-authority")
    verify = not cluster.flag("insecure-skip-tls-verify")
    url = _server(cluster, "https" if authority or not verify else "http")
    if proxy := cluster.text("proxy-url").strip():
        checked_proxy(proxy, f"In {cluster.source}, the proxy-url of {cluster.title}")
    if (name := cluster.text("tls-server-name")) and not is_host(name):
        raise cluster.fault("has a tls-server-name that is not a host name")
    route = Route(
        confined(without_login(url) + url.path.rstrip("/")),
        authority,
        server_name=name or None,
        proxy=proxy or None,
        verify=verify,
    )
    impersonation = _impersonation(user)

    def log_in() -> Login:
        # No credential travels in the clear. Such a server, like `kubectl proxy`, adds its own.
        if url.scheme == "http":
            return Login(route, impersonation, math.inf)
        login = _log_in(ctx, route, cluster, user, url)
        return replace(login, headers=(*login.headers, *impersonation))

    return log_in


def _service_account() -> Choice:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    fields = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": "ca.crt",
        "tokenFile": "token",
    }
    entry = Entry("this pod's service account", SERVICE_ACCOUNT / "token", fields)
    return Choice(entry, entry)


def _server(cluster: Entry, default_scheme: str) -> SplitResult:
    if not (server := cluster.text("server").strip()):
        raise cluster.fault("has no server")
    url = split_url(server if "://" in server else f"{default_scheme}://{server}")
    if isinstance(url, str):
        raise cluster.fault(f"has a server that {url}")
    if url.scheme not in ("http", "https"):
        raise cluster.fault("has a server that starts with neither https:// nor http://")
    if url.scheme == "http" and url.username is not None:
        raise cluster.fault("has a server whose password would be sent in the clear. Use https")
    return url


def _log_in(ctx: Context, route: Route, cluster: Entry, user: Entry, url: SplitResult) -> Login:
    token, lifetime = _token(user, ctx)
    certificate = user.pem("client-certificate")
    key = user.pem("client-key") if certificate else None
    if user.fields.get("exec") and not (token or certificate or user.text("username")):
        token, certificate, key, lifetime = run_plugin(
            ctx, user.part("exec"), _cluster_info(route, cluster)
        )
    if certificate:
        if not key:
            raise user.fault("has only one of a client certificate and its key")
        route = replace(route, client_pem=certificate + b"\n" + key)
    headers = bearer(token)
    if login := login_in(url):
        headers = (("Authorization", basic(*login)),)
    elif user.text("username") and not headers:
        headers = (("Authorization", basic(user.text("username"), user.text("password"))),)
    if not (headers or route.client_pem):
        raise AccessDeniedError(user.fault(_why_anonymous(user)).message)
    return Login(route, headers, lifetime)


def _token(user: Entry, ctx: Context) -> tuple[str, float]:
    """A file comes first, and `token` stands in while that cannot be read."""
    token = user.text("token")
    if user.text("tokenFile"):
        with suppress(*[InvalidInputError] if token else []):
            token = (user.file("tokenFile") or b"").decode("utf-8-sig", "replace").strip() or token
        return token, _TOKEN_FILE_LIFETIME
    if not token and (provider := user.part("auth-provider")).text("name") == "oidc":
        # To renew it would use up the refresh token in a file that only kubectl writes.
        token = provider.part("config").text("id-token")
        if (left := _expiry(token) - ctx.clock.time()) <= 0:
            complaint = "has an oidc id-token that has expired. Any kubectl command renews it"
            raise AccessDeniedError(user.fault(complaint).message)
        return token, left
    return token, math.inf


def _expiry(jwt: str) -> float:
    with suppress(LookupError, TypeError, ValueError):
        return float(json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))["exp"])
    return math.inf


def _cluster_info(route: Route, cluster: Entry) -> dict[str, Any]:
    info: dict[str, Any] = {
        key: cluster.text(key) for key in ("server", "tls-server-name", "proxy-url")
    }
    info |= {key: cluster.flag(key) for key in ("insecure-skip-tls-verify", "disable-compression")}
    info["certificate-authority-data"] = base64.b64encode(route.ca_pem or b"").decode()
    info = {key: value for key, value in info.items() if value} | {"config": None}
    for extension in cluster.parts("extensions"):
        if extension.text("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.fields.get("extension")
    return info


def _why_anonymous(user: Entry) -> str:
    if user.part("auth-provider").text("name") == "oidc":
        return "has an oidc auth-provider with no id-token. Any kubectl command fetches one"
    if user.fields.get("auth-provider"):
        return "logs in by an auth-provider that kubectl has dropped too. Use an exec plugin"
    if user.text("client-key") or user.text("client-key-data"):
        return "has only one of a client certificate and its key"
    return "has no token, client certificate or exec plugin"


def _impersonation(user: Entry) -> Headers:
    extra = user.part("as-user-extra")
    headers = [
        ("Impersonate-User", user.text("as")),
        ("Impersonate-Uid", user.text("as-uid")),
        *(("Impersonate-Group", group) for group in user.texts("as-groups")),
        *(
            (f"Impersonate-Extra-{quote(str(key), safe='', errors='replace')}", value)
            for key in extra.fields
            for value in extra.texts(key)
        ),
    ]
    sendable = tuple((name, header_value(value) or "") for name, value in headers if value)
    if not all(value for _, value in sendable):
        raise user.fault("impersonates a name that holds a line break or a control character")
    return sendable
