"""`open_cluster` without an id: from a kubectl context to its cluster.

Names can be edited, and a context outlives its cluster, so names only say where to look.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from nodepools._engine.accounts import Account, Accounts
from nodepools._engine.connector import Access
from nodepools._engine.nodes import nodes_of
from nodepools._engine.refs import ClusterRef
from nodepools._engine.same_cluster import address_of, authorities_of, certificates_in
from nodepools._kube import API_SERVER, KubeClient, Node
from nodepools._kube.listing import NODES, read_pages
from nodepools._model.access import sandbox_endpoint
from nodepools._model.errors import InvalidInputError, NodePoolError
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Verb
from nodepools._runtime import Context, RetryableError
from nodepools.provider import (
    Clues,
    Machine,
    MachineState,
    Overview,
    PoolState,
    Provider,
    ResourceId,
)
from nodepools.provider.registry import providers

if TYPE_CHECKING:
    from nodepools._kube.kubeconfig_files import Choice


@dataclass(frozen=True, eq=False)
class _Candidate:
    id: ResourceId
    account: Account
    seen: Overview

    async def pools(self) -> Sequence[PoolState]:
        account = self.account
        cost = account.connector.driver.capabilities.requests_per_listing
        return await account.ask(lambda client: account.driver(client, self.id).list_pools(), cost)

    async def machines(self, pool: PoolState) -> Sequence[Machine]:
        driver, id = self.account.connector.pool_driver, replace(self.id, pool=pool.key)
        return await self.account.ask(lambda client: driver(client, id).list_machines(pool))


class ContextSearch:
    def __init__(self, ctx: Context, choice: "Choice", access: Access) -> None:
        self._ctx = ctx
        self._choice = choice
        self._access = access
        self._accounts = Accounts(ctx)
        self._title = f"the context {choice.context!r}" if choice.context else "this pod"
        server = address_of(choice.cluster.text("server"))
        # Through a tunnel, this is the name that the server proves.
        proven = address_of(choice.cluster.text("tls-server-name"))
        self._servers = {server, proven} - {None}
        self._authorities = certificates_in(choice.cluster.pem("certificate-authority") or b"")
        plugin = choice.user.part("exec")
        self._clues = Clues(
            names=choice.names,
            host=(proven or server or ("",))[0],
            command=(plugin.text("command"), *plugin.texts("args")),
            env={each.text("name"): each.text("value") for each in plugin.parts("env")},
        )
        self._leads: dict[ResourceId, Provider] = {}
        self._logins: dict[str, Access] = {}
        self._read: set[ResourceId] = set()
        self._named: set[ResourceId] = set()
        self._candidates: list[_Candidate] = []
        self._failures: list[NodePoolError] = []
        self._remarks: list[str] = []

    async def run(self) -> ClusterRef:
        found = await self._by_server(self._clues)
        if len(found) != 1:
            nodes = await self._nodes()
            # One of each kind, since a virtual node tells nothing.
            for node in {node.provider_id[:8]: node for node in nodes or ()}.values():
                clues = replace(self._clues, provider_id=node.provider_id, labels=node.labels)
                found = await self._by_server(clues)
            if len(found) != 1:
                found = await self._by_machines(found or self._candidates, nodes) or found
        if len(found) != 1:
            raise self._refusal(found)
        return found[0].account.bound(found[0].id, found[0].seen)

    async def _by_server(self, clues: Clues) -> list[_Candidate]:
        """Follow leads to single clusters, and only then list all that are beside those."""
        leads = [(each, lead) for each in providers() for lead in each.ids.leads(clues)]
        self._leads |= {lead: provider for provider, lead in leads}
        for widely in (False, True):
            for provider, lead in leads:
                if not any(map(self._has_server, self._candidates)):
                    attempt = self._follow(provider, lead, widely=widely)
                    self._failures += filter(None, await self._ctx.settle([attempt]))
        return list(filter(self._has_server, self._candidates))

    async def _follow(self, provider: Provider, lead: ResourceId, *, widely: bool) -> None:
        access, width = self._login(provider), provider.ids.shortest_scope
        if not all(lead.parts[:width]):
            lead = await self._accounts.of(provider, lead, access).fill_gaps(lead)
        target = replace(lead, parts=lead.parts[:width]) if widely else lead
        if target.has_gaps or target in self._read:
            return
        account = self._accounts.of(provider, target, access)
        if not widely:
            self._named.add(target)
            if not await self._add(account, target):
                self._remarks.append(f"There is no cluster {target}.")
            return
        self._read.add(target)
        clusters, gap = await account.clusters(target)
        reads = (self._add(account, each) for each in clusters if each not in self._read)
        self._failures += filter(None, (gap, *await self._ctx.settle(reads)))

    async def _add(self, account: Account, id: ResourceId) -> bool:
        self._read.add(id)
        if (seen := await account.overview(id)) and not seen.servers:  # A list may not tell.
            seen = await account.overview(id, afresh=True)
        if seen:
            self._candidates.append(_Candidate(id, account, seen))
        return bool(seen)

    def _login(self, provider: Provider) -> Access:
        if (cloud := provider.ids.scheme) not in self._logins:
            credentials = self._access.credentials
            if credentials is None and not sandbox_endpoint():
                credentials = provider.load().driver.credentials_for(self._clues)
            self._logins[cloud] = replace(self._access, credentials=credentials)
        return self._logins[cloud]

    def _has_server(self, candidate: _Candidate) -> bool:
        """Private addresses repeat, and so may that of a cluster which was built again."""
        if self._servers.isdisjoint(map(address_of, candidate.seen.servers)):
            return False
        if not re.fullmatch(r"[\d.:]+", self._clues.host):
            return True
        if self._authorities and candidate.seen.authority:
            return self._has_authority(candidate)
        return candidate.id in self._named

    def _has_authority(self, candidate: _Candidate) -> bool:
        return bool(self._authorities & authorities_of(candidate.seen))

    async def _nodes(self) -> list[Node] | None:
        """Ask only once: a context often leads to what was switched off long ago."""
        ctx, choice = self._ctx, self._choice
        try:
            kube = KubeClient.from_kubeconfig(ctx, choice.kubeconfig, choice.context)
            nodes = await ctx.request(API_SERVER, lambda: read_pages(kube, NODES, Node.parse, {}))
        except (NodePoolError, RetryableError) as error:
            self._remarks.append("Its nodes, which might tell, cannot be read: " + error.args[0])
            return None
        if not nodes.items:
            self._remarks.append("It has no node to tell by.")
        return nodes.items

    async def _by_machines(
        self, among: list[_Candidate], nodes: list[Node] | None
    ) -> list[_Candidate]:
        """Clusters can share an authority, so that counts only where the machines do not object."""
        owners: list[_Candidate] = []
        strangers: list[_Candidate] = []

        async def judge(candidate: _Candidate) -> None:
            for pool in await candidate.pools():
                if not owners:
                    machines = await candidate.machines(pool)
                    if nodes_of(machines, nodes or ()):
                        owners.append(candidate)
                    elif any(each.state is MachineState.RUNNING for each in machines):
                        strangers.append(candidate)

        likely = [each for each in among if each.id in self._leads or self._has_authority(each)]
        for some in (likely, [each for each in among if each not in likely and nodes]):
            if nodes is not None and not owners:
                self._failures += filter(None, await self._ctx.settle(map(judge, some)))
        return owners or [c for c in likely if self._has_authority(c) and c not in strangers]

    def _refusal(self, found: list[_Candidate]) -> NodePoolError:
        if found:
            ids = listed(sorted(str(each.id) for each in found))
            return self._error(InvalidInputError, f"It fits {ids}. Give the id of one.")
        if not self._leads:
            return self._error(
                InvalidInputError,
                *self._remarks or ["Its nodes are not machines of a cloud that nodepools knows."],
                "If it is on a cloud, give its id:",
                ", ".join(each.ids.template(pool=False) for each in providers()) + ".",
                Advice("On any cluster, such as kind's, ", Verb("open_nodes"), " drains nodes."),
            )
        lead = min(reversed(self._leads), key=lambda each: each.parts.count(""))
        advice = f"If you mean {lead}, give that id, or fetch its kubeconfig again."
        if lead.has_gaps:
            advice = self._leads[lead].ids.how_to_fill(lead)
        if not self._failures:
            if others := [str(each.id) for each in self._candidates]:
                self._remarks.insert(0, f"It fits none of {listed(others, 3)}.")
            return self._error(InvalidInputError, *self._remarks, advice)
        cause = self._failures[0]
        error = self._error(type(cause), cause.message, *self._remarks, advice)
        error.retryable, error.__cause__ = cause.retryable, cause
        return error

    def _error(self, kind: type[NodePoolError], *sentences: str) -> NodePoolError:
        opening = f"Cannot tell which cluster {self._title} leads to."
        ended = (" " + each + ("" if each.endswith((".", ":")) else ".") for each in sentences)
        return kind(Advice(opening, *ended))
