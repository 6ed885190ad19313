"""More users of a back end than its administrator."""

import secrets
from abc import ABC, abstractmethod

from nodepools.testing._kubernetes.credentials import authority, write_kubeconfig

EVERYTHING = ({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]},)


class Users(ABC):
    @abstractmethod
    def requests_by(self, user):
        """Return what the server has been asked by a user, as `("create", "pods/eviction")`."""

    @abstractmethod
    def _issue_token(self, user, rules): ...

    def kubeconfig_for(self, user, rules=EVERYTHING):
        """Return a kubeconfig for a cluster admin, or for a user with only these RBAC rules."""
        path = self.kubeconfig.with_name(f"kubeconfig-{secrets.token_hex(4)}")
        return write_kubeconfig(path, self.server, self._issue_token(user, rules))

    def client_certificate(self, user, lifetime):
        """Return a cluster admin's certificate followed by its key, as PEM."""
        return b"".join(authority().admin_certificate(user, self.timeline.time() + lifetime))
