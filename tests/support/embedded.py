"""Embedded Kubernetes, with an audit log, users who may not do everything and broken APIs."""

import secrets
from collections import defaultdict
from dataclasses import dataclass

from nodepools.testing._http import Refusal, Response
from nodepools.testing._kubernetes.embedded.backend import EmbeddedBackend
from nodepools.testing._kubernetes.embedded.refusals import forbidden
from nodepools.testing._kubernetes.embedded.routing import REVIEWS, target_of
from nodepools.testing._kubernetes.objects import dig
from tests.support import aggregation
from tests.support.users import Users

SELF_REVIEW = {
    "verbs": ["create"],
    "apiGroups": ["authorization.k8s.io"],
    "resources": ["selfsubjectaccessreviews", "selfsubjectrulesreviews"],
}


class Embedded(Users, EmbeddedBackend):
    _CONTROLLERS = aggregation.StallingControllers

    def __init__(self, timeline, authenticate):
        self._names, self._limited, self._audit = {}, {}, defaultdict(list)
        super().__init__(timeline, lambda token: self._names.get(token) or authenticate(token))

    def requests_by(self, user):
        with self.timeline.lock:
            return list(self._audit[user])

    def reset(self):
        self._audit.clear()
        super().reset()

    def _issue_token(self, user, rules):
        self._names[token := secrets.token_hex(16)] = user
        self._limited[user] = LimitedUser(user, [*rules, SELF_REVIEW])
        return token

    def _admit(self, request):
        name, target = super()._admit(request), target_of(request)
        self._audit[name].append(
            (target.verb, resource_of(target)) if target else ("get", request.path)
        )
        if target and (user := self._limited.get(name)):
            user.authorize(target)
            if target.kind.name in REVIEWS:
                status = user.review(target.kind.name, request.json())
                raise Refusal(Response.json(request.json() | {"status": status}, 201))
        aggregation.discover(self._store, request.path)
        return name


@dataclass(frozen=True)
class LimitedUser:
    name: str
    rules: list

    def authorize(self, target):
        group, resource = target.kind.group, resource_of(target)
        if not self._may(target.verb, group, resource, target.name):
            scope = f'in the namespace "{target.namespace}"' if target.namespace else ""
            raise forbidden(
                target.kind,
                target.name,
                f'User "{self.name}" cannot {target.verb} resource "{resource}" '
                f'in API group "{group}" {scope or "at the cluster scope"}',
            )

    def review(self, kind, question):
        if kind == "SelfSubjectRulesReview":
            return {"resourceRules": self.rules, "nonResourceRules": [], "incomplete": False}
        verb, group, resource, part, name = (
            dig(question, f"spec.resourceAttributes.{key}", "")
            for key in ("verb", "group", "resource", "subresource", "name")
        )
        return {"allowed": self._may(verb, group, f"{resource}/{part}".rstrip("/"), name)}

    def _may(self, verb, group, resource, name):
        spellings = {"*", resource, f"*/{resource.partition('/')[2]}"}
        return any(
            {"*", verb}.intersection(rule["verbs"])
            and {"*", group}.intersection(rule.get("apiGroups", ()))
            and spellings.intersection(rule.get("resources", ()))
            and name in (rule.get("resourceNames") or [name])
            for rule in self.rules
        )


def resource_of(target):
    return f"{target.kind.plural}/{target.subresource}".rstrip("/")
