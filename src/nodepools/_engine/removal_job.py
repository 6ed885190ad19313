"""What `remove_nodes` and `replace_nodes` share: the pool is held while named machines go."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from nodepools._engine.machine_names import machine_named, names_of, pool_with
from nodepools._engine.nodes import checked_nodes, nodes_of, zone_of
from nodepools._engine.pause import acquire_record, pause_steps
from nodepools._engine.pool_scope import PoolScope
from nodepools._engine.readiness import why_stopped
from nodepools._engine.reading import read_pools
from nodepools._engine.record import is_in, record_to_keep
from nodepools._engine.removal_log import Batch, Job, Log, LogStore, NamedMachine
from nodepools._engine.resize import release_pool
from nodepools._kube import Node
from nodepools._model.errors import BlockedError, InvalidInputError, NotFoundError
from nodepools._model.findings import Finding, FindingCode
from nodepools._model.info import Phase
from nodepools._model.values import listed
from nodepools._model.wording import Advice, Option, Step, Verb
from nodepools._runtime import Task
from nodepools.provider import Change, Machine, Sizing

_NAME_IS_OURS_FOR = 24 * 3600.0
"""So long after its removal, a name still means the machine that went."""
_TIME_TO_BEGIN = 600.0
"""How long the write of a record may take."""


class RemovalJob:
    job: Job | None
    """What remains to be done, if anything."""

    def __init__(
        self, pool: PoolScope, names: Sequence[str], *, replaces: bool, missing_ok: bool
    ) -> None:
        self.pool = pool
        self.nodes: Collection[Node] = ()
        self._names = names
        self._replaces = replaces
        self._missing_ok = missing_ok
        self._log = LogStore(pool)

    # Planning

    async def read(self) -> list[Finding]:
        """Find the machines, and return what there is to say of the names and of the pool."""
        pool, self.job = self.pool, None
        await pool.refresh()
        if stopped := why_stopped(pool):
            return stopped
        self.nodes = await checked_nodes(pool.cluster, [pool])
        try:
            pool.refuse_if_deleting()
            log = await self._log.read()
            findings = [each for name in self._names for each in await self._about(name, log)]
            self.job = self._claim(log).job
        except BlockedError as error:
            return list(error.findings)
        return findings

    def steps_around(self, steps: Sequence[str]) -> tuple[str, ...]:
        before = [Step(each, self.pool.id) for each in pause_steps(self.pool, store=True)]
        return (
            *before,
            *steps,
            Step("put its autoscaling back, and remove its record", self.pool.id),
        )

    def active(self, named: Sequence[NamedMachine]) -> list[NamedMachine]:
        """Return those that the cloud is not removing yet."""
        return [each for each in named if machines_for([each], self.pool.active, self.nodes)]

    async def _about(self, name: str, log: Log) -> list[Finding]:
        pool = self.pool
        machine = machine_named(name, pool.machines, self.nodes)
        earlier = next((m for m in (log.job.machines if log.job else ()) if name in m.names), None)
        was_removed = self._was_just_removed(name, log) or (earlier and not self._exists(earlier))
        if was_removed and machine:
            return [_reused(pool, name, machine, self.nodes)]
        if was_removed:
            return [] if log.job else [_removed(pool, name)]
        if machine:
            return []
        await self._refuse_stranger(name)
        if any(name in each.names for each in log.removed):
            return [_removed(pool, name)]
        ours = sorted(node.name for node in nodes_of(pool.machines, self.nodes))
        message = f"{pool.id} has no node {name}. It has {listed(ours, most=20) or 'none'}."
        if not self._missing_ok:
            way = Advice(" If it may have gone by itself, pass ", Option("missing_ok", True), ".")
            raise NotFoundError(message + way)
        return [pool.finding(FindingCode.NODE_ABSENT, message)]

    async def _refuse_stranger(self, name: str) -> None:
        pool = self.pool
        if machine_named(name, pool.stopped, self.nodes):
            raise InvalidInputError(f"{name} is stopped, and no longer counts in {pool.id}.")
        if other := pool_with(name, await read_pools(pool.cluster), self.nodes):
            raise InvalidInputError(
                f"{name} is a node of {other.state.spec.name} ({other.id}), not of {pool.id}."
            )
        if any(node.ready and name in names_of(None, node) for node in self.nodes):
            raise InvalidInputError(
                f"{name} is a node of no pool that {pool.cluster.cloud} manages."
            )

    def _was_just_removed(self, name: str, log: Log) -> bool:
        since = self.pool.ctx.clock.time() - _NAME_IS_OURS_FOR
        return any(name in each.names and each.at > since for each in log.removed)

    def _exists(self, named: NamedMachine) -> bool:
        return bool(machines_for([named], self.pool.machines, self.nodes))

    def _claim(self, log: Log) -> Log:
        """Return the log with this call's job, which takes up an unfinished one."""
        pool, now = self.pool, self.pool.ctx.clock.time()
        if log.job and not self._stands(log.job):
            gone = [each for each in log.job.machines if not self._exists(each)]
            log = replace(log.without(gone, now), job=None)
        job, size = log.job, pool.state.sizing.size
        known = job.machines if job else []
        self._refuse_rival([m for m in self.active(known) if set(m.names).isdisjoint(self._names)])
        fresh = list(self._fresh(log, known))
        if not (job or fresh or is_in(pool.state, [Phase.REMOVING])):
            return log
        if job is None:
            job = Job(int(now), size, replaces=True, machines=[])
        if not fresh and (job.replaces == self._replaces or not self.active(known)):
            return replace(log, job=job)
        # Its size already leaves out what it was going to remove.
        size = job.size + (0 if job.replaces else len(self.active(known)))
        size -= 0 if self._replaces else len(self.active([*known, *fresh]))
        changed = Job(job.at, size, self._replaces, [*known, *fresh], job.batch)
        return replace(log, job=changed)

    def _stands(self, job: Job) -> bool:
        """A job ends with its record, which `restore` or any other verb may have taken."""
        is_beginning = not job.batch and self.pool.ctx.clock.time() - job.at < _TIME_TO_BEGIN
        return is_beginning or is_in(self.pool.state, [Phase.REMOVING])

    def _fresh(self, log: Log, known: Sequence[NamedMachine]) -> Iterator[NamedMachine]:
        taken = {name for each in known for name in each.names}
        for name in self._names:
            machine = machine_named(name, self.pool.machines, self.nodes)
            if machine and name not in taken and not self._was_just_removed(name, log):
                node = next(iter(nodes_of([machine], self.nodes)), None)
                taken |= (names := names_of(machine, node))
                identity = (node.name, node.uid, node.boot_id) if node else ("", "", "")
                yield NamedMachine(machine.id, *identity, zone_of(machine, node), sorted(names))

    def _refuse_rival(self, others: Sequence[NamedMachine]) -> None:
        """Two jobs would take each other's successors, and release the pool under each other."""
        if others:
            names = listed(each.title for each in others)
            message = f"Another call has begun to remove {names} from {self.pool.id}."
            fix = Advice("Let it finish, name those too, or call ", Verb("restore"), " to end it.")
            finding = self.pool.finding(FindingCode.OTHER_CALL, message, fix, blocking=True)
            raise BlockedError(message, findings=[finding], retryable=True)

    # Running

    async def run(self, remove_batches: Callable[[], Task[None]]) -> None:
        """Hold the pool, have the machines removed, and release it."""
        pool = self.pool
        self.job = self.job and (await self._log.update(self._claim, rereads_pool=True)).job
        if self.job is None:
            return
        try:
            await acquire_record(pool, (Phase.REMOVING,), store=bool(self.job.machines))
            if self.job.machines:  # Else an earlier call may have put the bounds back.
                await pool.reconcile(pool.stop_growth)
                await remove_batches()
            await self._release()
        except BlockedError:
            if not await self._twin_has_finished():
                raise
        await self._log.update(lambda log: log if _has_work(log) else replace(log, job=None))

    async def next_batch(
        self, most: int | None, same_zone: Callable[[list[NamedMachine]], Task[list[str]]] | None
    ) -> tuple[Batch, list[NamedMachine]] | None:
        """Return the batch that is under way, or else begin one. None if no machine is left."""
        pool = self.pool
        while (job := (await self._log.read()).job) and job.machines:
            self.job = job
            if job.batch and (own := [m for m in job.machines if m.id in job.batch.ids]):
                return job.batch, own
            await pool.refresh()
            chosen = job.machines[:most]
            zoned = await same_zone(chosen) if same_zone else []
            batch = Batch([m.id for m in chosen], zoned, [digest(m.id) for m in pool.active])
            # An autoscaler may have moved the size until it was paused.
            size = job.size if job.batch else self._size_after(job)
            begun = replace(job, size=size, batch=batch)
            await self._log.update(lambda log: replace(log, job=begun) if log.job == job else log)  # noqa: B023
        return None

    async def end_batch(self, gone: Sequence[NamedMachine]) -> None:
        def edit(log: Log) -> Log:
            left = log.job.machines if log.job else ()
            return log.without([m for m in gone if m in left], self.pool.ctx.clock.time())

        await self._log.update(edit)

    def _size_after(self, job: Job) -> int:
        size = self.pool.state.sizing.size
        return size if job.replaces else max(size - len(self.active(job.machines)), 0)

    async def _release(self) -> None:
        pool, job = self.pool, self.job
        assert job

        async def set_size() -> Change | None:
            """Never below the machines that it has: the cloud would choose which go."""
            await pool.list_machines()
            size = max(job.size, len(pool.active))
            return None if size == pool.state.sizing.size else await pool.resize(Sizing(size))

        def goal() -> Sizing:
            return Sizing(pool.state.sizing.size, record.autoscaling, record.detail)

        record = pool.record or record_to_keep(pool.state, pool.capabilities)
        if not (record.autoscaling and record.autoscaling == pool.state.sizing.autoscaling):
            await pool.reconcile(set_size)
        await release_pool(pool, goal)

    async def _twin_has_finished(self) -> bool:
        pool = self.pool
        pool.owned_phases = ()
        await pool.refresh()
        log = await self._log.read()
        ours = self.job.machines if self.job else ()
        are_gone = all(self._was_just_removed(each.names[0], log) for each in ours)
        return are_gone and pool.standing_record is None


def machines_for(
    named: Sequence[NamedMachine], machines: Sequence[Machine], nodes: Collection[Node]
) -> list[Machine]:
    """Where an id can come back, a machine with another Node that has booted since is another."""

    def is_it(was: NamedMachine, machine: Machine) -> bool:
        node = next(iter(nodes_of([machine], nodes)), None)
        if node is None or not was.uid:
            return True
        return node.uid == was.uid or bool(was.boot_id and node.boot_id == was.boot_id)

    return [m for m in machines if any(each.id == m.id and is_it(each, m) for each in named)]


def digest(machine_id: str) -> str:
    return hashlib.sha256(machine_id.encode()).hexdigest()[:8]


def _has_work(log: Log) -> bool:
    return bool(log.job and log.job.machines)


def _removed(pool: PoolScope, name: str) -> Finding:
    return pool.finding(FindingCode.NODE_ABSENT, f"{name} has been removed from {pool.id} already.")


def _reused(pool: PoolScope, name: str, machine: Machine, nodes: Collection[Node]) -> Finding:
    uids = [node.uid for node in nodes_of([machine], nodes)]
    message = f"{name} was removed within the last day. The machine that has its name now stays."
    fix = f"To remove that one, name it by its Node's UID{''.join(f', {uid}' for uid in uids)}."
    return pool.finding(FindingCode.NAME_REUSED, message, fix)
