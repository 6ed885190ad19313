"""Hard topology spread and anti-affinity, which the embedded scheduler does not know by itself."""

from collections import Counter
from unittest import mock

from nodepools.testing._kubernetes.embedded import scheduler
from nodepools.testing._kubernetes.embedded.selectors import selects
from nodepools.testing._kubernetes.objects import dig

_APART = "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution"
_SPREAD = "spec.topologySpreadConstraints"


def enforced():
    """For a `with`."""
    return mock.patch.object(scheduler, "_place", _place)


def has_rules(pod):
    return bool(dig(pod, _APART) or dig(pod, _SPREAD))


def _place(store, pod, hosts, usual=scheduler._place):
    objections = dict(_objections(store, pod, [host.node for host in hosts]))
    usual(store, pod, [_Host(host, objections.get(host.node.name, "")) for host in hosts])


class _Host:
    def __init__(self, host, objection):
        self.node, self.families, self.take = host.node, host.families, host.take
        self.objection = lambda *pod: host.objection(*pod) or objection


def _objections(store, pod, nodes):
    def crowd(rule, *, leaving):
        """Every Node is a domain, also one that is cordoned."""
        counts = Counter()
        for node in nodes:
            pods = (p for p in store.pods_on(node.name) if leaving or not p.is_terminating)
            alike = sum(selects(rule["labelSelector"], each.labels) for each in pods)
            counts[node.labels[rule["topologyKey"]]] += alike
        return counts, {node.name: counts[node.labels[rule["topologyKey"]]] for node in nodes}

    for rule in dig(pod, _APART, ()):
        for name, count in crowd(rule, leaving=True)[1].items():
            if count:
                yield name, "node(s) didn't match pod anti-affinity rules"
    for rule in dig(pod, _SPREAD, ()):
        domains, by_node = crowd(rule, leaving=False)
        for name, count in by_node.items():
            if count + 1 - min(domains.values()) > rule["maxSkew"]:
                yield name, "node(s) didn't match pod topology spread constraints"
