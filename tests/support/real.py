"""A real control plane that many tests share, with an audit log, users and restarts."""

import json
import os
import secrets
import time
from collections import deque

from nodepools.testing._kubernetes.backend import unless
from nodepools.testing._kubernetes.credentials import write_kubeconfig
from nodepools.testing._kubernetes.real import binaries
from nodepools.testing._kubernetes.real.backend import RealBackend
from nodepools.testing._kubernetes.real.control_plane import ControlPlane
from tests.support.etcd import Etcd
from tests.support.users import Users

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "None", "users": ["sandbox", "system:apiserver"]}, {"level": "Metadata"}],
}
SERVERS_OWN = (
    "/registry/leases/kube-system/apiserver-",
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
    "/registry/configmaps/kube-system/kube-apiserver-",
)
OWNERS_FIRST = ("deployments", "replicasets", "statefulsets", "daemonsets", "jobs", "pods")
RBAC = "/apis/rbac.authorization.k8s.io/v1"
ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
ACCOUNT_PREFIX = "system:serviceaccount:default:"


def obtainable():
    """Tell whether this machine has the programs, or is one that they can be fetched for."""
    named = os.environ.get("NODEPOOLS_CONTROL_PLANE")
    return bool(named) or binaries._can_fetch() or not binaries._missing(None)


class SharedControlPlane(ControlPlane):
    """Serves one back end at a time, and is emptied between them without a restart."""

    def __init__(self):
        self.admin_token = secrets.token_hex(16)
        """Requests with it are audited, and the sandbox's own, with `token`, are not."""
        super().__init__()
        self.kubectl = binaries.programs()["kubectl"]
        self._log, self._audited = self._processes.folder / "audit.log", 0
        self._etcd = Etcd(self._etcd_port)
        self._resources.callback(self._etcd.close)
        self._built_in = self._etcd.keys()

    def start(self):
        if "kube-apiserver" not in self._processes.running:
            super().start()

    def reset(self):
        """Remove all that was made since the first start, until controllers make no more."""
        self.start()
        deadline = time.monotonic() + 180
        while strays := self._strays():
            assert time.monotonic() < deadline, f"The controllers keep making {strays}."
            self._etcd.delete(strays)
            time.sleep(0.1)
        assert self._processes.dead() == []
        self._audited = self._log.stat().st_size

    def audit_events(self):
        """Yield one event for each request since the last reset."""
        with self._log.open("rb") as log:
            log.seek(self._audited)
            yield from (json.loads(line) for line in log if line.endswith(b"\n"))

    def rules_of(self, user):
        """Ask the authorizer, which learns of a role a moment after it is stored."""
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        headers = {"Authorization": f"Bearer {self.token}", "Impersonate-User": user}
        review = {"spec": {"namespace": "default"}}
        status = self._pool.request("POST", path, json=review, headers=headers).json()["status"]
        return status["resourceRules"] + status["nonResourceRules"]

    def _strays(self):
        def rank(key):
            resource = key.split("/")[2]
            return OWNERS_FIRST.index(resource) if resource in OWNERS_FIRST else len(OWNERS_FIRST)

        new = self._etcd.keys() - self._built_in
        return sorted((key for key in new if not key.startswith(SERVERS_OWN)), key=rank)

    def _write_configuration(self):
        super()._write_configuration()
        users = {self.token: "sandbox", self.admin_token: "admin"}
        tokens = "".join(f"{token},{user},{user},system:masters\n" for token, user in users.items())
        files = {"tokens.csv": tokens, "audit.json": json.dumps(AUDIT_POLICY), "audit.log": ""}
        for name, text in files.items():
            (self._processes.folder / name).write_text(text)

    def _api_server_flags(self):
        return super()._api_server_flags() | {
            "audit-policy-file": "audit.json",
            "audit-log-path": "audit.log",
            "audit-log-maxsize": 10_000,
        }


class Real(Users, RealBackend):
    def __init__(self, timeline, authenticate, plane):
        self._postponed, self._closed = deque(), False
        plane.reset()
        super().__init__(timeline, authenticate, plane)
        write_kubeconfig(self.kubeconfig, self.server, plane.admin_token)

    def requests_by(self, user):
        return [
            (event["verb"], resource_of(event))
            for event in self._plane.audit_events()
            if event["user"].get("username") in (user, ACCOUNT_PREFIX + user)
        ]

    def serving(self, name, namespace="default"):
        """Like `ready_pods`, as the stand-ins have seen it, so that asking costs no request."""
        with self.timeline.lock:
            return len(self._stand_ins.availability._serving[namespace, name])

    def watched(self, kind):
        """Like `objects`, as the stand-ins have seen them."""
        with self.timeline.lock:
            return list(self._stand_ins.seen[kind].values())

    def start(self):
        """Serve again with the same objects, and catch up on the nodes that came and went."""
        if self._closed:
            return
        self._plane.start()
        with self.timeline.lock:
            self._stopped = False
            while self._postponed:
                self._postponed.popleft()()

    def reset(self):
        super().reset()
        self._postponed.clear()

    def close(self):
        self._closed = True
        super().close()
        self._plane.authenticate = lambda token: None

    def _when_serving(self, change):
        with self.timeline.lock:
            if self._stopped:
                self._postponed.append(change)
            else:
                change()

    def _issue_token(self, user, rules):
        role = f"sandbox:{user}"
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": user}],
        }
        self._put(ACCOUNTS, user, {})
        self._put(f"{RBAC}/clusterroles", role, {"rules": list(rules)})
        self._put(f"{RBAC}/clusterrolebindings", role, binding)
        wanted = [{key: list(values) for key, values in rule.items() if values} for rule in rules]

        def has_rules():
            known = self._plane.rules_of(ACCOUNT_PREFIX + user)
            return all(rule in known for rule in wanted)

        self.timeline.wait_for(has_rules, f"the rights of {user}")
        lifetime = {"spec": {"expirationSeconds": 86_400}}
        return self.request("POST", f"{ACCOUNTS}/{user}/token", lifetime)["status"]["token"]

    def _put(self, collection, name, fields):
        with unless(409):
            self.request("POST", collection, {"metadata": {"name": name}, **fields})
        self.request("PATCH", f"{collection}/{name}", fields)


def resource_of(event):
    if not (target := event.get("objectRef")):
        return event["requestURI"].partition("?")[0]
    return f"{target['resource']}/{target.get('subresource', '')}".rstrip("/")
